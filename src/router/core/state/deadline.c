/* deadline.c: when a request's time is up. Each request has one timer, set to the earliest of the
 * deadlines that apply in its state. */
#include "router/core/state/state.h"

/* How long a retry waits for its old worker to die, which is first given time to leave its stacks.
 * The wait comes out of the retry's queue_timeout, so the promised bound holds. */
#define DEATH_WAIT_NS SECOND

/* For a site's worker that can serve nobody, as when all its threads are stuck. */
#define CLOGGED_LET_GO_NS SECOND

/* A reply that does not say how long it is may be endless, however fast it goes. */
#define UNMEASURED_REPLY_MAX_NS (3600 * SECOND)

/* While its handler is held, or may be quiet, its time does not begin to run. */
static int64_t unless_held_ns(const struct request *request, int64_t moment_ns)
{
    return request_is_held(request) || request_may_be_quiet(request)
               ? worker_core(request->attempt.worker)->now_ns
               : moment_ns;
}

static int64_t timeout_due_ns(const struct request *request)
{
    return unless_held_ns(request, request->attempt.timed_ns) + request->attempt.timeout_ns;
}

struct limit deadline_nearest_limit(const struct request *request)
{
    const int64_t stall_ns = request->method->spec.stall_timeout_ns;
    const int64_t stall_due_ns = unless_held_ns(request, request->attempt.progress_ns) + stall_ns;

    if (stall_ns > 0 && stall_due_ns < timeout_due_ns(request))
        return (struct limit){OVERDUE_STALL, stall_ns, stall_due_ns};
    return (struct limit){OVERDUE_TIMEOUT, request->attempt.timeout_ns, timeout_due_ns(request)};
}

int64_t deadline_of_attempt(const struct request *request)
{
    return MIN(request->caller_deadline_ns, timeout_due_ns(request_runner(request)));
}

int64_t deadline_reader_due_ns(const struct request *request)
{
    if (!request_is_held(request))
        return NEVER;

    const struct items *items = request->items;
    const struct request *parent = request_parent(request);
    int64_t moved_ns = items->moved_ns;

    if (items->awaited != NULL)
        moved_ns = MAX(moved_ns, items->awaited->drained_ns);
    /* A handler that passes items on reads only as fast as its own reader does. */
    if (parent != NULL && parent->items != NULL)
        moved_ns = MAX(moved_ns, unless_held_ns(parent, parent->attempt.timed_ns));
    return moved_ns + request->connection->core->settings.send_timeout_ns;
}

/* A site's request has only its own timeout until it opens a reply or lingers, so a reload drops
 * none. After that nothing else would end it. A download is told from a feed of events by its
 * length, or else by its pace. */
static int64_t site_end_ns(const struct request *request)
{
    const struct attempt *attempt = &request->attempt;
    const struct core *core = worker_core(attempt->worker);
    const struct items *items = request->items;

    if (attempt->worker->parted_ns == NEVER || (items == NULL && !attempt->lingers))
        return NEVER;

    const int64_t from_ns = MAX(attempt->worker->parted_ns, attempt->opened_ns);
    if (core->settings.shutdown_timeout_ns != NEVER)
        return from_ns + MIN(core->settings.shutdown_timeout_ns, DRAINING_STREAM_MAX_NS);
    if (items == NULL)
        return from_ns + attempt->timeout_ns;

    const int64_t advanced_ns = request_is_held(request) ? core->now_ns : items->advanced_ns;
    const int64_t last_ns =
        core->stopping
            ? MAX(core->stopped_ns, from_ns) + attempt->timeout_ns
            : from_ns + (items->has_length ? DRAINING_STREAM_MAX_NS : UNMEASURED_REPLY_MAX_NS);
    return MIN(MAX(from_ns, advanced_ns) + attempt->timeout_ns, last_ns);
}

/* A nested stream ends with the request that reads it. */
int64_t deadline_stream_end_ns(const struct request *request)
{
    const int64_t leaving_ns = request->attempt.worker->leaving_ns;

    if (request->attempt.site)
        return site_end_ns(request);
    if (!request->to.stream || leaving_ns == NEVER || request_parent(request) != NULL)
        return NEVER;
    return MAX(leaving_ns, request->attempt.started_ns) + request->attempt.timeout_ns;
}

int64_t deadline_kill_due_ns(const struct request *request)
{
    int64_t grace_ns = request->method->spec.kill_on_cancel_ns;

    return grace_ns > 0 && request->attempt.told_ns != 0 ? request->attempt.told_ns + grace_ns
                                                         : NEVER;
}

static bool is_clogged(const struct worker *worker)
{
    const struct request *request;

    FOR_EACH_ACTIVE (request, worker)
        if (!request->attempt.is_overdue)
            return false;
    return TAILQ_EMPTY(&worker->offers) && !worker_has_free_slot(worker);
}

int64_t deadline_let_go_ns(const struct request *request)
{
    const int64_t close_ns = request->attempt.worker->pool->spec.close_timeout_ns;

    return is_clogged(request->attempt.worker) ? MIN(close_ns, CLOGGED_LET_GO_NS) : close_ns;
}

int64_t deadline_attempt_due_ns(const struct request *request)
{
    const struct attempt *attempt = &request->attempt;

    if (attempt->worker->state == WORKER_DYING || request->batch != NULL)
        return NEVER;
    if (request_may_be_quiet(request))
        return deadline_stream_end_ns(request);
    if (attempt->forgotten)
        return deadline_kill_due_ns(request);
    return MIN(deadline_kill_due_ns(request),
               attempt->expired_ns != 0 ? attempt->expired_ns + deadline_let_go_ns(request)
                                        : deadline_nearest_limit(request).due_ns);
}

/* When the router stops waiting for the handler, or for the verdict on it. */
static int64_t give_up_due_ns(const struct request *request)
{
    const int64_t patience_ns = worker_core(request->attempt.worker)->patience_ns;

    if (request->attempt.aborted_ns != 0)
        return request->attempt.aborted_ns +
               MIN(DEATH_WAIT_NS + patience_ns, request->pool->spec.queue_timeout_ns);

    const int64_t due_ns = request_may_be_quiet(request) ? NEVER
                                                         : deadline_nearest_limit(request).due_ns +
                                                               VERDICT_WAIT_NS + patience_ns;
    if (!request->to.stream)
        return due_ns;
    return MIN(due_ns, MIN(deadline_reader_due_ns(request), deadline_stream_end_ns(request)));
}

int64_t deadline_answer_due_ns(const struct request *request)
{
    if (request_is_answered(request))
        return NEVER;
    if (request->state != REQUEST_STARTED)
        return MIN(request->caller_deadline_ns, request->queue_deadline_ns);
    return MIN(request->caller_deadline_ns,
               request->batch != NULL ? NEVER : give_up_due_ns(request));
}

void deadline_update(struct core *core, struct request *request)
{
    int64_t due_ns = deadline_answer_due_ns(request);

    if (request_is_running(request))
        due_ns = MIN(due_ns, deadline_attempt_due_ns(request));
    timer_set(&core->timers, &request->timer, due_ns);
}

void deadline_end_streams(struct worker *worker, int64_t leaving_ns)
{
    struct request *request;

    worker->leaving_ns = MIN(worker->leaving_ns, leaving_ns);
    if (worker->parted_ns == NEVER) {
        worker->parted_ns = worker_core(worker)->now_ns;
        if (worker->serves_site)
            control_ring_signal(worker, RECORD_PARTING, 0);
    }
    TAILQ_FOREACH (request, &worker->started, entry)
        if (request->to.stream || request->attempt.lingers)
            deadline_update(worker_core(worker), request);
}
