/* routes.c: lay the settings over the methods that each pool's code declares. Runs in the
 * supervisor. The declarations come from a worker, and are doubted. */
#include "supervisor/reload/routes.h"

#include <mwpool/service.h>
#include <stdlib.h>

#include "base/text.h"
#include "wire/read.h"
#include "wire/scan.h"

#define METHODS_MAX 10000U
#define SCHEMAS_MAX (8 * MIB) /* of all pools: pool.methods must fit in a message */
#define DECLARED_CONCURRENCY_MAX 1000000
#define DECLARED_LIMIT_MAX_NS (SECOND * 60 * 60 * 24 * 365)

struct routes_head routes_head(const struct routes *routes)
{
    return (struct routes_head){
        .pool_count = (uint32_t)(routes->pools.size / sizeof(struct pool_spec)),
        .method_count = (uint32_t)(routes->methods.size / sizeof(struct method_spec)),
    };
}

static struct method_spec *methods_of(const struct routes *routes)
{
    return (struct method_spec *)(void *)routes->methods.data;
}

static int64_t member_up_to(struct span map, const char *key, int64_t most)
{
    return (int64_t)MIN(member_uint(map, key), (uint64_t)most);
}

static bool read_method(struct span *rest, struct method_spec *spec, struct span *schema)
{
    struct span map;

    if (!read_value(rest, &map))
        return false;

    struct span name = member_text(map, "name");
    if (name.size == 0 || name.size > METHOD_NAME_MAX || !text_is_utf8(name) ||
        memchr(name.data, '\0', name.size) != NULL)
        return false;
    memset(spec, 0, sizeof(*spec));
    text_copy(spec->name, sizeof(spec->name), name);
    text_copy(spec->doc, sizeof(spec->doc), member_text(map, "doc"));
    spec->deferred = member_is_true(map, "deferred");
    spec->idempotent = member_is_true(map, "idempotent");
    spec->timeout_ns = member_up_to(map, "timeout_ns", DECLARED_LIMIT_MAX_NS);
    spec->stall_timeout_ns = member_up_to(map, "stall_timeout_ns", DECLARED_LIMIT_MAX_NS);
    spec->kill_on_cancel_ns = member_up_to(map, "kill_on_cancel_ns", DECLARED_LIMIT_MAX_NS);
    spec->max_in_flight = (uint32_t)member_up_to(map, "max_in_flight", UINT32_MAX);
    spec->streams = member_is_true(map, "streams");
    spec->site = member_is_true(map, "site");
    spec->concurrency = (uint32_t)member_up_to(map, "concurrency", DECLARED_CONCURRENCY_MAX);
    spec->batch = (uint32_t)member_up_to(map, "batch", BATCH_MAX);
    spec->batch_wait_ns = member_up_to(map, "batch_wait_ns", BATCH_WAIT_MAX_US * MICROSECOND);

    struct span member = member_value(map, "schema");
    if (!read_bin(&member, schema))
        *schema = (struct span){0};
    return true;
}

/* A method serves as well without one. */
static void keep_schema(struct routes *routes, struct method_spec *spec, struct span schema)
{
    if (schema.size == 0)
        return;
    if (schema.size > MW_SCHEMA_MAX || routes->schemas.size + schema.size > SCHEMAS_MAX ||
        scan_whole(schema, AROUND_SCHEMA) != SCAN_DONE) {
        log_warning("the schema of %s is too large or too deep, and is left out", spec->name);
        return;
    }
    spec->schema_offset = (uint32_t)routes->schemas.size;
    spec->schema_size = (uint32_t)schema.size;
    buf_append(&routes->schemas, schema.data, schema.size);
}

static void apply_settings(struct method_spec *spec, const struct config_pool *pool)
{
    const struct config_method *set = config_find_method(pool, spec->name);

    if (spec->timeout_ns == 0)
        spec->timeout_ns = pool->timeout_ns;
    spec->is_command = config_is_command(pool, spec->name);
    if (set == NULL)
        return;
    spec->timeout_is_set = set->has_timeout;
    spec->idempotent_is_set = set->has_idempotent;
    if (set->has_timeout)
        spec->timeout_ns = set->timeout_ns;
    if (set->has_stall_timeout)
        spec->stall_timeout_ns = set->stall_timeout_ns;
    if (set->has_kill_on_cancel)
        spec->kill_on_cancel_ns = set->kill_on_cancel_ns;
    if (set->has_max_in_flight)
        spec->max_in_flight = set->max_in_flight;
    if (set->has_batch)
        spec->batch = set->batch;
    if (set->has_batch_wait)
        spec->batch_wait_ns = set->batch_wait_ns;
    if (set->has_rate)
        spec->rate = set->rate;
    if (set->has_idempotent)
        spec->idempotent = set->idempotent;
}

static bool is_served(const struct config_pool *pool, const char *name)
{
    for (size_t i = 0; i < pool->serve.count; i++) {
        if (text_glob(pool->serve.items[i], name))
            return true;
    }
    return false;
}

static bool is_reserved(const char *name)
{
    return text_glob("pool.*", name) || text_glob("event.*", name) || text_glob("job.*", name) ||
           strcmp(name, STREAM_ACK) == 0;
}

/* NULL, or what is wrong with the method as its code and the settings make it. */
static const char *find_fault(const struct method_spec *spec, const struct config_pool *pool)
{
    if (is_reserved(spec->name) && !pool->service)
        return "names that start with pool., event. or job. are reserved, and so is " STREAM_ACK;
    if (spec->site && spec->batch > 0)
        return "it serves a site, so it cannot take a batch";
    if (spec->site && spec->idempotent)
        return "it serves a site, whose requests are never run again, so it cannot be idempotent";
    if (spec->batch > 0 && spec->streams)
        return "it streams its answer, so it cannot take a batch";
    if (spec->batch > 0 && spec->is_command)
        return "it is a command, so it cannot take a batch";
    if (spec->batch == 0 && spec->batch_wait_ns > 0)
        return "it has a batch_wait but no batch";
    return NULL;
}

static bool add_methods(struct routes *routes, const struct generation *generation, struct buf *why)
{
    const struct config_pool *pool = generation->config;
    struct span rest = buf_span(&generation->methods);
    uint32_t count = 0;

    if (!read_array(&rest, &count) || count > METHODS_MAX) {
        buf_printf(why, "pool %s: its list of methods is garbled, or longer than %u", pool->name,
                   METHODS_MAX);
        return false;
    }
    for (uint32_t i = 0; i < count; i++) {
        struct method_spec spec;
        struct span schema;

        if (!read_method(&rest, &spec, &schema)) {
            buf_printf(why, "pool %s: a method's name is not 1 to %d bytes of UTF-8", pool->name,
                       METHOD_NAME_MAX);
            return false;
        }
        if (!is_served(pool, spec.name))
            continue;
        apply_settings(&spec, pool);

        const char *fault = find_fault(&spec, pool);
        if (fault != NULL) {
            buf_printf(why, "pool %s: cannot serve \"%s\": %s", pool->name, spec.name, fault);
            return false;
        }
        spec.pool = routes_head(routes).pool_count;
        spec.listeners_own = pool->listener != NULL;
        keep_schema(routes, &spec, schema);
        buf_append(&routes->methods, &spec, sizeof(spec));
    }
    return true;
}

/* A setting for a method that does not exist would leave the real one without its limit. */
static bool check_setting(const struct routes *routes, size_t first, const struct config_pool *pool,
                          const struct config_method *set, struct buf *why)
{
    const struct method_spec *methods = methods_of(routes);
    size_t count = routes_head(routes).method_count;
    const char *nearest = NULL;
    size_t least = SIZE_MAX;

    for (size_t i = first; i < count; i++) {
        if (strcmp(methods[i].name, set->name) == 0)
            return true;
    }
    for (size_t i = first; i < count; i++) {
        size_t distance = text_distance(span_of(set->name), span_of(methods[i].name));

        if (distance < least) {
            least = distance;
            nearest = methods[i].name;
        }
    }
    buf_printf(why, "%s: pool %s serves no method \"%s\"", set->where, pool->name, set->name);
    if (nearest != NULL)
        buf_printf(why, "; did you mean \"%s\"?", nearest);
    return false;
}

static uint32_t concurrency_of(const struct routes *routes, size_t first,
                               const struct config_pool *pool)
{
    for (size_t i = first; i < routes_head(routes).method_count; i++) {
        if (methods_of(routes)[i].concurrency > 0)
            return methods_of(routes)[i].concurrency;
    }
    return pool->concurrency;
}

bool routes_add(struct routes *routes, const struct generation *generation, struct buf *why)
{
    const struct config_pool *pool = generation->config;
    size_t first = routes_head(routes).method_count;
    struct pool_spec spec;

    if (!add_methods(routes, generation, why))
        return false;
    if (routes_head(routes).method_count == first && !pool->service)
        log_warning("pool %s serves no method", pool->name);
    for (size_t i = 0; i < pool->method_count; i++) {
        if (!check_setting(routes, first, pool, &pool->methods[i], why))
            return false;
    }
    memset(&spec, 0, sizeof(spec));
    text_copy(spec.name, sizeof(spec.name), span_of(pool->name));
    spec.generation = generation->number;
    spec.deployed = generation->deployed;
    spec.concurrency = concurrency_of(routes, first, pool);
    spec.queue_limit = pool->queue_limit;
    spec.retries = pool->retries;
    spec.quarantine_after = pool->quarantine_after;
    spec.queue_bytes = pool->queue_bytes;
    spec.queue_timeout_ns = pool->queue_timeout_ns;
    spec.timeout_ns = pool->timeout_ns;
    spec.close_timeout_ns = pool->close_timeout_ns;
    spec.quarantine_for_ns = pool->quarantine_for_ns;
    buf_append(&routes->pools, &spec, sizeof(spec));
    return true;
}

static int compare_methods(const void *left, const void *right)
{
    const struct method_spec *a = left;
    const struct method_spec *b = right;
    int order = strcmp(a->name, b->name);

    if (order == 0)
        order = (int)a->listeners_own - (int)b->listeners_own;
    return order != 0 ? order : (int)a->pool - (int)b->pool;
}

bool routes_finish(struct routes *routes, struct buf *why)
{
    const struct pool_spec *pools = (const struct pool_spec *)(void *)routes->pools.data;
    struct method_spec *methods = methods_of(routes);
    size_t count = routes_head(routes).method_count;

    if (routes->pools.failed || routes->methods.failed || routes->schemas.failed) {
        buf_printf(why, "there is no memory for the table of methods");
        return false;
    }
    if (count > 1)
        qsort(methods, count, sizeof(*methods), compare_methods);
    for (size_t i = 1; i < count; i++) {
        if (strcmp(methods[i - 1].name, methods[i].name) == 0 && !methods[i].listeners_own) {
            buf_printf(why,
                       "the method \"%s\" is in both pool %s and pool %s; say with `serve` which "
                       "one takes it",
                       methods[i].name, pools[methods[i - 1].pool].name,
                       pools[methods[i].pool].name);
            return false;
        }
    }
    return true;
}

static int compare_name(const void *name, const void *method)
{
    return strcmp(name, ((const struct method_spec *)method)->name);
}

bool routes_have_method(const struct routes *routes, const char *name)
{
    if (routes->methods.size == 0)
        return false;

    const struct method_spec *method =
        bsearch(name, methods_of(routes), routes_head(routes).method_count,
                sizeof(struct method_spec), compare_name);
    return method != NULL && !method->site;
}

void routes_release(struct routes *routes)
{
    buf_release(&routes->pools);
    buf_release(&routes->methods);
    buf_release(&routes->schemas);
}
