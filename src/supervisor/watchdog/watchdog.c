/* watchdog.c: look at one overdue child until the verdict is clear. Runs in the
 * supervisor. The scan that finds such children is in scan.c. */
#include "supervisor/watchdog/watchdog.h"

#include "base/text.h"
#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/spares.h"
#include "supervisor/children/warm.h"
#include "supervisor/helper.h"
#include "supervisor/owner.h"

static const struct {
    const char *phrase;  /* follows "worker 123 ", and is followed by the setting */
    const char *setting; /* the one that a user would raise */
    enum incident_kind kind;
} violations[] = {
    [VIOLATION_TIMEOUT] = {"held its loop past", "timeout", INCIDENT_WEDGED},
    [VIOLATION_STALL] = {"reported no progress within", "stall_timeout", INCIDENT_WEDGED},
    [VIOLATION_CANCEL] = {"ran a cancelled request past", "kill_on_cancel", INCIDENT_WEDGED},
    [VIOLATION_DEAF] = {"left a request unread past", "timeout", INCIDENT_WEDGED},
    [VIOLATION_HOLD] = {"held its loop, outside any request, past", "timeout", INCIDENT_WEDGED},
    [VIOLATION_UNREAD] = {"left its input unread past", "timeout", INCIDENT_WEDGED},
    [VIOLATION_STOPPED] = {"stood still past", "timeout", INCIDENT_WEDGED},
    [VIOLATION_SETTINGS] = {"did not apply a reload within", "timeout", INCIDENT_WEDGED},
    [VIOLATION_FORK] = {"did not fork a worker within", "limit", INCIDENT_WEDGED},
    [VIOLATION_BOOT] = {"did not boot within", "boot_timeout", INCIDENT_BOOT_FAILED},
    [VIOLATION_DRAIN] = {"did not finish its requests within", "limit", INCIDENT_WEDGED},
    [VIOLATION_CLOSE] = {"did not close within", "close_timeout", INCIDENT_CLOSE_HUNG},
};

static bool is_from_router(enum violation violation)
{
    return violation >= VIOLATION_TIMEOUT && violation <= VIOLATION_DEAF;
}

static int64_t close_deadline_ns(const struct child *child)
{
    int64_t step_ns = child->role == ROLE_ROUTER ? 0 : child_page(child)->held_since_ns;

    return lifecycle_close_deadline_ns(&child->life, &child->limits, step_ns, clock_now_ns());
}

/* A number that stays the same for as long as the violation is true. */
static uint64_t take_mark(const struct child *child)
{
    const struct status_page *page = child_page(child);
    uint64_t progress = 0;
    struct proc_stat stat;

    switch (child->suspicion.violation) {
    case VIOLATION_TIMEOUT:
    case VIOLATION_STALL:
    case VIOLATION_CANCEL:
        return page->holder == child->suspicion.attempt;
    case VIOLATION_DEAF:
    case VIOLATION_UNREAD:
        channel_worker_has_input(child->channel, &progress);
        return progress;
    case VIOLATION_HOLD:
        return (uint64_t)page->held_since_ns;
    case VIOLATION_STOPPED:
        return proc_stat(child->pid, &stat) && (stat.state == 'T' || stat.state == 't');
    case VIOLATION_SETTINGS:
        return (uint64_t)child->settings_sent_ns;
    case VIOLATION_FORK:
        return (uint64_t)child->generation->forked_ns;
    case VIOLATION_CLOSE:
        return close_deadline_ns(child) > clock_now_ns();
    case VIOLATION_NONE:
    case VIOLATION_BOOT:
    case VIOLATION_DRAIN:
        break;
    }
    return 0;
}

static void describe_violation(struct buf *out, const struct child *child)
{
    enum violation violation = child->suspicion.violation;
    const char *setting = violations[violation].setting;
    struct phrase limit = text_duration(child->suspicion.history.limit_ns);

    if (child->role == ROLE_ROUTER) {
        setting = violation == VIOLATION_BOOT || violation == VIOLATION_CLOSE ? "limit"
                                                                              : "router_timeout";
        violation = violation == VIOLATION_HOLD ? VIOLATION_TIMEOUT : violation;
    }
    buf_printf(out, "%s the %s of %s", violations[violation].phrase, setting, limit.text);

    const struct status_page *page = child_page(child);
    char step[sizeof(page->step) + 1] = "";
    memcpy(step, page->step, sizeof(page->step));
    if ((violation == VIOLATION_BOOT || violation == VIOLATION_CLOSE) && step[0] != '\0') {
        buf_printf(out, ", while ");
        text_repair(out, span_of(step));
    }
    warm_describe_hang(out, child);
}

static void abort_child(struct child *child, const struct diagnosis *diagnosis)
{
    const struct suspicion *suspicion = &child->suspicion;
    struct buf account = {0};

    describe_violation(&account, child);
    struct exit_cause cause = {
        .exit_kind = EXIT_KIND_WEDGED,
        .kind = violations[suspicion->violation].kind,
        .attempt = suspicion->attempt,
        .account = buf_text(&account),
        .limit_ns = suspicion->history.limit_ns,
        .duration_ns = clock_now_ns() - suspicion->history.began_ns,
        .diagnosis = *diagnosis,
    };
    exit_abort(child, &cause);
    buf_release(&account);
}

static void log_grace(const struct child *child, enum grace grace)
{
    struct buf violation = {0};

    describe_violation(&violation, child);
    log_warning("%s %s; the watchdog holds back, because %s", child_name(child).text,
                buf_text(&violation), grace_text(grace));
    buf_release(&violation);
}

static struct proc_sample take_sample(pid_t pid)
{
    struct proc_sample sample;

    /* With nothing from /proc there is no grace period and no diagnosis, but still a verdict. */
    if (!proc_sample(pid, &sample))
        sample = (struct proc_sample){.taken_ns = clock_now_ns()};
    return sample;
}

static void look(void *owner)
{
    struct child *child = owner;
    struct suspicion *suspicion = &child->suspicion;
    struct proc_sample sample = take_sample(suspicion->pid);
    struct diagnosis diagnosis = {0};

    if (sample.stat.pid != 0)
        diagnosis =
            diagnosis_make(suspicion->sample.stat.pid != 0 ? &suspicion->sample : NULL, &sample);

    struct verdict_input seen = {
        .now_ns = sample.taken_ns,
        .window_ns = sample.taken_ns - suspicion->sample.taken_ns,
        .pause = supervisor.pause,
        .moved_on = take_mark(child) != suspicion->mark,
        .debugged = diagnosis.debugged && !helper_is(sample.tracer),
        .starved = diagnosis.starved,
        .contended =
            diagnosis.kind == DIAGNOSIS_SPINNING && diagnosis.ran_ns < diagnosis.window_ns / 2,
    };
    /* An executor's task is lost either way, and its caller is waiting for the stack. */
    if (owner_pid() != 0 && suspicion->violation == VIOLATION_TIMEOUT)
        seen.starved = seen.contended = false;
    if (seen.moved_on && !is_from_router(suspicion->violation)) {
        watchdog_clear(child);
        return;
    }

    struct verdict verdict = verdict_decide(&suspicion->history, &seen);
    if (verdict.to_report != GRACE_NONE)
        log_grace(child, verdict.to_report);
    if (verdict.new_window)
        suspicion->sample = sample;
    if (verdict.abort)
        abort_child(child, &diagnosis);
    else
        alarm_set(&suspicion->alarm, verdict.look_again_ns);
}

void watchdog_add(struct child *child)
{
    alarm_init(&child->suspicion.alarm, supervisor.loop, look, child);
}

static void begin_suspicion(struct child *child, enum violation violation, uint64_t attempt,
                            int64_t limit_ns)
{
    struct suspicion *suspicion = &child->suspicion;

    suspicion->violation = violation;
    suspicion->attempt = attempt;
    /* Only an attempt that holds the loop is charged with its timeout. */
    suspicion->mark = violation == VIOLATION_TIMEOUT ? true : take_mark(child);
    suspicion->pid = warm_suspect(child);
    suspicion->sample = take_sample(suspicion->pid);
    suspicion->history = verdict_begin(limit_ns, suspicion->sample.taken_ns);
    alarm_set(&suspicion->alarm, suspicion->sample.taken_ns + LOOK_GAP_NS);
}

void watchdog_suspect(struct child *child, enum violation violation, int64_t limit_ns)
{
    if (child->suspicion.violation == VIOLATION_NONE)
        begin_suspicion(child, violation, 0, limit_ns);
}

void watchdog_clear(struct child *child)
{
    child->suspicion.violation = VIOLATION_NONE;
    alarm_set(&child->suspicion.alarm, NEVER);
}

void watchdog_deadline_passed(struct child *child)
{
    int64_t limit_ns = lifecycle_limit_ns(child->life.state, &child->limits);
    int64_t now_ns = clock_now_ns();

    if (child->life.state == CHILD_REQUESTED) {
        struct generation *generation = child->generation;

        /* A template that is working through its requests is slow, not stuck. */
        if (generation->template->life.state == CHILD_SERVING &&
            now_ns >= generation->forked_ns + limit_ns)
            watchdog_suspect(generation->template, VIOLATION_FORK, limit_ns);
    } else if (child->life.state == CHILD_CLOSING) {
        int64_t due_ns = close_deadline_ns(child);

        if (due_ns > now_ns)
            alarm_set(&child->deadline, due_ns);
        else
            watchdog_suspect(child, VIOLATION_CLOSE, limit_ns);
    } else if (child->spare) {
        spares_note_loss(child, "one did not load within the boot_timeout");
        child_kill(child);
    } else {
        watchdog_suspect(child,
                         child->life.state == CHILD_DRAINING ? VIOLATION_DRAIN : VIOLATION_BOOT,
                         limit_ns);
    }
}

void watchdog_overdue(struct child *worker, const struct overdue *overdue)
{
    static const enum violation by_kind[] = {
        [OVERDUE_TIMEOUT] = VIOLATION_TIMEOUT,
        [OVERDUE_STALL] = VIOLATION_STALL,
        [OVERDUE_CANCEL] = VIOLATION_CANCEL,
        [OVERDUE_DEAF] = VIOLATION_DEAF,
    };
    enum child_state state = worker->life.state;

    /* In any other state it is on its way out, and has a deadline of its own. */
    if (state != CHILD_SERVING && state != CHILD_DRAINING)
        return;
    if (overdue->kind == OVERDUE_CORRUPT)
        exit_abort(worker, &(struct exit_cause){.exit_kind = EXIT_KIND_CORRUPT,
                                                .kind = INCIDENT_CRASHED,
                                                .account = "corrupted its channel"});
    else if (overdue->kind == OVERDUE_KILL)
        exit_abort(worker, &(struct exit_cause){.exit_kind = EXIT_KIND_WEDGED,
                                                .kind = INCIDENT_KILLED,
                                                .attempt = overdue->attempt,
                                                .account = "was killed on request"});
    else
        begin_suspicion(worker, by_kind[overdue->kind], overdue->attempt, overdue->limit_ns);
}

void watchdog_overdue_ended(struct child *worker)
{
    if (is_from_router(worker->suspicion.violation))
        watchdog_clear(worker);
}
