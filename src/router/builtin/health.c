/* health.c: say whether a call made now would be served, and whether it would have to wait. Workers
 * that merely exist do not count: one of them must be free, or be on work within its limit. */
#include "router/builtin/builtin.h"
#include "wire/pack.h"

/* A worker that has started nothing new for this long would keep the next call waiting. */
#define HELD_NS SECOND

/* The worst first. A pool is as fit as its best worker. */
enum fitness {
    FITNESS_ABSENT,
    FITNESS_STUCK,    /* past its limit, or asleep with something to read */
    FITNESS_TOO_BUSY, /* on the same work as when a call gave up waiting */
    FITNESS_BUSY,
    FITNESS_FREE,
};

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

static bool is_deaf(const struct core *core, const struct worker *worker)
{
    const int64_t stalled_ns = worker->deaf_timer.due_ns - worker->pool->spec.timeout_ns;

    return (worker->stalled && stalled_ns < core->now_ns - HELD_NS) ||
           (worker->nudged_ns < core->now_ns - HELD_NS && has_unread_nudge(worker));
}

/* Since when it has had no room for a call, or NEVER. */
static int64_t busy_since_ns(const struct worker *worker, int64_t held_since_ns)
{
    const struct request *newest = TAILQ_LAST(&worker->started, request_list);

    if (newest != NULL && (worker->holding_count > 0 || !worker_has_free_slot(worker)))
        return newest->attempt.started_ns;
    return held_since_ns != 0 ? held_since_ns : NEVER;
}

static enum fitness fitness_of_worker(const struct core *core, struct worker *worker)
{
    if (!worker_serves(worker))
        return FITNESS_ABSENT;
    offer_harvest(worker);

    const int64_t held_since_ns = channel_page(worker->channel)->held_since_ns;
    const int64_t since_ns = busy_since_ns(worker, held_since_ns);
    const bool is_asleep = held_since_ns == 0 && worker->holding_count == 0;

    if (worker->suspected || (is_asleep && is_deaf(core, worker)))
        return FITNESS_STUCK;
    if (since_ns >= core->now_ns - HELD_NS)
        return worker->stalled ? FITNESS_BUSY : FITNESS_FREE;
    return since_ns < worker->pool->expired_ns ? FITNESS_TOO_BUSY : FITNESS_BUSY;
}

static enum fitness fitness_of_pool(const struct core *core, struct pool *pool)
{
    enum fitness best = FITNESS_ABSENT;
    struct worker *worker;
    size_t serving = 0;

    TAILQ_FOREACH (worker, &pool->workers, pool_entry) {
        const enum fitness fitness = fitness_of_worker(core, worker);

        serving += fitness != FITNESS_ABSENT;
        best = MAX(best, fitness);
    }

    const bool would_grow = serving >= MAX(pool->health.min_workers, 1) &&
                            serving < pool->health.max_workers && !pool->health.backing_off;
    return would_grow ? FITNESS_FREE : best;
}

const char *health_obstacle(const struct core *core, struct pool *pool)
{
    static const char *const obstacles[FITNESS_FREE + 1] = {
        [FITNESS_ABSENT] = "no worker is running",
        [FITNESS_STUCK] = "every worker is stuck",
        [FITNESS_TOO_BUSY] = "every worker is busy, and calls wait past queue_timeout",
    };
    const enum fitness fitness = fitness_of_pool(core, pool);

    if (fitness != FITNESS_ABSENT &&
        (pool->waiting >= pool->spec.queue_limit || pool->waiting_bytes >= pool->spec.queue_bytes))
        return OBSTACLE_QUEUE_FULL;
    return obstacles[fitness];
}

const char *health_trouble(const struct core *core, struct pool *pool)
{
    if (!pool->health.service)
        return NULL;
    return pool->health.trouble[0] != '\0' ? pool->health.trouble : health_obstacle(core, pool);
}

/* A service that cannot serve costs only its own methods, or its own listener. But a site is
 * what its server is for. */
static const char *obstacle_to_calls(const struct core *core, struct pool *pool)
{
    return pool->health.service && pool->health.site[0] == '\0' ? NULL
                                                                : health_obstacle(core, pool);
}

static const char *cause_of_waiting(const struct core *core, struct pool *pool)
{
    return fitness_of_pool(core, pool) == FITNESS_BUSY ? "every worker is busy" : NULL;
}

const char *health_state(const struct core *core)
{
    if (core->stopping)
        return "stopping";
    return core->routed ? "serving" : "booting";
}

/* Packs a map of the pools for which there is a finding, and returns how many they are. */
static size_t pack_findings(struct core *core, const char *key,
                            const char *(*find)(const struct core *, struct pool *),
                            struct buf *out)
{
    struct buf findings = {0};
    struct pool *pool;
    size_t count = 0;

    TAILQ_FOREACH (pool, &core->pools, entry) {
        const char *finding = pool->routed ? find(core, pool) : NULL;

        if (finding != NULL) {
            pack_key_text(&findings, pool->spec.name, finding);
            count++;
        }
    }
    pack_text(out, key);
    pack_map(out, count);
    buf_append(out, findings.data, findings.size);
    out->failed |= findings.failed;
    buf_release(&findings);
    return count;
}

void health_pack(struct core *core, struct buf *out)
{
    const struct pool *pool;

    pack_map(out, 5);
    pack_key_text(out, "state", health_state(core));

    const size_t obstacles = pack_findings(core, "obstacles", obstacle_to_calls, out);
    pack_key_bool(out, "ready", core->routed && !core->stopping && obstacles == 0);
    (void)pack_findings(core, "busy", cause_of_waiting, out);
    (void)pack_findings(core, "troubles", health_trouble, out);
    TAILQ_FOREACH (pool, &core->pools, entry)
        nudge_idle_workers(core, pool);
}
