/* workers.c: take in each worker that the supervisor announces, listen to it, and forget it. */
#include <stdlib.h>

#include "base/alloc.h"
#include "router/core/core.h"

static const struct access worker_access = {0};
static const struct access service_access = {.everything = true};

static void trim(UNUSED struct core *core, struct timer *timer)
{
    channel_trim(CONTAINER_OF(timer, struct worker, trim_timer)->channel);
}

void workers_add(struct core *core, const struct worker_spec *spec)
{
    struct worker *worker = xcalloc(1, sizeof(*worker));

    worker->spec = *spec;
    worker->pool = routes_pool_named(core, spec->pool);
    worker->born_ns = core->now_ns;
    worker->leaving_ns = worker->parted_ns = NEVER;
    worker->guard_timer.fire = expiry_fire_guard;
    worker->deaf_timer.fire = expiry_fire_deaf;
    worker->trim_timer.fire = trim;
    TAILQ_INIT(&worker->offers);
    TAILQ_INIT(&worker->started);
    connection_begin(&worker->connection, core, &control_ring_ops,
                     worker->pool->health.service ? &service_access : &worker_access,
                     worker->spec.pool);
    TAILQ_INSERT_TAIL(&worker->pool->workers, worker, pool_entry);
    HASH_ADD(hh, core->workers, spec.worker, sizeof(spec->worker), worker);
}

void workers_ready(struct worker *worker, struct channel *channel)
{
    worker->channel = channel;
    worker->state = WORKER_SERVING;
    worker_activate(worker);
    worker_refresh(worker);
    if (strcmp(worker->spec.pool, STORE_POOL) == 0) {
        records_read(worker); /* its subscriptions */
        events_end_early(worker_core(worker), &worker->connection);
    }
    events_fire_worker(worker, "mwpool/worker/started", NULL);
}

bool workers_hear(struct worker *worker)
{
    enum channel_result result = channel_hear(worker->channel);

    worker_activate(worker);
    if (result == CHANNEL_CORRUPT) {
        worker_mark_corrupt(worker, "sent a bad packet over its bell");
    } else if (result == CHANNEL_FAILED) {
        /* It is dying, most likely. Its offers need not wait for the supervisor to say so. */
        records_read(worker);
        recall_offers(worker);
        worker_set_stalled(worker, true);
    }
    return result == CHANNEL_OK && !worker->corrupt && worker->state != WORKER_DYING;
}

void workers_destroy(struct worker *worker)
{
    struct core *core = worker_core(worker);
    struct pool *pool = worker->pool;

    if (worker->is_active)
        TAILQ_REMOVE(&core->active, worker, active_entry);
    if (worker->is_offering)
        TAILQ_REMOVE(&core->offering, worker, offering_entry);
    if (pool->current == worker)
        pool->current = NULL;
    TAILQ_REMOVE(&pool->workers, worker, pool_entry);
    HASH_DELETE(hh, core->workers, worker);
    timer_stop(&core->timers, &worker->deaf_timer);
    timer_stop(&core->timers, &worker->guard_timer);
    timer_stop(&core->timers, &worker->trim_timer);
    control_ring_release(worker);
    channel_close(&worker->channel);
    free(worker);
}
