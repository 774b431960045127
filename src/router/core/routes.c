/* routes.c: which pool serves each method. Pools and methods keep their identity, and so their
 * counts and queues, from one set of routes to the next. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "router/core/core.h"

void routes_init_pool(struct pool *pool)
{
    /* These hold until routes name the pool, and so for requests that come before the first. */
    pool->spec.queue_limit = 10000;
    pool->spec.queue_bytes = 256 * MIB;
    pool->spec.queue_timeout_ns = 60 * SECOND;
    pool->pressure_timer.fire = dispatch_report_pressure;
    pool->reserve_timer.fire = job_share_end_reserve;
    gate_init(&pool->jobs);
    queue_init(&pool->nested);
    queue_init(&pool->main);
    TAILQ_INIT(&pool->ready);
    TAILQ_INIT(&pool->flows);
    TAILQ_INIT(&pool->workers);
    TAILQ_INIT(&pool->idle);
}

struct pool *routes_pool_named(struct core *core, const char *name)
{
    struct pool *pool;

    TAILQ_FOREACH (pool, &core->pools, entry)
        if (strcmp(pool->spec.name, name) == 0)
            return pool;
    pool = xcalloc(1, sizeof(*pool));
    routes_init_pool(pool);
    text_copy(pool->spec.name, sizeof(pool->spec.name), span_of(name));
    TAILQ_INSERT_TAIL(&core->pools, pool, entry);
    return pool;
}

static void route_method(struct core *core, const struct routing *routing,
                         const struct method_spec *spec)
{
    struct pool *pool = routes_pool_named(core, routing->pools[spec->pool].name);
    struct method *method = methods_add(core, spec, pool->spec.name);

    free(method->schema);
    method->schema = NULL;
    if (spec->schema_size > 0)
        method->schema = xmemdup(routing->schemas + spec->schema_offset, spec->schema_size);
    method->spec = *spec;
    method->pool = pool;
    gate_set_fill(&method->gate, 0);
    method->gate.limit = spec->max_in_flight;
    method->gate.interval_ns = spec->rate > 0 ? (int64_t)((double)SECOND / spec->rate) : 0;
    gate_update(core, &method->gate);
}

/* Leaves every request that has not started UNPLACED, in `waiting`. */
static void take_unstarted(struct core *core, struct request_list *waiting)
{
    struct pool *pool;

    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next)
        recall_offers(worker);
    TAILQ_FOREACH (pool, &core->pools, entry)
        queue_take_all(pool, waiting);
    queue_take_all(&core->unrouted, waiting);
}

/* Gives their methods to the requests that came before the first routes. */
static void resolve(struct request_list *requests)
{
    struct request *request;

    TAILQ_FOREACH (request, requests, entry) {
        struct method *method =
            request->method == NULL ? methods_find(request->connection, request->name) : NULL;

        if (method != NULL && methods_audience(request->connection, method) != AUDIENCE_NOBODY) {
            request_set_method(request, method);
            request->queue_deadline_ns = request->arrived_ns + method->pool->spec.queue_timeout_ns;
        }
    }
}

static bool has_store(const struct pool_spec *pools, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(pools[i].name, STORE_POOL) == 0)
            return true;
    return false;
}

/* One with no work is left as it is, since it may be of a pool that is yet to be routed. */
static void end_old_streams(struct core *core, struct worker *worker)
{
    if (!TAILQ_EMPTY(&worker->started))
        deadline_end_streams(worker, core->now_ns);
}

void routes_replace(struct core *core, const struct routing *routing)
{
    const struct pool_spec *pools = routing->pools;
    struct request_list waiting = TAILQ_HEAD_INITIALIZER(waiting);
    struct pool *pool;

    take_unstarted(core, &waiting);
    TAILQ_FOREACH (pool, &core->pools, entry)
        pool->routed = false;
    for (struct method *method = core->methods; method != NULL; method = method->hh.next)
        method->pool = NULL;

    for (size_t i = 0; i < routing->pool_count; i++) {
        pool = routes_pool_named(core, pools[i].name);
        pool->spec = pools[i];
        pool->routed = true;
        /* Reports list them in the routes' order, not in that of their first workers. */
        TAILQ_REMOVE(&core->pools, pool, entry);
        TAILQ_INSERT_TAIL(&core->pools, pool, entry);
    }
    for (size_t i = 0; i < routing->method_count; i++)
        route_method(core, routing, &routing->methods[i]);
    core->routed = true;
    if (!has_store(pools, routing->pool_count))
        events_end_early(core, NULL);

    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next) {
        if (!worker->pool->routed || worker->spec.generation < worker->pool->spec.deployed)
            end_old_streams(core, worker);
        worker_refresh(worker);
    }
    resolve(&waiting);
    enqueue_all(&waiting);
    routes_sweep(core);
}

void routes_set_health(struct core *core, const struct pool_health *health)
{
    struct pool *pool = routes_pool_named(core, health->pool);

    pool->health = *health;
    if (pool->jobs.limit != 0)
        job_share_make_way(core, pool);
    pool->dirty = true;
    if (health->backing_off)
        enqueue_review(pool);
}

void routes_sweep(struct core *core)
{
    struct method *method;
    struct method *next_method;
    struct pool *next_pool;

    core->last_method = NULL;
    HASH_ITER (hh, core->methods, method, next_method) {
        if (method->pool != NULL || method->users > 0 || method->strike_count > 0)
            continue;
        timer_stop(&core->timers, &method->gate.timer);
        HASH_DELETE(hh, core->methods, method);
        free(method->schema);
        free(method);
    }
    for (struct pool *pool = TAILQ_FIRST(&core->pools); pool != NULL; pool = next_pool) {
        next_pool = TAILQ_NEXT(pool, entry);
        /* One that has never been routed is booting, and its health must be kept. */
        bool is_new = pool->spec.generation == 0 && !core->stopping;
        if (pool->routed || is_new || !TAILQ_EMPTY(&pool->workers))
            continue;
        timer_stop(&core->timers, &pool->pressure_timer);
        timer_stop(&core->timers, &pool->reserve_timer);
        timer_stop(&core->timers, &pool->jobs.timer);
        TAILQ_REMOVE(&core->pools, pool, entry);
        free(pool);
    }
}
