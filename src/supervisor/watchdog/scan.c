/* scan.c: the watchdog's own look at every child, for what no request's deadline would show.
 * Runs in the supervisor. It reads status pages and /proc, and so wakes nobody. */
#include "base/text.h"
#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/router_child.h"
#include "supervisor/children/warm.h"
#include "supervisor/owner.h"
#include "supervisor/watchdog/memory.h"
#include "supervisor/watchdog/watchdog.h"

#define SCAN_GAP_NS SECOND
#define MEMORY_GAP_NS (50 * MILLISECOND)

/* To wake this late is to have been frozen. */
#define OVERSLEEP_NS (250 * MILLISECOND)

static struct {
    struct alarm alarm;
    ev_check waking;
    int64_t woke_ns[3]; /* the latest first */
} scans;

static void note_pause(int64_t since_ns)
{
    int64_t now_ns = clock_now_ns();

    supervisor.pause = (struct pause){now_ns, now_ns - since_ns};
}

static void on_waking(struct ev_loop *loop UNUSED, ev_check *check UNUSED, int events UNUSED)
{
    memmove(scans.woke_ns + 1, scans.woke_ns, sizeof(scans.woke_ns) - sizeof(scans.woke_ns[0]));
    scans.woke_ns[0] = clock_now_ns();
    if (scans.woke_ns[0] - OVERSLEEP_NS > scans.alarm.due_ns)
        note_pause(scans.woke_ns[1]);
}

void watchdog_continued(void)
{
    /* Continuing interrupts the poll, so the signal may be read one waking later. */
    note_pause(scans.woke_ns[2]);
}

/* Suspects the child if `since_ns` is over the limit ago. Returns when to look again. */
static int64_t check_span(struct child *child, enum violation violation, int64_t since_ns,
                          int64_t limit_ns, int64_t now_ns)
{
    if (since_ns == 0)
        return NEVER;
    if (now_ns < since_ns + limit_ns)
        return since_ns + limit_ns;
    watchdog_suspect(child, violation, limit_ns);
    return NEVER;
}

static int64_t check_hold(struct child *child, int64_t limit_ns, int64_t now_ns)
{
    const struct status_page *page = child_page(child);
    struct observation *seen = &child->seen;
    uint64_t holder = page->holder;
    int64_t stamp = page->held_since_ns;

    if (stamp != seen->stamp)
        seen->held_since_ns = stamp == 0 ? 0 : CLAMP(stamp, seen->looked_ns, now_ns);
    seen->stamp = stamp;
    if (holder != 0 && child->routed)
        return NEVER; /* the router keeps that deadline */
    return check_span(child, VIOLATION_HOLD, seen->held_since_ns, limit_ns, now_ns);
}

static int64_t check_stuck(struct child *child, enum violation violation, bool stuck,
                           int64_t limit_ns, int64_t now_ns)
{
    if (!stuck)
        child->seen.stuck_since_ns = 0;
    else if (child->seen.stuck_since_ns == 0)
        child->seen.stuck_since_ns = now_ns;
    return check_span(child, violation, child->seen.stuck_since_ns, limit_ns, now_ns);
}

/* A worker that says it is asleep, yet has input, has been stopped or has lost its bell; or it
 * waits for the router to take its answers, so time in which that is silent does not count. */
static int64_t check_input(struct child *worker, int64_t now_ns)
{
    const int64_t silence_ns = router_silence_ns(now_ns);
    uint64_t progress = 0;
    bool unread = channel_worker_has_input(worker->channel, &progress) && worker->seen.stamp == 0 &&
                  worker->life.state == CHILD_SERVING;

    if (unread)
        router_ping();
    if (progress != worker->seen.progress)
        worker->seen.stuck_since_ns = 0;
    else if (worker->seen.stuck_since_ns != 0)
        worker->seen.stuck_since_ns += silence_ns - worker->seen.router_silence_ns;
    worker->seen.router_silence_ns = silence_ns;
    worker->seen.progress = progress;
    return check_stuck(worker, VIOLATION_UNREAD, unread, worker->generation->timeout_ns, now_ns);
}

/* 0 if a cheaper measure shows it to be within the limit. A worker that reads a large memfd needs
 * the dearest, so it is not measured often unless its heap is large too. */
static int64_t measure(struct child *child, int64_t limit)
{
    const int64_t exempt = (int64_t)MIN(child->loaded_bytes, INT64_MAX / 2);
    const int64_t now_ns = clock_now_ns();

    if (warm_total_bytes(child, proc_resident_bytes) <= limit ||
        (now_ns < child->seen.measured_ns + SCAN_GAP_NS &&
         warm_total_bytes(child, proc_anonymous_bytes) <= limit) ||
        warm_total_bytes(child, proc_private_bytes) - exempt <= limit)
        return 0;
    child->seen.measured_ns = now_ns;
    return warm_total_bytes(child, proc_written_bytes) - exempt;
}

static void check_memory(struct child *child, const char *setting, uint64_t limit)
{
    const int64_t bytes = limit > 0 ? measure(child, (int64_t)limit) : 0;

    if (bytes <= (int64_t)limit)
        return;

    struct buf account = {0};
    buf_printf(&account, "took %s of memory, past the %s of %s", text_size((uint64_t)bytes).text,
               setting, text_size(limit).text);
    struct exit_cause cause = {
        .exit_kind = EXIT_KIND_CRASHED,
        .kind = INCIDENT_CRASHED,
        .account = buf_text(&account),
        .diagnosis = diagnosis_out_of_memory((uint64_t)bytes),
    };
    exit_abort(child, &cause);
    buf_release(&account);
}

static int64_t visit_worker(struct child *worker, int64_t now_ns)
{
    const struct generation *generation = worker->generation;
    struct observation *seen = &worker->seen;
    int64_t hold_due_ns = check_hold(worker, generation->timeout_ns, now_ns);
    int64_t input_due_ns = check_input(worker, now_ns);
    int64_t settings_due_ns = check_span(worker, VIOLATION_SETTINGS, worker->settings_sent_ns,
                                         generation->timeout_ns, now_ns);
    int64_t due_ns = MIN(hold_due_ns, input_due_ns);

    due_ns = MIN(due_ns, settings_due_ns);
    uint64_t served = child_page(worker)->served;

    if (served != seen->served || child_page(worker)->holder != 0)
        seen->used_ns = now_ns;
    seen->served = served;

    check_memory(worker, "kill_memory", generation->kill_memory);
    if (generation->kill_memory > 0 && (seen->stamp != 0 || now_ns < seen->used_ns + SCAN_GAP_NS))
        due_ns = MIN(due_ns, now_ns + MEMORY_GAP_NS);
    return due_ns;
}

static int64_t visit_router(struct child *router, int64_t now_ns)
{
    int64_t limit_ns = supervisor.config->router_timeout_ns;
    struct proc_stat stat;
    bool stopped = proc_stat(router->pid, &stat) && stat.state == 'T';
    int64_t hold_due_ns = check_hold(router, limit_ns, now_ns);
    int64_t stop_due_ns = check_stuck(router, VIOLATION_STOPPED, stopped, limit_ns, now_ns);

    check_memory(router, "router_memory", supervisor.config->router_memory);
    return MIN(hold_due_ns, stop_due_ns);
}

/* A worker that has been idle is otherwise not measured in its next request's first second. An
 * executor's tasks come in bursts, so that would be the rule. */
static int64_t scan_gap_ns(void)
{
    return owner_pid() != 0 && supervisor.config->pools[0].kill_memory > 0 ? MEMORY_GAP_NS
                                                                           : SCAN_GAP_NS;
}

static void scan(void *owner UNUSED)
{
    int64_t now_ns = clock_now_ns();
    int64_t next_ns = now_ns + scan_gap_ns();
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        enum child_state state = child->life.state;

        /* A template has no loop; it is found out when it is asked to fork. */
        if ((state != CHILD_SERVING && state != CHILD_DRAINING) || child->role == ROLE_TEMPLATE)
            continue;

        int64_t due_ns =
            child->role == ROLE_ROUTER ? visit_router(child, now_ns) : visit_worker(child, now_ns);
        next_ns = MIN(next_ns, due_ns);
        child->seen.looked_ns = now_ns;
    }
    memory_look(NULL);
    alarm_set(&scans.alarm, next_ns);
}

void watchdog_start(void)
{
    int64_t now_ns = clock_now_ns();

    for (size_t i = 0; i < COUNT_OF(scans.woke_ns); i++)
        scans.woke_ns[i] = now_ns;
    alarm_init(&scans.alarm, supervisor.loop, scan, NULL);
    alarm_set(&scans.alarm, now_ns + scan_gap_ns());
    memory_start();

    /* Ahead of every other callback, so that no verdict is given in ignorance of a freeze. */
    ev_check_init(&scans.waking, on_waking);
    ev_set_priority(&scans.waking, EV_MAXPRI);
    ev_check_start(supervisor.loop, &scans.waking);
}

void watchdog_stop(void)
{
    alarm_set(&scans.alarm, NEVER);
    memory_stop();
    ev_check_stop(supervisor.loop, &scans.waking);
}
