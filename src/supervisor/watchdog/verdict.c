/* verdict.c: weigh one look at an overdue child. Pure. */
#include "supervisor/watchdog/verdict.h"

#include "base/util.h"

#define GRACE_LOOK_GAP_NS (100 * MILLISECOND)

/* One slice of CPU time makes a starved process look well fed in a short window. */
#define SURE_WINDOW_NS (100 * MILLISECOND)

#define STARVED_EXTRA_MIN_NS (2 * SECOND)
#define STARVED_EXTRA_MAX_NS (60 * SECOND)
#define STARVED_EXTRA_LIMITS 4

#define PAUSES_MAX 8U

/* The router withdraws a violation that has lapsed. One that stands this many looks after the page
 * has moved on means that the page is lying. */
#define RECHECKS_MAX 50U

struct verdict_history verdict_begin(int64_t limit_ns, int64_t now_ns)
{
    return (struct verdict_history){.limit_ns = limit_ns, .began_ns = now_ns - limit_ns};
}

int64_t pause_grace_until_ns(struct pause pause, int64_t began_ns, int64_t limit_ns)
{
    if (pause.ended_ns == 0 || pause.ended_ns < began_ns)
        return 0;
    /* It gets back the time that it lost, which is never more than a whole new limit. */
    return MIN(MAX(began_ns + limit_ns, pause.ended_ns) + pause.length_ns,
               pause.ended_ns + limit_ns);
}

static enum grace grant(struct verdict_history *history, enum grace grace, int64_t until_ns,
                        int64_t now_ns)
{
    if (until_ns <= now_ns)
        return GRACE_NONE;
    history->grace_until_ns = MAX(history->grace_until_ns, until_ns);
    return grace;
}

static enum grace find_grace(struct verdict_history *history, const struct verdict_input *seen)
{
    int64_t limit_ns = history->limit_ns;
    int64_t now_ns = seen->now_ns;

    if (seen->debugged)
        return grant(history, GRACE_DEBUGGER, now_ns + GRACE_LOOK_GAP_NS + limit_ns, now_ns);
    if (seen->pause.ended_ns > history->pause_counted_ns && history->pauses < PAUSES_MAX) {
        history->pause_counted_ns = seen->pause.ended_ns;
        history->pauses++;
        return grant(history, GRACE_PAUSE,
                     pause_grace_until_ns(seen->pause, history->began_ns, limit_ns), now_ns);
    }
    if (seen->starved && seen->window_ns >= SURE_WINDOW_NS && !history->starvation_counted) {
        int64_t extra_ns =
            CLAMP(STARVED_EXTRA_LIMITS * limit_ns, STARVED_EXTRA_MIN_NS, STARVED_EXTRA_MAX_NS);

        history->starvation_counted = true;
        return grant(history, GRACE_STARVED, now_ns + extra_ns, now_ns);
    }
    return GRACE_NONE;
}

struct verdict verdict_decide(struct verdict_history *history, const struct verdict_input *seen)
{
    struct verdict verdict = {.look_again_ns = seen->now_ns + LOOK_GAP_NS};
    enum grace grace = find_grace(history, seen);

    if (grace != GRACE_NONE && !history->reported[grace]) {
        history->reported[grace] = true;
        verdict.to_report = grace;
    }
    if (seen->now_ns < history->grace_until_ns) {
        int64_t left_ns = history->grace_until_ns - seen->now_ns;

        verdict.look_again_ns = seen->now_ns + CLAMP(left_ns, LOOK_GAP_NS, GRACE_LOOK_GAP_NS);
        verdict.new_window = true;
    } else if (seen->moved_on && history->rechecks < RECHECKS_MAX) {
        history->rechecks++;
    } else {
        verdict.abort = !(seen->starved || seen->contended) || seen->window_ns >= SURE_WINDOW_NS;
    }
    return verdict;
}

const char *grace_text(enum grace grace)
{
    static const char *const texts[GRACE_COUNT] = {
        [GRACE_NONE] = "",
        [GRACE_DEBUGGER] = "a debugger is attached to it",
        [GRACE_PAUSE] = "the server was frozen or suspended",
        [GRACE_STARVED] = "it is starved of CPU",
    };

    return texts[grace];
}
