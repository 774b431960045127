/* status.c: the result of pool.status. */
#include <stdio.h>
#include <unistd.h>

#include "router/builtin/builtin.h"
#include "wire/pack.h"
#include "wire/web.h"

static const struct status_page *page_of(const struct worker *worker)
{
    static const struct status_page blank;

    return worker != NULL && worker->channel != NULL ? channel_page(worker->channel) : &blank;
}

static size_t active_count(const struct worker *worker)
{
    return worker->attempt_count - worker->lingering_count;
}

static const char *state_name(const struct worker *worker)
{
    static const char *const names[] = {
        [WORKER_BOOTING] = "booting",
        [WORKER_SERVING] = "idle",
        [WORKER_DRAINING] = "draining",
        [WORKER_DYING] = "dying",
    };

    if (worker->state == WORKER_SERVING && (active_count(worker) > 0 || worker->stalled))
        return "busy";
    return names[worker->state];
}

/* The attempt that holds the loop, or else the oldest that does not linger. */
static const struct request *foremost_attempt(struct worker *worker)
{
    const struct request *request;
    const struct request *oldest = NULL;
    const struct request *blocking = NULL;

    offer_harvest(worker);
    FOR_EACH_ACTIVE (request, worker) {
        oldest = request;
        blocking = request->attempt.deferred ? blocking : request;
    }
    if (blocking != NULL)
        return blocking;
    request = offer_find_started(worker, page_of(worker)->holder);
    if (request != NULL && request->attempt.site)
        return request;
    return oldest != NULL ? oldest : TAILQ_FIRST(&worker->offers);
}

static void pack_http(const struct request *request, struct buf *out)
{
    const struct span name = request != NULL && request->attempt.site
                                 ? member_text(request->meta, WEB_META_KEY)
                                 : NO_SPAN;

    pack_text(out, "http");
    if (name.size > 0)
        pack_str(out, name);
    else
        pack_nil(out);
}

static void pack_worker(const struct core *core, struct worker *worker, struct buf *out)
{
    const struct status_page *page = page_of(worker);
    const struct request *request = foremost_attempt(worker);
    bool runs = request != NULL && request_is_running(request);

    pack_map(out, 14);
    pack_key_uint(out, "pid", (uint64_t)worker->spec.pid);
    pack_key_uint(out, "index", worker->spec.index);
    pack_key_uint(out, "generation", worker->spec.generation);
    pack_key_text(out, "state", state_name(worker));
    pack_key_text(out, "method", runs ? request->method->spec.name : NULL);
    pack_key_text(out, "label", runs ? gate_label_name(request) : NULL);
    pack_http(runs ? request : NULL, out);
    pack_key_uint(out, "served", page->served);
    pack_key_uint(out, "in_flight", active_count(worker));
    pack_key_uint(out, "lingering", worker->lingering_count);
    pack_key_uint(out, "events_dropped", page->events_dropped);
    pack_key_double(out, "age", clock_seconds(core->now_ns - worker->born_ns));
    pack_key_double(out, "busy_for",
                    runs ? clock_seconds(core->now_ns - request->attempt.started_ns) : 0);
    pack_text(out, "memory");
    pack_map(out, 3);
    pack_key_uint(out, "private", page->private_bytes);
    pack_key_uint(out, "allocated", page->allocated_bytes);
    pack_key_uint(out, "resident", page->resident_bytes);
}

static void pack_counts(const struct stats *stats, struct buf *out)
{
    uint64_t answered = stats->by_code[MW_OK];
    size_t kinds = 0;

    for (int code = MW_OK + 1; code < CODE_COUNT; code++) {
        answered += stats->by_code[code];
        kinds += stats->by_code[code] > 0;
    }
    pack_key_uint(out, "answered", answered);
    pack_text(out, "errors");
    pack_map(out, kinds);
    for (int code = MW_OK + 1; code < CODE_COUNT; code++)
        if (stats->by_code[code] > 0)
            pack_key_uint(out, mw_code_name((enum mw_code)code), stats->by_code[code]);
}

static void pack_latency(const struct stats *stats, int64_t now_ns, struct buf *out)
{
    static const struct {
        const char *name;
        double fraction;
    } points[] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1}};

    pack_text(out, "latency");
    pack_map(out, COUNT_OF(points));
    for (size_t i = 0; i < COUNT_OF(points); i++)
        pack_key_double(out, points[i].name,
                        clock_seconds(stats_latency_ns(stats, points[i].fraction, now_ns)));
}

static void pack_histogram(const char *name, const struct histogram *histogram, struct buf *out)
{
    uint64_t count = 0;

    pack_text(out, name);
    pack_map(out, 3);
    pack_text(out, "buckets");
    pack_array(out, HISTOGRAM_BOUNDS);
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        count += histogram->buckets[i];
        pack_array(out, 2);
        pack_double(out, clock_seconds(histogram_bounds_ns[i]));
        pack_uint(out, count);
    }
    pack_key_uint(out, "count", count + histogram->buckets[HISTOGRAM_BOUNDS]);
    pack_key_double(out, "sum", histogram->sum_ns / (double)SECOND);
}

static void pack_batches(const struct method *method, struct buf *out)
{
    const struct stats *stats = &method->stats;
    size_t bounds = 1;
    uint64_t count = 0;

    while ((size_t)1 << (bounds - 1) < method->spec.batch)
        bounds++;
    pack_text(out, "batches");
    pack_map(out, 3);
    pack_text(out, "buckets");
    pack_array(out, bounds);
    for (size_t i = 0; i < BATCH_BUCKETS; i++) {
        count += stats->batches[i];
        if (i >= bounds)
            continue;
        pack_array(out, 2);
        pack_uint(out, UINT64_C(1) << i);
        pack_uint(out, count);
    }
    pack_key_uint(out, "count", count);
    pack_key_uint(out, "sum", stats->batch_members);
}

static void pack_method(const struct core *core, const struct method *method, bool histograms,
                        struct buf *out)
{
    const bool has_batches = histograms && method->spec.batch > 0;

    pack_map(out, (histograms ? 10U : 8U) + has_batches);
    if (has_batches)
        pack_batches(method, out);
    if (histograms) {
        pack_histogram("took", &method->stats.took, out);
        pack_histogram("waited", &method->stats.waited, out);
    }
    pack_key_text(out, "name", method->spec.name);
    pack_key_uint(out, "in_flight", method->gate.in_flight - method->gate.reserved);
    pack_key_uint(out, "queued", method->queued);
    pack_key_double(out, "rate", stats_rate(&method->stats, core->now_ns));
    pack_counts(&method->stats, out);
    pack_latency(&method->stats, core->now_ns, out);
    pack_text(out, "labels");
    pack_array(out, HASH_COUNT(method->labels));
    for (const struct label *label = method->labels; label != NULL; label = label->hh.next) {
        pack_map(out, 3);
        pack_key_text(out, "name", label->name);
        pack_key_uint(out, "in_flight", label->gate.in_flight);
        pack_key_uint(out, "queued", label->users - label->gate.in_flight);
    }
}

static void pack_methods(const struct core *core, const struct pool *pool, bool histograms,
                         struct buf *out)
{
    const struct method *method;
    size_t count = 0;

    for (method = core->methods; method != NULL; method = method->hh.next)
        count += method->pool == pool;
    pack_text(out, "methods");
    pack_array(out, count);
    for (method = core->methods; method != NULL; method = method->hh.next)
        if (method->pool == pool)
            pack_method(core, method, histograms, out);
}

/* Returns whether any of them serves. */
static bool pack_workers(const struct core *core, struct pool *pool, struct buf *out)
{
    struct worker *worker;
    size_t count = 0;
    bool ready = false;

    TAILQ_FOREACH (worker, &pool->workers, pool_entry)
        count++;
    pack_text(out, "workers");
    pack_array(out, count);
    TAILQ_FOREACH (worker, &pool->workers, pool_entry) {
        pack_worker(core, worker, out);
        ready |= worker_serves(worker);
    }
    return ready;
}

static void pack_spares(const struct pool *pool, struct buf *out)
{
    pack_text(out, "spares");
    pack_array(out, pool->health.spare_count);
    for (uint32_t i = 0; i < pool->health.spare_count; i++) {
        pack_map(out, 2);
        pack_key_uint(out, "pid", (uint64_t)pool->health.spares[i]);
        pack_key_uint(out, "generation", pool->spec.generation);
    }
}

/* 200 is always there, so that a rate can be taken from the start. */
static void pack_replies(const struct gateway_figures *figures, struct buf *out)
{
    uint64_t replies[COUNT_OF(figures->replies)];
    size_t count = 0;

    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        replies[i] = figures->replies[i];
        count += replies[i] > 0 || i == 200;
    }
    pack_text(out, "replies");
    pack_map(out, count);
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        char status[sizeof("999")];

        if (replies[i] > 0 || i == 200) {
            (void)snprintf(status, sizeof(status), "%zu", i);
            pack_key_uint(out, status, replies[i]);
        }
    }
}

static void pack_site(const struct pool *pool, struct buf *out)
{
    const struct worker *gateway;

    pack_text(out, "site");
    if (pool->health.site[0] == '\0' || !pool->routed) {
        pack_nil(out);
        return;
    }
    TAILQ_FOREACH (gateway, &pool->workers, pool_entry) {
        if (gateway->state == WORKER_SERVING || gateway->state == WORKER_DRAINING)
            break;
    }

    const struct gateway_figures *figures = &page_of(gateway)->gateway;
    pack_map(out, 5);
    pack_key_text(out, "pool", pool->health.site);
    pack_key_text(out, "listener", pool->health.site_listener);
    pack_key_uint(out, "connections", figures->connections);
    pack_key_uint(out, "websockets", figures->websockets);
    pack_replies(figures, out);
}

static void pack_pool(const struct core *core, struct pool *pool, bool histograms, struct buf *out)
{
    pack_map(out, 15);
    pack_key_text(out, "name", pool->spec.name);
    pack_key_bool(out, "service", pool->health.service);
    pack_key_uint(out, "generation", pool->spec.generation);
    bool ready = pack_workers(core, pool, out);
    pack_spares(pool, out);
    pack_site(pool, out);
    pack_key_bool(out, "ready", ready);
    pack_key_text(out, "obstacle", health_obstacle(core, pool));
    pack_key_text(out, "trouble", health_trouble(core, pool));
    pack_key_text(out, "fault", pool->health.fault[0] != '\0' ? pool->health.fault : NULL);
    pack_key_uint(out, "queued", pool->waiting);
    pack_key_uint(out, "queued_bytes", pool->waiting_bytes);
    pack_key_uint(out, "min_workers", pool->health.min_workers);
    pack_key_uint(out, "max_workers", pool->health.max_workers);
    pack_methods(core, pool, histograms, out);
}

/* A pool that a failed reload would have added is not shown once its workers have gone. */
static bool is_shown(const struct core *core, const struct pool *pool)
{
    return pool->routed || !core->routed || !TAILQ_EMPTY(&pool->workers);
}

static void pack_pools(struct core *core, bool histograms, struct buf *out)
{
    struct pool *pool;
    size_t count = 0;

    TAILQ_FOREACH (pool, &core->pools, entry)
        count += is_shown(core, pool);
    pack_text(out, "pools");
    pack_array(out, count);
    TAILQ_FOREACH (pool, &core->pools, entry)
        if (is_shown(core, pool))
            pack_pool(core, pool, histograms, out);
}

static void pack_incidents(const struct incident_counts *counts, struct buf *out)
{
    pack_text(out, "incidents");
    pack_map(out, 5);
    pack_key_uint(out, "wedged", counts->wedged);
    pack_key_uint(out, "timeout", counts->timeout);
    pack_key_uint(out, "crashed", counts->crashed);
    pack_key_uint(out, "boot_failed", counts->boot_failed);
    pack_key_uint(out, "close_hung", counts->close_hung);
}

static void pack_awaited(struct core *core, struct buf *out)
{
    pack_text(out, "awaited");
    if (!core->stopping || core->quiet) {
        pack_nil(out);
        return;
    }

    const struct awaited awaited = stop_awaited(core);
    pack_map(out, 4);
    pack_key_uint(out, "calls", awaited.calls);
    pack_key_uint(out, "jobs", awaited.jobs);
    pack_key_text(out, "method", awaited.method);
    pack_key_double(out, "at_most", clock_seconds(MAX(awaited.due_ns - core->now_ns, 0)));
}

void status_pack(struct core *core, bool histograms, struct buf *out)
{
    pack_map(out, 12);
    pack_key_uint(out, "pid", (uint64_t)core->settings.supervisor_pid);
    pack_key_uint(out, "router_pid", (uint64_t)getpid());
    pack_key_double(out, "uptime", clock_seconds(core->now_ns - core->settings.started_ns));
    pack_key_text(out, "state", health_state(core));
    pack_awaited(core, out);
    pack_key_uint(out, "connections", core->stream_count);
    pack_key_uint(out, "discarded", core->discarded);
    pack_text(out, "requests");
    pack_map(out, 2);
    pack_key_uint(out, "accepted", core->accepted);
    pack_key_uint(out, "answered", core->answered);
    pack_text(out, "events");
    pack_map(out, 2);
    pack_key_uint(out, "fired", core->events_fired);
    pack_key_uint(out, "missed", core->events_missed);
    pack_incidents(&core->settings.incidents, out);
    pack_text(out, "unserved_jobs");
    if (core->unserved_jobs.size > 0)
        buf_append(out, core->unserved_jobs.data, core->unserved_jobs.size);
    else
        pack_array(out, 0);
    pack_pools(core, histograms, out);
}
