/* brief.c: decode the brief and keep it. Runs in the template; workers inherit it, and only a
 * service's is ever given another. */
#include "worker/brief.h"

#include <mwpool/service.h>

#include "base/alloc.h"
#include "base/log.h"

struct brief brief;

static char *bytes;
static msgpack_unpacked settings; /* points into them */
static void (*on_reload)(void);

msgpack_object mw_setting(const char *name)
{
    return mw_member(settings.data, name);
}

int mw_service_listener(void)
{
    return brief.service ? brief.fd : -1;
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
    brief.max_message = (size_t)number("max_message");
    brief.max_memory = number("max_memory");
    brief.timeout_ns = (int64_t)number("timeout_ns");
    brief.close_timeout_ns = (int64_t)number("close_timeout_ns");
    log_set_style((struct log_style){(uint8_t)number("log_level"), flag("log_json")});
    return true;
}

bool brief_adopt(struct span encoded)
{
    if (!decode(encoded) || mw_setting("pool").type != MSGPACK_OBJECT_STR) {
        mw_boot_error("the pool's settings cannot be decoded; is `config` nested too deeply?");
        return false;
    }

    msgpack_object_str pool = mw_setting("pool").via.str;
    brief.pool = xmemdup(pool.ptr, pool.size);
    brief.generation = number("generation");
    brief.service = flag("service");
    brief.preload = flag("preload");
    brief.strict_fork = flag("strict_fork");
    return true;
}

void mw_service_on_reload(void (*changed)(void))
{
    on_reload = changed;
}

bool brief_replace(struct span encoded)
{
    char *old_bytes = bytes;
    msgpack_unpacked old_settings = settings;

    if (!decode(encoded))
        return false;
    if (on_reload != NULL) { /* or else it may still point into them */
        on_reload();
        msgpack_unpacked_destroy(&old_settings);
        free(old_bytes);
    }
    return true;
}
