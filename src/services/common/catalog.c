/* catalog.c: keep the tables of methods and pools. Runs in the store and in the bridge. */
#include "services/common/catalog.h"

#include "base/alloc.h"
#include "wire/read.h"

#define SERVICE_POOL_PREFIX "mwpool."

struct catalog catalog;

static struct method *servers_own; /* a table, of names alone */
static struct buf last_result;

static struct method *find(struct method *table, const char *name)
{
    struct method *method;

    HASH_FIND_STR(table, name, method);
    return method;
}

const struct method *catalog_method(const char *name)
{
    return find(catalog.methods, name);
}

bool catalog_is_servers_own(const char *name)
{
    return find(servers_own, name) != NULL;
}

/* NULL if the name is empty, as a built-in method's is, or a service's. */
static struct pool *users_pool(struct span name)
{
    const size_t prefix_size = strlen(SERVICE_POOL_PREFIX);
    struct pool *pool;

    if (name.size == 0 ||
        (name.size >= prefix_size && memcmp(name.data, SERVICE_POOL_PREFIX, prefix_size) == 0))
        return NULL;
    HASH_FIND(hh, catalog.pools, name.data, name.size, pool);
    if (pool == NULL) {
        pool = xcalloc(1, sizeof(*pool));
        pool->name = xmemdup(name.data, name.size);
        HASH_ADD_STR(catalog.pools, name, pool);
    }
    return pool;
}

static void forget(struct method **table)
{
    struct method *method = *table, *next;

    HASH_CLEAR(hh, *table);
    for (; method != NULL; method = next) {
        next = method->hh.next;
        free(method->name);
        free(method);
    }
}

static void add_method(struct span entry)
{
    const struct span name = member_text(entry, "name");
    const uint64_t slots = member_uint(entry, "slots"), retries = member_uint(entry, "retries");
    struct method *method = xcalloc(1, sizeof(*method));

    method->name = xmemdup(name.data, name.size);
    method->pool = users_pool(member_text(entry, "pool"));
    method->slots = (int64_t)CLAMP(slots, 1, UINT32_MAX);
    method->batch = (int64_t)CLAMP(member_uint(entry, "batch"), 1, UINT32_MAX);
    method->retries = (int64_t)MIN(retries, UINT32_MAX);
    method->idempotent = member_is_true(entry, "idempotent");
    method->deferred = member_is_true(entry, "deferred");

    if (method->pool != NULL)
        method->pool->slots[method->deferred] =
            (int64_t)CLAMP(member_uint(entry, "pool_slots"), 1, UINT32_MAX);

    struct method **table = method->pool != NULL ? &catalog.methods : &servers_own;
    HASH_ADD_STR(*table, name, method);
}

static void weigh(void)
{
    for (struct method *method = catalog.methods; method != NULL; method = method->hh.next) {
        method->weight = MAX(POOL_FULL / method->pool->slots[method->deferred] / method->batch, 1);
        method->pool->heaviest = MAX(method->pool->heaviest, method->weight);
    }
}

void catalog_update(struct span result)
{
    struct span entry;

    if (span_equal(result, buf_span(&last_result)))
        return;
    buf_clear(&last_result);
    buf_append(&last_result, result.data, result.size);
    forget(&catalog.methods);
    forget(&servers_own);
    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next)
        pool->slots[false] = pool->slots[true] = pool->heaviest = 0;
    for (struct span rest = items_of(result); read_value(&rest, &entry);)
        add_method(entry);
    weigh();
    catalog.version++;
}
