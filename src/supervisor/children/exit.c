/* exit.c: handle the exit of a child. Runs in the supervisor. Callers and the replacement come
 * first, the record after. */
#include "supervisor/children/exit.h"

#include <stdio.h>
#include <sys/wait.h>

#include "base/text.h"
#include "channel/evidence.h"
#include "supervisor/children/child.h"
#include "supervisor/children/pool.h"
#include "supervisor/children/router_child.h"
#include "supervisor/children/seats.h"
#include "supervisor/children/spares.h"
#include "supervisor/children/sweep.h"
#include "supervisor/children/warm.h"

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

struct incident_id exit_open_incident(const struct child *child, const struct exit_cause *cause,
                                      bool awaits_blame)
{
    const struct generation *generation = child->generation;
    struct buf detail = {0};

    buf_append(&detail, child->failure.data, child->failure.size);
    warm_add_errors(&detail, child);

    struct incident_facts facts = {
        .kind = cause->kind,
        .role = child_role_name(child),
        .pool = generation != NULL ? generation->pool->name : NULL,
        .pid = child->pid,
        .generation = generation != NULL ? generation->number : 0,
        .account = cause->account,
        .detail = buf_span(&detail),
        .limit_ns = cause->limit_ns,
        .duration_ns = cause->duration_ns,
        .diagnosis = cause->diagnosis,
        .awaits_blame = awaits_blame,
    };
    const struct incident_id id = incident_open(supervisor.incidents, &facts);
    buf_release(&detail);
    return id;
}

static void set_cause(struct child *child, const struct exit_cause *cause, bool recorded)
{
    struct worker_exit *exit_info = &child->exit_info;

    exit_info->kind = cause->exit_kind;
    exit_info->attempt = cause->attempt;
    text_copy(exit_info->account, sizeof(exit_info->account), span_of(cause->account));
    if (recorded)
        memcpy(exit_info->incident, exit_open_incident(child, cause, child->routed).text,
               sizeof(exit_info->incident));
}

bool exit_is_early(const struct child *child)
{
    const struct status_page *page = child_page(child);

    if (child->ready_ns == 0)
        return true;
    if (clock_now_ns() - child->ready_ns >= MIN_UPTIME_NS)
        return false;
    return child->role != ROLE_WORKER || (page->served == 0 && page->holder == 0);
}

bool exit_was_killed(const struct child *child)
{
    return !child->aborted && child->failure.size == 0 && WIFSIGNALED(child->wait_status) &&
           WTERMSIG(child->wait_status) == SIGKILL;
}

static void count_exit(struct child *child, bool had_work)
{
    if (child->exit_counted)
        return;
    child->exit_counted = true;
    if (child->asked_to_exit)
        return;

    bool early = !had_work && exit_is_early(child);
    if (child->role == ROLE_ROUTER)
        router_lost(child, early);
    else
        pool_lost_child(child, early);
}

/* What follows both an abort and a death. */
static void announce_exit(struct child *child, enum to_router type)
{
    if (child->announced)
        router_send(type, LINK_HEAD(child->exit_info), (struct span){0});
    if (!child->routed)
        count_exit(child, false);
    if (child->generation != NULL)
        seats_fill(child->generation->pool);
}

void exit_abort(struct child *child, const struct exit_cause *cause)
{
    if (lifecycle_transition(child->life.state, ON_ABORT).action != DO_CAPTURE)
        return;
    child->aborted = true;
    child_page(child)->aborted = 1;
    set_cause(child, cause, true);
    child_event(child, ON_ABORT);
}

void exit_capture(struct child *child)
{
    struct subject subject = exit_subject(child);

    announce_exit(child, TO_ROUTER_ABORTED);
    incident_take_evidence(supervisor.incidents, child->exit_info.incident, &subject, child->id);
}

void exit_retire(struct child *worker, const struct exit_cause *cause)
{
    (void)exit_open_incident(worker, cause, false); /* no answer will name it */
    worker->leaves_first = true;
    child_dismiss(worker);
}

void exit_after_program(struct child *worker)
{
    struct buf account = {0};

    if (worker->ready_ns == 0 || worker->aborted || worker->exit_counted ||
        !warm_describe_end(&account, worker))
        return;

    const struct exit_cause cause = {.kind = INCIDENT_CRASHED, .account = buf_text(&account)};
    set_cause(worker, &cause, false);
    count_exit(worker, false);
    exit_retire(worker, &cause);
    buf_release(&account);
}

struct incident_id exit_take_live_stack(struct child *worker, const struct exit_cause *cause)
{
    struct subject subject = exit_subject(worker);
    struct incident_id id = exit_open_incident(worker, cause, true);

    worker->capturing = true;
    incident_take_evidence(supervisor.incidents, id.text, &subject, worker->id);
    return id;
}

/* Once it has left its stacks. */
static void hear_culprit(const struct child *child)
{
    const struct evidence_area *area = channel_evidence(child->channel);

    if (child->role == ROLE_WORKER && area->culprit.thread != 0) {
        const struct stuck_request request = area->culprit.request;

        incident_accuse(supervisor.incidents, child->exit_info.incident, &request);
    }
}

void exit_captured(uint64_t child_id)
{
    struct child *child = child_with_id(child_id);

    if (child == NULL)
        return;
    if (child->capturing) {
        child->capturing = false;
    } else if (child->life.state == CHILD_ABORTING) {
        hear_culprit(child);
        child_event(child, ON_KILL);
    }
}

void exit_blame(struct child *worker, const struct blame *blame, struct span meta)
{
    worker->routed = false;
    incident_blame(supervisor.incidents, worker->exit_info.incident, blame, meta);
    count_exit(worker, blame == NULL || blame->had_work);
}

static void describe_status(struct buf *out, const struct child *child)
{
    int status = child->wait_status;

    if (child->pid == 0) {
        buf_printf(out, "was never forked");
    } else if (WIFEXITED(status)) {
        buf_printf(out, "%s", text_ending(0, WEXITSTATUS(status)).text);
    } else {
        buf_printf(out, "%s", text_ending(WTERMSIG(status), 0).text);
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
    if (!child->asked_to_exit && warm_describe_end(out, child))
        return;
    describe_status(out, child);
    if (child->pid != 0 && !child->asked_to_exit && child->ready_ns == 0)
        buf_printf(out, has_booted(child) ? " while it waited as a spare" : " while booting");
}

static void log_exit(const struct child *child)
{
    struct buf status = {0};

    if (child->pid == 0)
        return;
    describe_status(&status, child);
    if (child->aborted) /* its incident's line has said why */
        log_debug("%s %s, as asked by the watchdog", child_name(child).text, buf_text(&status));
    else if (child->asked_to_exit)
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

    if (child->asked_to_exit)
        return WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL;
    if (has_booted(child) || child->role == ROLE_ROUTER)
        return true;
    if (spares_include(child))
        return false;
    /* The line that says why the server cannot start gives the child's own words. */
    if (supervisor.phase == PHASE_BOOTING && child->failure.size > 0)
        return false;
    return child->pid != 0 && pool_failure_is_new(child);
}

/* By the kernel, as far as can be told, during the attempt whose stack was taken for that case. */
static bool was_killed_for_memory(const struct child *child)
{
    return child->early_stack.attempt != 0 && !child->asked_to_exit && exit_was_killed(child) &&
           child->early_stack.attempt == child_page(child)->holder;
}

void exit_finish(struct child *child)
{
    const bool for_memory = was_killed_for_memory(child);
    const bool recorded = !child->aborted && !for_memory && deserves_incident(child);

    if (!child->aborted) {
        struct buf account = {0};

        describe_death(&account, child);
        if (for_memory) {
            buf_printf(&account, " after memory had nearly run out; its stack is from then");
            memcpy(child->exit_info.incident, child->early_stack.incident.text,
                   sizeof(child->exit_info.incident));
        }
        struct exit_cause cause = {
            .exit_kind = child->asked_to_exit ? EXIT_KIND_CLOSED : EXIT_KIND_CRASHED,
            .kind = has_booted(child) ? INCIDENT_CRASHED : INCIDENT_BOOT_FAILED,
            .account = buf_text(&account),
        };
        set_cause(child, &cause, recorded);
        buf_release(&account);
    }
    if (!recorded)
        log_exit(child); /* otherwise the incident's line says how it ended */
    announce_exit(child, TO_ROUTER_GONE);
    if (recorded) {
        struct subject subject = exit_subject(child);

        hear_culprit(child);
        incident_take_evidence(supervisor.incidents, child->exit_info.incident, &subject,
                               child->id);
    }
    if (child->role == ROLE_WORKER)
        sweep_after(child);
}
