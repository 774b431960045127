/* job_share.c: how much of a pool its jobs may take, so that calls are never kept out for long. */
#include "router/core/policy/policy.h"

/* How long after the last call a worker is still kept free of jobs. */
#define RESERVE_NS (60 * SECOND)

uint32_t job_share_slots(const struct method *method)
{
    const struct pool *pool = method->pool;
    uint32_t slots =
        MAX(pool->health.max_workers, 1) * (method->spec.deferred ? pool->spec.concurrency : 1);

    return method->gate.limit != 0 ? MIN(slots, method->gate.limit) : slots;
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
