/* deadline.c: when a request's time is up. Each request has one timer, set to the earliest of the
 * deadlines that apply in its state. */
#include "router/core/state/state.h"

/* How long a retry waits for its old worker to die, which is first given time to leave its stacks.
 * The wait comes out of the retry's queue_timeout, so the promised bound holds. */
#define DEATH_WAIT_NS SECOND

struct limit deadline_nearest_limit(const struct request *request)
{
    const struct attempt *attempt = &request->attempt;
    int64_t stall_ns = request->method->spec.stall_timeout_ns;
    int64_t timeout_due_ns = attempt->started_ns + attempt->timeout_ns;

    if (stall_ns > 0 && attempt->progress_ns + stall_ns < timeout_due_ns)
        return (struct limit){OVERDUE_STALL, stall_ns, attempt->progress_ns + stall_ns};
    return (struct limit){OVERDUE_TIMEOUT, attempt->timeout_ns, timeout_due_ns};
}

int64_t deadline_of_attempt(const struct request *request)
{
    return MIN(request->caller_deadline_ns,
               request->attempt.started_ns + request->attempt.timeout_ns);
}

int64_t deadline_kill_due_ns(const struct request *request)
{
    int64_t grace_ns = request->method->spec.kill_on_cancel_ns;

    return grace_ns > 0 && request->attempt.told_ns != 0 ? request->attempt.told_ns + grace_ns
                                                         : NEVER;
}

static int64_t let_go_due_ns(const struct request *request)
{
    return request->attempt.expired_ns + request->attempt.worker->pool->spec.close_timeout_ns;
}

int64_t deadline_attempt_due_ns(const struct request *request)
{
    const struct attempt *attempt = &request->attempt;

    if (attempt->worker->state == WORKER_DYING)
        return NEVER;
    if (attempt->forgotten)
        return deadline_kill_due_ns(request);
    return MIN(deadline_kill_due_ns(request), attempt->expired_ns != 0
                                                  ? let_go_due_ns(request)
                                                  : deadline_nearest_limit(request).due_ns);
}

int64_t deadline_answer_due_ns(const struct request *request)
{
    if (request_is_answered(request))
        return NEVER;
    if (request->state != REQUEST_STARTED)
        return MIN(request->caller_deadline_ns, request->queue_deadline_ns);

    const int64_t patience_ns = request->connection->core->patience_ns;
    if (request->attempt.aborted_ns != 0)
        return MIN(request->caller_deadline_ns,
                   request->attempt.aborted_ns +
                       MIN(DEATH_WAIT_NS + patience_ns, request->pool->spec.queue_timeout_ns));
    return MIN(request->caller_deadline_ns,
               deadline_nearest_limit(request).due_ns + VERDICT_WAIT_NS + patience_ns);
}

void deadline_update(struct core *core, struct request *request)
{
    int64_t due_ns = deadline_answer_due_ns(request);

    if (request_is_running(request))
        due_ns = MIN(due_ns, deadline_attempt_due_ns(request));
    timer_set(&core->timers, &request->timer, due_ns);
}
