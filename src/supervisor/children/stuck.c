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

static void record_live(struct child *worker, const struct retirement *retirement, struct span meta)
{
    struct buf account = {0};

    buf_printf(&account, "kept a request that had already been answered for it past %s",
               retirement->limit_ns == worker->limits.close_ns
                   ? "close_timeout"
                   : text_duration(retirement->limit_ns).text);

    const struct exit_cause cause = {
        .kind = INCIDENT_WEDGED,
        .account = buf_text(&account),
        .limit_ns = retirement->limit_ns,
        .diagnosis = {.kind = DIAGNOSIS_BLOCKED},
    };
    const struct incident_id id = exit_take_live_stack(worker, &cause);

    incident_blame(supervisor.incidents, id.text, &retirement->culprit, meta);
    buf_release(&account);
}

/* A site's worker records its own timeouts, as soon as its loop turns. */
void stuck_take_forgotten(struct child *worker, const struct retirement *retirement,
                          struct span meta)
{
    const struct span name = web_request_name(span_of(retirement->culprit.method), meta);
    const int64_t since_ns = child_page(worker)->held_since_ns;

    if (name.size > 0 && since_ns > 0 && since_ns < clock_now_ns() - retirement->limit_ns / 2)
        worker->held_up_ns = since_ns;
    if (worker->held_up_ns != 0 || (name.size > 0 && worker->reports_stuck))
        log_warning("%s is being replaced: %.*s still runs, %s after its timeout",
                    child_name(worker).text, (int)name.size, name.data,
                    text_duration(retirement->limit_ns).text);
    else if (!worker->capturing)
        record_live(worker, retirement, meta);
}

/* A thread that keeps Python's lock, as a regular expression does, stops the loop although no
 * request holds that. Such a worker could not close. */
void stuck_take_drained(struct child *worker)
{
    if (worker->held_up_ns == 0 || worker->held_up_ns != child_page(worker)->held_since_ns)
        return;
    exit_abort(worker, &(struct exit_cause){
                           .exit_kind = EXIT_KIND_WEDGED,
                           .kind = INCIDENT_WEDGED,
                           .account = "had its loop held up past a request's timeout",
                           .duration_ns = clock_now_ns() - worker->held_up_ns,
                       });
}
