/* catalog.c: keep the tables of methods and pools. Runs in the bridge. */
#include "services/nats/catalog.h"

#include <stdlib.h>

#include "services/common/util.h"
#include "services/common/values.h"
#include "services/nats/settings.h"

#define SERVICE_POOL_PREFIX "mwpool."

struct catalog catalog;

const struct method *catalog_method(const char *name)
{
    const struct method *method;

    HASH_FIND_STR(catalog.methods, name, method);
    return method;
}

struct pool *catalog_pool(const char *name)
{
    struct pool *pool;

    HASH_FIND_STR(catalog.pools, name, pool);
    return pool;
}

static struct pool *find_or_add_pool(const char *name)
{
    struct pool *pool = catalog_pool(name);

    if (pool == NULL) {
        pool = zeroed(sizeof(*pool));
        pool->name = must(strdup(name));
        HASH_ADD_STR(catalog.pools, name, pool);
    }
    return pool;
}

static void forget_methods(void)
{
    struct method *method = catalog.methods, *next;

    HASH_CLEAR(hh, catalog.methods);
    for (; method != NULL; method = next) {
        next = method->hh.next;
        free(method->name);
        free(method);
    }
    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next)
        pool->heaviest = 0;
}

/* A method's own `slots` may be cut by its max_in_flight, which leaves the rest of its pool free;
 * so its weight goes by the roomiest method of its kind there. */
static int64_t slots_for(msgpack_object entry, msgpack_object_array entries)
{
    const msgpack_object pool = mw_member(entry, "pool"), deferred = mw_member(entry, "deferred");
    int64_t most = 1;

    for (uint32_t i = 0; i < entries.size; i++) {
        int64_t slots = integer_of(mw_member(entries.ptr[i], "slots"));

        if (slots > most && msgpack_object_equal(mw_member(entries.ptr[i], "pool"), pool) &&
            msgpack_object_equal(mw_member(entries.ptr[i], "deferred"), deferred))
            most = slots;
    }
    return most;
}

static void add_method(msgpack_object entry, msgpack_object_array entries)
{
    char *name = text_of(mw_member(entry, "name"));
    char *pool_name = text_of(mw_member(entry, "pool"));

    if (name != NULL && pool_name != NULL && !starts_with(pool_name, SERVICE_POOL_PREFIX) &&
        settings_denial(name) == NULL) {
        struct method *method = zeroed(sizeof(*method));

        method->name = must(strdup(name));
        method->pool = find_or_add_pool(pool_name);
        method->weight = POOL_FULL / slots_for(entry, entries);
        method->retries = integer_of(mw_member(entry, "retries"));
        method->idempotent = is_true(mw_member(entry, "idempotent"));
        if (method->weight > method->pool->heaviest)
            method->pool->heaviest = method->weight;
        HASH_ADD_STR(catalog.methods, name, method);
    }
    free(name);
    free(pool_name);
}

void catalog_update(msgpack_object methods)
{
    const msgpack_object_array entries = items_of(methods);

    forget_methods();
    for (uint32_t i = 0; i < entries.size; i++)
        add_method(entries.ptr[i], entries);
    catalog.is_known = true;
}

void catalog_encode_allowed(msgpack_sbuffer *out, msgpack_object methods)
{
    const msgpack_object_array entries = items_of(methods);
    msgpack_object *allowed = zeroed(entries.size * sizeof(*allowed));
    size_t count = 0;

    for (uint32_t i = 0; i < entries.size; i++) {
        char *name = text_of(mw_member(entries.ptr[i], "name"));

        if (name != NULL && settings_denial(name) == NULL)
            allowed[count++] = entries.ptr[i];
        free(name);
    }
    encode(out, mw_array(allowed, count));
    free(allowed);
}
