/* methods.c: the table of methods. A method's key is its name. What a listener's own service
 * declares is for that listener's callers alone, so there a NUL and the pool's name follow. */
#include "base/alloc.h"
#include "router/core/state/state.h"

struct key {
    char bytes[METHOD_NAME_MAX + 1 + POOL_NAME_SIZE];
    size_t size;
};

static void make_key(struct key *key, struct span name, const char *owner)
{
    memcpy(key->bytes, name.data, name.size);
    key->size = name.size;
    if (owner == NULL)
        return;
    key->bytes[key->size++] = '\0';
    memcpy(key->bytes + key->size, owner, strlen(owner));
    key->size += strlen(owner);
}

struct method *methods_add(struct core *core, const struct method_spec *spec, const char *pool)
{
    struct method *method;
    struct key key;

    make_key(&key, span_of(spec->name), spec->listeners_own ? pool : NULL);
    HASH_FIND(hh, core->methods, key.bytes, key.size, method);
    if (method == NULL) {
        method = xcalloc(1, sizeof(*method) + key.size);
        memcpy(method->key, key.bytes, key.size);
        gate_init(&method->gate);
        HASH_ADD_KEYPTR(hh, core->methods, method->key, key.size, method);
    }
    return method;
}

static struct method *find_own(struct core *core, struct span name, const char *service)
{
    struct method *method;
    struct key key;

    make_key(&key, name, service);
    HASH_FIND(hh, core->methods, key.bytes, key.size, method);
    return method != NULL && method->pool != NULL ? method : NULL;
}

struct method *methods_find(const struct connection *connection, struct span name)
{
    struct core *core = connection->core;
    const char *service = connection->access->own_service;
    struct method *method = service != NULL ? find_own(core, name, service) : NULL;

    if (method != NULL)
        return method;
    /* Calls come in runs of one method, and a comparison is cheaper than a hash. */
    method = core->last_method;
    if (method == NULL || !span_equal((struct span){method->key, method->hh.keylen}, name)) {
        HASH_FIND(hh, core->methods, name.data, name.size, method);
        core->last_method = method;
    }
    return method != NULL && method->pool != NULL ? method : NULL;
}

enum audience methods_audience(const struct connection *connection, const struct method *method)
{
    const char *site = connection->access->site;

    /* A site's method believes what it is told of addresses and files. */
    if (method != NULL && (site != NULL || method->spec.site))
        return site != NULL && method->spec.site && strcmp(site, method->pool->spec.name) == 0
                   ? AUDIENCE_LISTED
                   : AUDIENCE_NOBODY;

    const bool is_others = connection->access->own_service != NULL && method != NULL &&
                           method->pool->health.service && !method->spec.listeners_own;

    return is_others ? AUDIENCE_NOBODY : AUDIENCE_LISTED;
}
