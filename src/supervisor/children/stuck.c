/* stuck.c: give a request that is stuck at an await, or in a thread, its one incident. Runs in the
 * supervisor. */
#include "supervisor/children/stuck.h"

#include "base/text.h"
#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "wire/web.h"

void stuck_take_report(struct child *worker, const struct link_message *message)
{
    const struct stuck_request *request = LINK_HEAD_AS(message, struct stuck_request);
    struct buf account = {0};

    if (request == NULL || worker->ready_ns == 0 || worker->aborted)
        return;

    const int64_t limit_ns = MAX(request->limit_ns, 0);
    buf_printf(&account, "was still %s at the timeout of %s",
               request->in_thread ? "running a thread" : "awaiting", text_duration(limit_ns).text);

    const struct exit_cause cause = {
        .kind = INCIDENT_TIMEOUT,
        .account = buf_text(&account),
        .limit_ns = limit_ns,
    };
    const struct incident_id id = exit_open_incident(worker, &cause, false);
    incident_accuse(supervisor.incidents, id.text, request);
    incident_give_stack(supervisor.incidents, id.text, text_prefix(message->body, STUCK_STACK_MAX));
    worker->reports_stuck = true;
    buf_release(&account);
}

static bool is_held_for_long(const struct child *worker)
{
    const int64_t since_ns = child_page(worker)->held_since_ns;

    return since_ns > 0 && since_ns < clock_now_ns() - worker->limits.close_ns / 2;
}

/* A thread that keeps Python's lock, as a regular expression does, stops the loop between requests.
 * Such a worker could neither finish the others nor close. */
static void abort_for_thread(struct child *worker, const struct blame *culprit, struct span meta)
{
    const struct exit_cause cause = {
        .exit_kind = EXIT_KIND_WEDGED,
        .kind = INCIDENT_WEDGED,
        .account = "had its loop held up until close_timeout after a request's timeout",
        .limit_ns = worker->limits.close_ns,
    };

    exit_abort(worker, &cause);
    incident_blame(supervisor.incidents, worker->exit_info.incident, culprit, meta);
}

static void record_live(struct child *worker, const struct blame *culprit, struct span meta)
{
    const struct exit_cause cause = {
        .kind = INCIDENT_WEDGED,
        .account = "kept a request that had already been answered for it past close_timeout",
        .limit_ns = worker->limits.close_ns,
        .diagnosis = {.kind = DIAGNOSIS_BLOCKED},
    };
    const struct incident_id id = exit_take_live_stack(worker, &cause);

    incident_blame(supervisor.incidents, id.text, culprit, meta);
}

void stuck_take_forgotten(struct child *worker, const struct blame *culprit, struct span meta)
{
    const struct span name = web_request_name(span_of(culprit->method), meta);
    const bool is_held = name.size > 0 && is_held_for_long(worker);

    /* A request that holds the loop has a limit of its own, and gets an incident there. */
    if (is_held && child_page(worker)->holder == 0)
        abort_for_thread(worker, culprit, meta);
    else if (is_held || (name.size > 0 && worker->reports_stuck))
        log_warning("%s is being replaced: %.*s has run on for close_timeout after its timeout",
                    child_name(worker).text, (int)name.size, name.data);
    else if (!worker->capturing)
        record_live(worker, culprit, meta);
}
