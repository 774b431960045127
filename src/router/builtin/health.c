/* health.c: say whether a call made now would be served. Workers that merely exist do not count:
 * one of them must be free, or be getting through its work. */
#include "router/builtin/builtin.h"
#include "wire/pack.h"

/* A worker that has started nothing new for this long is no use to the next call. */
#define HELD_NS SECOND

static bool has_unread_nudge(const struct worker *worker)
{
    uint64_t progress;

    return worker->nudged_ns != 0 && channel_worker_has_input(worker->channel, &progress) &&
           progress == worker->progress_at_nudge;
}

/* A frozen worker looks like any idle one until it has something to read. No attempt has the id 0,
 * so this cancels nothing. */
static void nudge_idle_workers(const struct core *core, const struct pool *pool)
{
    struct worker *worker;

    TAILQ_FOREACH (worker, &pool->idle, idle_entry) {
        if (worker->nudged_ns > core->now_ns - HELD_NS || has_unread_nudge(worker))
            continue;
        worker->nudged_ns = core->now_ns;
        channel_worker_has_input(worker->channel, &worker->progress_at_nudge);
        control_ring_signal(worker, RECORD_CANCEL, 0);
    }
}

static bool is_available(const struct core *core, struct worker *worker)
{
    if (!worker->is_responsive || worker->suspected)
        return false;
    if (worker->nudged_ns < core->now_ns - HELD_NS && has_unread_nudge(worker))
        return false;
    offer_harvest(worker);

    int64_t held_since_ns = channel_page(worker->channel)->held_since_ns;
    if (held_since_ns != 0 && held_since_ns < core->now_ns - HELD_NS)
        return false;

    const struct request *newest = TAILQ_LAST(&worker->started, request_list);
    bool is_full =
        worker->holding_count > 0 || worker->deferred_count >= worker->pool->spec.concurrency;
    return !is_full || newest == NULL || newest->attempt.started_ns >= core->now_ns - HELD_NS;
}

const char *health_obstacle(const struct core *core, struct pool *pool)
{
    struct worker *worker;
    size_t serving = 0;
    bool available = false;

    TAILQ_FOREACH (worker, &pool->workers, pool_entry) {
        serving += worker_serves(worker);
        available = available || is_available(core, worker);
    }
    if (serving == 0)
        return "no worker is running";
    if (pool->waiting >= pool->spec.queue_limit || pool->waiting_bytes >= pool->spec.queue_bytes)
        return OBSTACLE_QUEUE_FULL;

    bool would_grow = serving >= pool->health.min_workers && serving < pool->health.max_workers &&
                      !pool->health.backing_off;
    return available || would_grow ? NULL : "every worker is held";
}

const char *health_state(const struct core *core)
{
    if (core->stopping)
        return "stopping";
    return core->routed ? "serving" : "booting";
}

void health_pack(struct core *core, struct buf *out)
{
    struct buf obstacles = {0};
    struct pool *pool;
    size_t count = 0;

    TAILQ_FOREACH (pool, &core->pools, entry) {
        const char *obstacle = pool->routed ? health_obstacle(core, pool) : NULL;

        nudge_idle_workers(core, pool);
        if (obstacle != NULL) {
            pack_key_text(&obstacles, pool->spec.name, obstacle);
            count++;
        }
    }
    pack_map(out, 3);
    pack_key_bool(out, "ready", core->routed && !core->stopping && count == 0);
    pack_key_text(out, "state", health_state(core));
    pack_text(out, "obstacles");
    pack_map(out, count);
    buf_append(out, obstacles.data, obstacles.size);
    out->failed |= obstacles.failed;
    buf_release(&obstacles);
}
