/* watchdog.c: inquire into one overdue child: look at it until the verdict is clear. Runs in the
 * supervisor. The rounds that find such children are in rounds.c. */
#include "supervisor/watchdog/watchdog.h"

#include "base/text.h"
#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/spares.h"
#include "supervisor/helper.h"

static const struct {
    const char *deed;    /* follows "worker 123 ", and is followed by the setting */
    const char *setting; /* the one that a user would raise */
    enum incident_kind kind;
} charges[] = {
    [CHARGE_TIMEOUT] = {"held its loop past", "timeout", INCIDENT_WEDGED},
    [CHARGE_STALL] = {"reported no progress within", "stall_timeout", INCIDENT_WEDGED},
    [CHARGE_CANCEL] = {"ran a cancelled request past", "kill_on_cancel", INCIDENT_WEDGED},
    [CHARGE_DEAF] = {"left a request unread past", "timeout", INCIDENT_WEDGED},
    [CHARGE_HOLD] = {"held its loop, outside any request, past", "timeout", INCIDENT_WEDGED},
    [CHARGE_UNREAD] = {"left its input unread past", "timeout", INCIDENT_WEDGED},
    [CHARGE_STOPPED] = {"stood still past", "timeout", INCIDENT_WEDGED},
    [CHARGE_SETTINGS] = {"did not apply a reload within", "timeout", INCIDENT_WEDGED},
    [CHARGE_FORK] = {"did not fork a worker within", "limit", INCIDENT_WEDGED},
    [CHARGE_BOOT] = {"did not boot within", "boot_timeout", INCIDENT_BOOT_FAILED},
    [CHARGE_DRAIN] = {"did not finish its requests within", "limit", INCIDENT_WEDGED},
    [CHARGE_CLOSE] = {"did not close within", "close_timeout", INCIDENT_CLOSE_HUNG},
};

static bool is_routers(enum charge charge)
{
    return charge >= CHARGE_TIMEOUT && charge <= CHARGE_DEAF;
}

static int64_t close_deadline_ns(const struct child *child)
{
    int64_t step_ns = child->role == ROLE_ROUTER ? 0 : child_page(child)->held_since_ns;

    return lifecycle_close_deadline_ns(&child->life, &child->limits, step_ns, clock_now_ns());
}

/* A number that stays the same for as long as the charge is true. */
static uint64_t take_mark(const struct child *child)
{
    const struct status_page *page = child_page(child);
    uint64_t progress = 0;
    struct proc_stat stat;

    switch (child->suspicion.charge) {
    case CHARGE_TIMEOUT:
    case CHARGE_STALL:
    case CHARGE_CANCEL:
        return page->holder == child->suspicion.attempt;
    case CHARGE_DEAF:
    case CHARGE_UNREAD:
        channel_worker_has_input(child->channel, &progress);
        return progress;
    case CHARGE_HOLD:
        return (uint64_t)page->held_since_ns;
    case CHARGE_STOPPED:
        return proc_stat(child->pid, &stat) && (stat.state == 'T' || stat.state == 't');
    case CHARGE_SETTINGS:
        return (uint64_t)child->briefed_ns;
    case CHARGE_FORK:
        return (uint64_t)child->generation->forked_ns;
    case CHARGE_CLOSE:
        return close_deadline_ns(child) > clock_now_ns();
    case CHARGE_NONE:
    case CHARGE_BOOT:
    case CHARGE_DRAIN:
        break;
    }
    return 0;
}

static void describe_charge(struct buf *out, const struct child *child)
{
    enum charge charge = child->suspicion.charge;
    const char *setting = charges[charge].setting;
    struct phrase limit = text_duration(child->suspicion.inquiry.limit_ns);

    if (child->role == ROLE_ROUTER) {
        setting = charge == CHARGE_BOOT || charge == CHARGE_CLOSE ? "limit" : "router_timeout";
        charge = charge == CHARGE_HOLD ? CHARGE_TIMEOUT : charge;
    }
    buf_printf(out, "%s the %s of %s", charges[charge].deed, setting, limit.text);

    const struct status_page *page = child_page(child);
    char step[sizeof(page->step) + 1] = "";
    memcpy(step, page->step, sizeof(page->step));
    if ((charge == CHARGE_BOOT || charge == CHARGE_CLOSE) && step[0] != '\0') {
        buf_printf(out, ", while ");
        text_repair(out, span_of(step));
    }
}

static void condemn(struct child *child, const struct diagnosis *diagnosis)
{
    const struct suspicion *suspicion = &child->suspicion;
    struct buf account = {0};

    describe_charge(&account, child);
    struct sentence sentence = {
        .fate = FATE_WEDGED,
        .kind = charges[suspicion->charge].kind,
        .attempt = suspicion->attempt,
        .account = buf_text(&account),
        .limit_ns = suspicion->inquiry.limit_ns,
        .duration_ns = clock_now_ns() - suspicion->inquiry.began_ns,
        .diagnosis = *diagnosis,
    };
    exit_condemn(child, &sentence);
    buf_release(&account);
}

static void say_excuse(const struct child *child, enum excuse excuse)
{
    struct buf charge = {0};

    describe_charge(&charge, child);
    log_warning("%s %s; the watchdog holds back, because %s", child_name(child).text,
                buf_text(&charge), excuse_text(excuse));
    buf_release(&charge);
}

static struct proc_sample take_sample(const struct child *child)
{
    struct proc_sample sample;

    /* With nothing from /proc there is no excuse and no diagnosis, but still a verdict. */
    if (!proc_sample(child->pid, &sample))
        sample = (struct proc_sample){.taken_ns = clock_now_ns()};
    return sample;
}

static void look(void *owner)
{
    struct child *child = owner;
    struct suspicion *suspicion = &child->suspicion;
    struct proc_sample sample = take_sample(child);
    struct diagnosis diagnosis = {0};

    if (sample.stat.pid != 0)
        diagnosis =
            diagnosis_make(suspicion->sample.stat.pid != 0 ? &suspicion->sample : NULL, &sample);

    struct sighting seen = {
        .now_ns = sample.taken_ns,
        .window_ns = sample.taken_ns - suspicion->sample.taken_ns,
        .pause = supervisor.pause,
        .moved_on = take_mark(child) != suspicion->mark,
        .debugged = diagnosis.debugged && !helper_is(sample.tracer),
        .starved = diagnosis.starved,
        .contended =
            diagnosis.kind == DIAGNOSIS_SPINNING && diagnosis.ran_ns < diagnosis.window_ns / 2,
    };
    if (seen.moved_on && !is_routers(suspicion->charge)) {
        watchdog_acquit(child);
        return;
    }

    struct verdict verdict = inquiry_judge(&suspicion->inquiry, &seen);
    if (verdict.news != EXCUSE_NONE)
        say_excuse(child, verdict.news);
    if (verdict.new_window)
        suspicion->sample = sample;
    if (verdict.condemn)
        condemn(child, &diagnosis);
    else
        alarm_set(&suspicion->alarm, verdict.look_again_ns);
}

void watchdog_enrol(struct child *child)
{
    alarm_init(&child->suspicion.alarm, supervisor.loop, look, child);
}

static void open_inquiry(struct child *child, enum charge charge, uint64_t attempt,
                         int64_t limit_ns)
{
    struct suspicion *suspicion = &child->suspicion;

    suspicion->charge = charge;
    suspicion->attempt = attempt;
    /* Only an attempt that holds the loop is charged with its timeout. */
    suspicion->mark = charge == CHARGE_TIMEOUT ? true : take_mark(child);
    suspicion->sample = take_sample(child);
    suspicion->inquiry = inquiry_open(limit_ns, suspicion->sample.taken_ns);
    alarm_set(&suspicion->alarm, suspicion->sample.taken_ns + LOOK_GAP_NS);
}

void watchdog_suspect(struct child *child, enum charge charge, int64_t limit_ns)
{
    if (child->suspicion.charge == CHARGE_NONE)
        open_inquiry(child, charge, 0, limit_ns);
}

void watchdog_acquit(struct child *child)
{
    child->suspicion.charge = CHARGE_NONE;
    alarm_set(&child->suspicion.alarm, NEVER);
}

void watchdog_deadline_passed(struct child *child)
{
    int64_t limit_ns = lifecycle_limit_ns(child->life.state, &child->limits);
    int64_t now_ns = clock_now_ns();

    if (child->life.state == CHILD_ORDERED) {
        struct generation *generation = child->generation;

        /* A template that is working through its orders is slow, not stuck. */
        if (generation->template->life.state == CHILD_SERVING &&
            now_ns >= generation->forked_ns + limit_ns)
            watchdog_suspect(generation->template, CHARGE_FORK, limit_ns);
    } else if (child->life.state == CHILD_CLOSING) {
        int64_t due_ns = close_deadline_ns(child);

        if (due_ns > now_ns)
            alarm_set(&child->deadline, due_ns);
        else
            watchdog_suspect(child, CHARGE_CLOSE, limit_ns);
    } else if (child->spare) {
        spares_note_loss(child, "one did not load within the boot_timeout");
        child_kill(child);
    } else {
        watchdog_suspect(child, child->life.state == CHILD_DRAINING ? CHARGE_DRAIN : CHARGE_BOOT,
                         limit_ns);
    }
}

void watchdog_overdue(struct child *worker, const struct overdue *overdue)
{
    static const enum charge by_kind[] = {
        [OVERDUE_TIMEOUT] = CHARGE_TIMEOUT,
        [OVERDUE_STALL] = CHARGE_STALL,
        [OVERDUE_CANCEL] = CHARGE_CANCEL,
        [OVERDUE_DEAF] = CHARGE_DEAF,
    };
    enum child_state state = worker->life.state;

    /* In any other state it is on its way out, and has a deadline of its own. */
    if (state != CHILD_SERVING && state != CHILD_DRAINING)
        return;
    if (overdue->kind == OVERDUE_CORRUPT)
        exit_condemn(worker, &(struct sentence){.fate = FATE_CORRUPT,
                                                .kind = INCIDENT_CRASHED,
                                                .account = "corrupted its channel"});
    else
        open_inquiry(worker, by_kind[overdue->kind], overdue->attempt, overdue->limit_ns);
}

void watchdog_cleared(struct child *worker)
{
    if (is_routers(worker->suspicion.charge))
        watchdog_acquit(worker);
}
