/* background.c: calls that carry a job's id. Their caller keeps the job safe and feeds no more than
 * a pool has slots for, so they wait without limit and take no room in the queue. Two attempts at
 * one job never overlap, and calls are never kept out for long. */
#include "router/core/internal.h"

/* How long after the last call a worker is still kept free of jobs. */
#define RESERVE_NS (60 * SECOND)

uint32_t background_slots(const struct method *method)
{
    const struct pool *pool = method->pool;
    uint32_t slots =
        MAX(pool->health.max_workers, 1) * (method->spec.deferred ? pool->spec.concurrency : 1);

    return method->gate.limit != 0 ? MIN(slots, method->gate.limit) : slots;
}

bool background_refuses(const struct call *call, const struct method *method)
{
    const struct request *earlier;

    HASH_FIND(job_hh, call->client->core->jobs, call->job.data, call->job.size, earlier);
    if (earlier != NULL)
        admit_refusal(call, MW_OVERLOADED, "an earlier attempt at this job has not ended");
    else if (method != NULL && method->pool->health.has_orphans)
        admit_refusal(call, MW_OVERLOADED, "the workers of a lost router have not all gone");
    else
        return false;
    return true;
}

void background_begin(struct core *core, struct request *request)
{
    HASH_ADD_KEYPTR(job_hh, core->jobs, request->job.data, request->job.size, request);
}

void background_withhold(struct request *request, const struct wire_error *error)
{
    request->withheld_from = request->caller->spec.worker;
    error_pack(&request->withheld, error);
    request->client->core->answered++;
}

void background_end(struct core *core, struct request *request)
{
    struct worker *caller = worker_find(core, request->withheld_from);

    HASH_DELETE(job_hh, core->jobs, request);
    if (caller != NULL)
        control_ring_error(caller, request->to.msgid, buf_span(&request->withheld));
    buf_release(&request->withheld);
}

/* The gate counts in places for deferred work; a blocking attempt takes all that a worker has. */
void background_enter(struct core *core, struct request *request)
{
    struct pool *pool = request->attempt.worker->pool;

    request->attempt.places = request->attempt.deferred ? 1 : pool->spec.concurrency;
    pool->background.in_flight += request->attempt.places;
    gate_update(core, &pool->background);
}

void background_leave(struct core *core, struct request *request)
{
    struct pool *pool = request->attempt.worker->pool;

    pool->background.in_flight -= request->attempt.places;
    gate_update(core, &pool->background);
}

void background_make_way(struct core *core, struct pool *pool)
{
    uint32_t workers = pool->health.max_workers;
    uint32_t places = pool->spec.concurrency;

    pool->background.limit = workers > 1 ? (workers - 1) * places : MAX(places / 2, 1);
    gate_update(core, &pool->background);
    timer_set(&core->timers, &pool->reserve_timer, core->now_ns + RESERVE_NS);
}

void background_end_reserve(struct core *core, struct timer *timer)
{
    struct pool *pool = CONTAINER_OF(timer, struct pool, reserve_timer);

    if (core->now_ns < pool->called_ns + RESERVE_NS) {
        timer_set(&core->timers, timer, pool->called_ns + RESERVE_NS);
        return;
    }
    pool->background.limit = 0;
    gate_update(core, &pool->background);
}
