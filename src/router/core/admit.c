/* admit.c: accept a call. It is answered at once, or becomes a request that waits for a worker or
 * for the supervisor. */
#include <stdio.h>

#include "base/text.h"
#include "router/core/core.h"

/* The supervisor bounds its own work, and a reload may take as long as boot_timeout allows. */
#define REPLY_WAIT_NS (30 * SECOND)
#define RELOAD_WAIT_NS (SECOND * 3600 * 24)

enum {
    ASKED_MAX = 256,
};

static void answer_at_once(const struct call *call, struct wire_error *error, struct span result)
{
    struct core *core = call->connection->core;
    uint64_t request = ++core->last_request;
    struct request_id id;

    core->accepted++;
    if (error != NULL) {
        id = request_id_text(request);
        error->request = id.text;
        error->closing = call->to.closing;
    }
    if (core->settings.access_log && call->class != CLASS_RESERVE)
        access_log_write(call, error, request, 0, 0);
    connection_answer(call->connection, &call->to, error, result);
    if (error != NULL)
        error->request = NULL;
}

void admit_result(const struct call *call, struct span result)
{
    answer_at_once(call, NULL, result);
}

void admit_refusal(const struct call *call, enum mw_code code, const char *format, ...)
{
    char message[REASON_SIZE + METHOD_NAME_MAX];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    answer_at_once(call, &(struct wire_error){.code = code, .message = span_of(message)}, NO_SPAN);
}

/* A full queue costs the caller that fills it, not the one that comes next. */
static void shed_load(struct core *core, struct pool *pool)
{
    struct request *victim;

    dispatch_pool(core, pool);
    while (queue_is_over_limit(pool) && (victim = queue_pick_victim(pool)) != NULL) {
        if (pool->waiting > pool->spec.queue_limit)
            answer_error(victim, MW_OVERLOADED, "the queue is full (queue_limit is %u)",
                         pool->spec.queue_limit);
        else
            answer_error(victim, MW_OVERLOADED, "the queue is full (queue_bytes is %s)",
                         text_size(pool->spec.queue_bytes).text);
    }
}

static struct request *accept_call(const struct call *call)
{
    struct request *request = request_create(call);

    request->timer.fire = expiry_fire;
    return request;
}

static bool overlaps(const struct call *call)
{
    const struct job_request *earlier;

    HASH_FIND(hh, call->connection->core->jobs, call->job.id.data, call->job.id.size, earlier);
    return earlier != NULL;
}

/* Answers a job or a reservation, and returns true, if its service should send it again later. */
static bool refuse_for_now(const struct call *call, const struct method *method)
{
    if (call->class == CLASS_JOB && overlaps(call))
        admit_refusal(call, MW_OVERLOADED, "an earlier attempt at this job has not ended");
    else if (method != NULL && method->pool->health.has_orphans)
        admit_refusal(call, MW_OVERLOADED, "the workers of a lost router have not all gone");
    else if (method != NULL && call->class == CLASS_RESERVE && !call->reserve.paced &&
             gate_is_paced(&method->gate))
        admit_refusal(call, MW_OVERLOADED, "the method has a rate, or is throttled");
    else
        return false;
    return true;
}

/* What has been kept for a job: NULL if there is nothing, or no longer. */
static struct reservation *find_reservation(const struct call *call, const struct method *method)
{
    struct reservation *reservation =
        call->class == CLASS_JOB ? reservation_find(call->connection, call->job.reservation) : NULL;

    return reservation != NULL && reservation->method == method ? reservation : NULL;
}

void admit_call(const struct call *call, struct method *method)
{
    struct core *core = call->connection->core;
    struct pool *pool = method != NULL ? method->pool : &core->unrouted;

    if ((call->class == CLASS_JOB || call->class == CLASS_RESERVE) && refuse_for_now(call, method))
        return;
    struct request *request = accept_call(call);
    if (method != NULL) {
        request_set_method(request, method);
        if (quarantine_refuses(core, request) ||
            (call->class == CLASS_RESERVE && dispatch_to_party(request)))
            return;
    }
    struct reservation *reservation = find_reservation(call, method);
    if (reservation != NULL)
        dispatch_reserved(request, reservation);
    else
        enqueue(request);
    if (queue_is_over_limit(pool))
        shed_load(core, pool);
}

void admit_ask(const struct call *call, struct ask ask)
{
    struct core *core = call->connection->core;

    if (core->finished) {
        admit_refusal(call, MW_UNAVAILABLE, "the server has stopped");
        return;
    }
    if (core->asked_count >= ASKED_MAX) {
        admit_refusal(call, MW_OVERLOADED, "%d admin requests are already waiting", ASKED_MAX);
        return;
    }
    struct request *request = accept_call(call);
    request->queue_deadline_ns =
        core->now_ns + (ask.kind == ASK_RELOAD ? RELOAD_WAIT_NS : REPLY_WAIT_NS);
    queue_push_asked(request);
    deadline_update(core, request);
    ask.id = request->id;
    core->ops->report(core, FROM_ROUTER_ASK, SPAN_OF(ask), NO_SPAN);
}
