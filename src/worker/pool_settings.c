/* pool_settings.c: decode the settings and keep them. Runs in the template; workers inherit them,
 * and only a service's worker is ever given others. */
#include "worker/pool_settings.h"

#include <mwpool/service.h>

#include "base/alloc.h"
#include "base/log.h"

struct pool_settings pool_settings;

static char *bytes;
static msgpack_unpacked settings; /* points into them */
static void (*on_reload)(void);

msgpack_object mw_setting(const char *name)
{
    return mw_member(settings.data, name);
}

int mw_service_listener(void)
{
    return pool_settings.service ? pool_settings.fd : -1;
}

int mw_service_state_dir(void)
{
    return mw_service_listener();
}

static uint64_t number(const char *name)
{
    msgpack_object value = mw_setting(name);

    return value.type == MSGPACK_OBJECT_POSITIVE_INTEGER ? value.via.u64 : 0;
}

static bool flag(const char *name)
{
    msgpack_object value = mw_setting(name);

    return value.type == MSGPACK_OBJECT_BOOLEAN && value.via.boolean;
}

/* Leaves the earlier settings to the caller. */
static bool decode(struct span encoded)
{
    char *copy = xmemdup(encoded.data, encoded.size);
    msgpack_unpacked decoded = {0};

    if (msgpack_unpack_next(&decoded, copy, encoded.size, NULL) != MSGPACK_UNPACK_SUCCESS) {
        free(copy);
        return false;
    }
    bytes = copy;
    settings = decoded;
    pool_settings.max_message = (size_t)number("max_message");
    pool_settings.max_memory = number("max_memory");
    pool_settings.timeout_ns = (int64_t)number("timeout_ns");
    pool_settings.close_timeout_ns = (int64_t)number("close_timeout_ns");
    log_set_style((struct log_style){(uint8_t)number("log_level"), flag("log_json")});
    return true;
}

bool pool_settings_adopt(struct span encoded)
{
    if (!decode(encoded) || mw_setting("pool").type != MSGPACK_OBJECT_STR) {
        mw_boot_error("the pool's settings cannot be decoded; is `config` nested too deeply?");
        return false;
    }

    msgpack_object_str pool = mw_setting("pool").via.str;
    pool_settings.pool = xmemdup(pool.ptr, pool.size);
    pool_settings.generation = number("generation");
    pool_settings.service = flag("service");
    pool_settings.site = mw_setting("web").type == MSGPACK_OBJECT_STR;
    pool_settings.preload = flag("preload");
    pool_settings.strict_fork = flag("strict_fork");
    return true;
}

void mw_service_on_reload(void (*changed)(void))
{
    on_reload = changed;
}

bool pool_settings_replace(struct span encoded)
{
    char *old_bytes = bytes;
    msgpack_unpacked old_settings = settings;

    if (!decode(encoded))
        return false;
    if (on_reload != NULL)
        on_reload();
    msgpack_unpacked_destroy(&old_settings);
    free(old_bytes);
    return true;
}
