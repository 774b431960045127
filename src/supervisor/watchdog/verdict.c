/* verdict.c: weigh one look at an overdue child. Pure. */
#include "supervisor/watchdog/verdict.h"

#include "base/util.h"

#define EXCUSED_LOOK_GAP_NS (100 * MILLISECOND)

/* One slice of CPU time makes a starved process look well fed in a short window. */
#define SURE_WINDOW_NS (100 * MILLISECOND)

#define STARVED_EXTRA_MIN_NS (2 * SECOND)
#define STARVED_EXTRA_MAX_NS (60 * SECOND)
#define STARVED_EXTRA_LIMITS 4

#define PAUSES_MAX 8U

/* The router withdraws a charge that has lapsed. One that stands this many looks after the page
 * has moved on means that the page is lying. */
#define DOUBTS_MAX 50U

struct inquiry inquiry_open(int64_t limit_ns, int64_t now_ns)
{
    return (struct inquiry){.limit_ns = limit_ns, .began_ns = now_ns - limit_ns};
}

int64_t pause_excuses_until_ns(struct pause pause, int64_t began_ns, int64_t limit_ns)
{
    if (pause.ended_ns == 0 || pause.ended_ns < began_ns)
        return 0;
    /* It gets back the time that it lost, which is never more than a whole new limit. */
    return MIN(MAX(began_ns + limit_ns, pause.ended_ns) + pause.length_ns,
               pause.ended_ns + limit_ns);
}

static enum excuse grant(struct inquiry *inquiry, enum excuse excuse, int64_t until_ns,
                         int64_t now_ns)
{
    if (until_ns <= now_ns)
        return EXCUSE_NONE;
    inquiry->excused_until_ns = MAX(inquiry->excused_until_ns, until_ns);
    return excuse;
}

static enum excuse find_excuse(struct inquiry *inquiry, const struct sighting *seen)
{
    int64_t limit_ns = inquiry->limit_ns;
    int64_t now_ns = seen->now_ns;

    if (seen->debugged)
        return grant(inquiry, EXCUSE_DEBUGGER, now_ns + EXCUSED_LOOK_GAP_NS + limit_ns, now_ns);
    if (seen->pause.ended_ns > inquiry->pause_counted_ns && inquiry->pauses < PAUSES_MAX) {
        inquiry->pause_counted_ns = seen->pause.ended_ns;
        inquiry->pauses++;
        return grant(inquiry, EXCUSE_PAUSE,
                     pause_excuses_until_ns(seen->pause, inquiry->began_ns, limit_ns), now_ns);
    }
    if (seen->starved && seen->window_ns >= SURE_WINDOW_NS && !inquiry->starvation_counted) {
        int64_t extra_ns =
            CLAMP(STARVED_EXTRA_LIMITS * limit_ns, STARVED_EXTRA_MIN_NS, STARVED_EXTRA_MAX_NS);

        inquiry->starvation_counted = true;
        return grant(inquiry, EXCUSE_STARVED, now_ns + extra_ns, now_ns);
    }
    return EXCUSE_NONE;
}

struct verdict inquiry_judge(struct inquiry *inquiry, const struct sighting *seen)
{
    struct verdict verdict = {.look_again_ns = seen->now_ns + LOOK_GAP_NS};
    enum excuse excuse = find_excuse(inquiry, seen);

    if (excuse != EXCUSE_NONE && !inquiry->said[excuse]) {
        inquiry->said[excuse] = true;
        verdict.news = excuse;
    }
    if (seen->now_ns < inquiry->excused_until_ns) {
        int64_t left_ns = inquiry->excused_until_ns - seen->now_ns;

        verdict.look_again_ns = seen->now_ns + CLAMP(left_ns, LOOK_GAP_NS, EXCUSED_LOOK_GAP_NS);
        verdict.new_window = true;
    } else if (seen->moved_on && inquiry->doubts < DOUBTS_MAX) {
        inquiry->doubts++;
    } else {
        verdict.condemn = !(seen->starved || seen->contended) || seen->window_ns >= SURE_WINDOW_NS;
    }
    return verdict;
}

const char *excuse_text(enum excuse excuse)
{
    static const char *const texts[EXCUSE_COUNT] = {
        [EXCUSE_NONE] = "",
        [EXCUSE_DEBUGGER] = "a debugger is attached to it",
        [EXCUSE_PAUSE] = "the server was frozen or suspended",
        [EXCUSE_STARVED] = "it is starved of CPU",
    };

    return texts[excuse];
}
