/* job_share.c: how much of a pool its jobs may take, so that calls are never kept out for long. */
#include "router/core/policy/policy.h"

/* How long after the last call a worker is still kept free of jobs. */
#define RESERVE_NS (60 * SECOND)

/* Of deferred jobs, as many are let through at once as the workers can start in this time. */
#define BURST_NS (20 * MILLISECOND)
#define UNKNOWN_COST_NS MILLISECOND

uint32_t job_share_pool_slots(const struct method *method)
{
    const struct pool *pool = method->pool;

    return MAX(pool->health.max_workers, 1) * (method->spec.deferred ? pool->spec.concurrency : 1);
}

uint32_t job_share_slots(const struct method *method)
{
    const uint32_t slots = job_share_pool_slots(method);
    const uint64_t attempts = method->gate.limit != 0 ? MIN(slots, method->gate.limit) : slots;

    return (uint32_t)MIN(attempts * MAX(method->spec.batch, 1), UINT32_MAX);
}

/* A worker has room for many deferred jobs, but starts them one after another. */
void job_share_pace(struct core *core, const struct method *method)
{
    struct pool *pool = method->pool;
    const int64_t cost_ns = method->cost_known ? method->cost_ns : UNKNOWN_COST_NS;

    if (!method->spec.deferred)
        return;
    pool->jobs.next_start_ns = MAX(pool->jobs.next_start_ns, core->now_ns - BURST_NS) +
                               cost_ns / (int64_t)MAX(pool->responsive, 1);
    gate_update(core, &pool->jobs);
}

void job_share_make_way(struct core *core, struct pool *pool)
{
    uint32_t workers = pool->health.max_workers;
    uint32_t places = pool->spec.concurrency;

    pool->jobs.limit = workers > 1 ? (workers - 1) * places : MAX(places / 2, 1);
    gate_update(core, &pool->jobs);
    timer_set(&core->timers, &pool->reserve_timer, core->now_ns + RESERVE_NS);
}

void job_share_end_reserve(struct core *core, struct timer *timer)
{
    struct pool *pool = CONTAINER_OF(timer, struct pool, reserve_timer);

    if (core->now_ns < pool->called_ns + RESERVE_NS) {
        timer_set(&core->timers, timer, pool->called_ns + RESERVE_NS);
        return;
    }
    pool->jobs.limit = 0;
    gate_update(core, &pool->jobs);
}
