/* catalog.c: keep a copy of pool.methods, and count the slots that jobs are using. */
#include "catalog.h"

#include <stdio.h>
#include <sys/param.h>

#include "clock.h"
#include "services/common/util.h"

#define SERVICE_PREFIX "mwpool."
#define ASK_TIMEOUT_MS 5000

enum {
    /* Of a method that is idempotent and quick, so many more jobs than slots are sent, or its
     * workers would stand idle through every sync. */
    AHEAD = 128,
    IN_FLIGHT_MAX = 8192, /* well within what a worker may have unanswered */
    LANE_NAME_SIZE = 80,
};

/* One pool's slots for blocking methods, or those for deferred ones. */
struct lane {
    char name[LANE_NAME_SIZE];
    int64_t slots;
    int64_t in_flight;
    UT_hash_handle hh;
};

static struct method *methods;
static struct lane *lanes;
static struct lane no_pool = {.slots = AHEAD};
static int64_t expires_us;
static int64_t in_flight;

struct method *catalog_find(const char *name)
{
    struct method *method;

    HASH_FIND_STR(methods, name, method);
    return method;
}

static void withdraw(struct method *method)
{
    method->served = method->idempotent = false;
    method->slots = no_pool.slots;
    method->lane = &no_pool;
}

struct method *catalog_get(const char *name)
{
    struct method *method = catalog_find(name);
    size_t size = strlen(name) + 1;

    if (method == NULL) {
        method = zeroed(sizeof(*method) + size);
        memcpy(method->name, name, size);
        withdraw(method);
        HASH_ADD_STR(methods, name, method);
    }
    return method;
}

static struct lane *lane_of(msgpack_object_str pool, bool deferred)
{
    char name[LANE_NAME_SIZE];
    struct lane *lane;

    (void)snprintf(name, sizeof(name), "%d %.*s", deferred, (int)pool.size, pool.ptr);
    HASH_FIND_STR(lanes, name, lane);
    if (lane == NULL) {
        lane = zeroed(sizeof(*lane));
        memcpy(lane->name, name, strlen(name));
        HASH_ADD_STR(lanes, name, lane);
    }
    return lane;
}

static void learn(msgpack_object entry)
{
    msgpack_object_str name = mw_member(entry, "name").via.str;
    msgpack_object pool = mw_member(entry, "pool");
    char *text = copy_bytes(name.ptr, name.size);
    struct method *method = catalog_get(text);

    free(text);
    method->is_servers = pool.type != MSGPACK_OBJECT_STR ||
                         (pool.via.str.size >= strlen(SERVICE_PREFIX) &&
                          memcmp(pool.via.str.ptr, SERVICE_PREFIX, strlen(SERVICE_PREFIX)) == 0);
    if (method->is_servers)
        return;
    method->served = true;
    method->idempotent = mw_member(entry, "idempotent").via.boolean;
    method->retries = mw_member(entry, "retries").via.i64;
    method->slots = mw_member(entry, "slots").via.i64;
    method->lane = lane_of(pool.via.str, mw_member(entry, "deferred").via.boolean);
    method->lane->slots = MAX(method->lane->slots, method->slots);
}

bool catalog_refresh(void)
{
    const struct mw_call_options options = {.size = sizeof(options), .timeout_ms = ASK_TIMEOUT_MS};

    if (steady_us() < expires_us)
        return true;

    struct mw_answer *answer = mw_call(NULL, "pool.methods", mw_nil(), &options);
    const msgpack_object *list = mw_answer_result(answer);
    if (list != NULL) {
        for (struct lane *lane = lanes; lane != NULL; lane = lane->hh.next)
            lane->slots = 0;
        for (struct method *method = methods; method != NULL; method = method->hh.next)
            withdraw(method);
        for (uint32_t i = 0; i < list->via.array.size; i++)
            learn(list->via.array.ptr[i]);
        expires_us = steady_us() + (int64_t)CATALOG_LIFE_MS * 1000;
    }
    mw_answer_free(answer);
    return steady_us() < expires_us;
}

void catalog_expire(void)
{
    expires_us = 0;
}

bool catalog_is_at_own_limit(const struct method *method)
{
    return method->slots < method->lane->slots && method->in_flight >= method->slots;
}

bool catalog_has_room(const struct method *method)
{
    int64_t ahead = method->idempotent && method->quick ? AHEAD : 0;

    return in_flight < IN_FLIGHT_MAX && method->in_flight < method->slots + ahead &&
           method->lane->in_flight < method->lane->slots + ahead;
}

struct lane *catalog_take_slot(struct method *method)
{
    in_flight++;
    method->in_flight++;
    method->lane->in_flight++;
    return method->lane;
}

void catalog_return_slot(struct method *method, struct lane *lane)
{
    in_flight--;
    method->in_flight--;
    lane->in_flight--;
}
