/* exit.c: see a child out. Runs in the supervisor. Callers and the replacement come first, the
 * record after. */
#include "supervisor/children/exit.h"

#include <stdio.h>
#include <sys/wait.h>

#include "base/text.h"
#include "supervisor/children/child.h"
#include "supervisor/children/pool.h"
#include "supervisor/children/router_child.h"
#include "supervisor/children/seats.h"
#include "supervisor/children/spares.h"
#include "supervisor/children/sweep.h"

struct subject exit_subject(const struct child *child)
{
    const struct child *template = child->role == ROLE_WORKER ? child->generation->template : NULL;

    return (struct subject){
        .pid = child->pid,
        .dead = child->life.state == CHILD_GONE,
        .memory_fd = child->memory_fd,
        .template_pid = template != NULL && child_is_present(template) ? template->pid : 0,
    };
}

static struct incident_id open_incident(const struct child *child, const struct sentence *sentence,
                                        bool awaits_blame)
{
    const struct generation *generation = child->generation;
    struct incident_facts facts = {
        .kind = sentence->kind,
        .role = child_role_name(child),
        .pool = generation != NULL ? generation->pool->name : NULL,
        .pid = child->pid,
        .generation = generation != NULL ? generation->number : 0,
        .account = sentence->account,
        .detail = buf_span(&child->failure),
        .limit_ns = sentence->limit_ns,
        .duration_ns = sentence->duration_ns,
        .diagnosis = sentence->diagnosis,
        .awaits_blame = awaits_blame,
    };

    return incident_open(supervisor.incidents, &facts);
}

static void set_verdict(struct child *child, const struct sentence *sentence, bool recorded)
{
    struct worker_fate *fate = &child->fate;

    fate->kind = sentence->fate;
    fate->attempt = sentence->attempt;
    text_copy(fate->account, sizeof(fate->account), span_of(sentence->account));
    if (recorded)
        memcpy(fate->incident, open_incident(child, sentence, child->routed).text,
               sizeof(fate->incident));
}

bool exit_is_unproven(const struct child *child)
{
    const struct status_page *page = child_page(child);

    if (child->ready_ns == 0)
        return true;
    if (clock_now_ns() - child->ready_ns >= PROBATION_NS)
        return false;
    return child->role != ROLE_WORKER || (page->served == 0 && page->holder == 0);
}

static void judge(struct child *child, bool had_work)
{
    if (child->judged)
        return;
    child->judged = true;
    if (child->sent_away)
        return;

    bool stillborn = !had_work && exit_is_unproven(child);
    if (child->role == ROLE_ROUTER)
        router_lost(child, stillborn);
    else
        pool_lost_child(child, stillborn);
}

/* What follows both a sentence and a death. */
static void spread_news(struct child *child, enum to_router news)
{
    if (child->announced)
        router_send(news, LINK_HEAD(child->fate), (struct span){0});
    if (!child->routed)
        judge(child, false);
    if (child->generation != NULL)
        seats_fill(child->generation->pool);
}

void exit_condemn(struct child *child, const struct sentence *sentence)
{
    if (lifecycle_transition(child->life.state, ON_CONDEMN).action != DO_EXAMINE)
        return;
    child->condemned = true;
    child_page(child)->condemned = 1;
    set_verdict(child, sentence, true);
    child_event(child, ON_CONDEMN);
}

void exit_examine(struct child *child)
{
    struct subject subject = exit_subject(child);

    spread_news(child, TO_ROUTER_CONDEMNED);
    incident_take_evidence(supervisor.incidents, child->fate.incident, &subject, child->id);
}

void exit_retire(struct child *worker, const struct sentence *sentence)
{
    (void)open_incident(worker, sentence, false); /* no answer will name it */
    worker->leaves_first = true;
    child_dismiss(worker);
}

void exit_forgotten(struct child *worker, const struct blame *culprit, struct span meta)
{
    struct subject subject = exit_subject(worker);
    struct sentence sentence = {
        .kind = INCIDENT_WEDGED,
        .account = "kept a request that had already been answered for it past close_timeout",
        .limit_ns = worker->limits.close_ns,
        .diagnosis = {.kind = DIAGNOSIS_BLOCKED},
    };
    struct incident_id id = open_incident(worker, &sentence, true);

    worker->examined = true;
    incident_take_evidence(supervisor.incidents, id.text, &subject, worker->id);
    incident_blame(supervisor.incidents, id.text, culprit, meta);
}

void exit_released(void *owner UNUSED, uint64_t child_id)
{
    struct child *child = child_with_id(child_id);

    if (child == NULL)
        return;
    if (child->examined)
        child->examined = false;
    else if (child->life.state == CHILD_CONDEMNED)
        child_event(child, ON_KILL);
}

void exit_blame(struct child *worker, const struct blame *blame, struct span meta)
{
    worker->routed = false;
    incident_blame(supervisor.incidents, worker->fate.incident, blame, meta);
    judge(worker, blame == NULL || blame->had_work);
}

static void describe_status(struct buf *out, const struct child *child)
{
    int status = child->wait_status;

    if (child->pid == 0) {
        buf_printf(out, "was never forked");
    } else if (WIFEXITED(status)) {
        buf_printf(out, "exited with status %d", WEXITSTATUS(status));
    } else {
        const char *name = sigabbrev_np(WTERMSIG(status));

        if (name != NULL)
            buf_printf(out, "was killed by SIG%s", name);
        else
            buf_printf(out, "was killed by signal %d", WTERMSIG(status));
        if (WCOREDUMP(status))
            buf_printf(out, " (core dumped)");
    }
}

static bool has_booted(const struct child *child)
{
    return child->ready_ns != 0 || (child->spare && child->loaded);
}

static void describe_death(struct buf *out, struct child *child)
{
    const char *failure = buf_text(&child->failure);

    if (failure[0] != '\0') {
        buf_printf(out, "could not boot: %.*s", (int)strcspn(failure, "\n"), failure);
        return;
    }
    describe_status(out, child);
    if (child->pid != 0 && !child->sent_away && child->ready_ns == 0)
        buf_printf(out, has_booted(child) ? " while it waited as a spare" : " while booting");
}

static void log_exit(const struct child *child)
{
    struct buf status = {0};

    if (child->pid == 0)
        return;
    describe_status(&status, child);
    if (child->condemned) /* its incident's line has said why */
        log_debug("%s %s, as asked by the watchdog", child_name(child).text, buf_text(&status));
    else if (child->sent_away)
        log_routine("%s %s, as asked", child_name(child).text, buf_text(&status));
    else if (spares_include(child)) /* the pool says that it does without */
        log_debug("%s %s", child_name(child).text, buf_text(&status));
    else
        log_warning("%s %s, unasked", child_name(child).text, buf_text(&status));
    buf_release(&status);
}

static bool deserves_incident(const struct child *child)
{
    int status = child->wait_status;

    if (child->sent_away)
        return WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL;
    if (has_booted(child) || child->role == ROLE_ROUTER)
        return true;
    if (spares_include(child))
        return false;
    /* The line that says why the server cannot start gives the child's own words. */
    if (supervisor.phase == PHASE_BOOTING && child->failure.size > 0)
        return false;
    return child->pid != 0 && pool_failure_is_news(child);
}

void exit_bury(struct child *child)
{
    bool recorded = !child->condemned && deserves_incident(child);

    if (!child->condemned) {
        struct buf account = {0};

        describe_death(&account, child);
        struct sentence sentence = {
            .fate = child->sent_away ? FATE_CLOSED : FATE_CRASHED,
            .kind = has_booted(child) ? INCIDENT_CRASHED : INCIDENT_BOOT_FAILED,
            .account = buf_text(&account),
        };
        set_verdict(child, &sentence, recorded);
        buf_release(&account);
    }
    if (!recorded)
        log_exit(child); /* otherwise the incident's line says how it ended */
    spread_news(child, TO_ROUTER_GONE);
    if (recorded) {
        struct subject subject = exit_subject(child);

        incident_take_evidence(supervisor.incidents, child->fate.incident, &subject, child->id);
    }
    if (child->role == ROLE_WORKER)
        sweep_after(child);
}
