/* brief.c: decode the brief and keep it for good. Runs in the template; workers inherit it. */
#include "worker/brief.h"

#include <mwpool/service.h>

#include "base/alloc.h"
#include "base/log.h"

struct brief brief;

static char *bytes;
static msgpack_unpacked settings;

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

bool brief_adopt(struct span encoded)
{
    bytes = xmemdup(encoded.data, encoded.size);
    if (msgpack_unpack_next(&settings, bytes, encoded.size, NULL) != MSGPACK_UNPACK_SUCCESS ||
        mw_setting("pool").type != MSGPACK_OBJECT_STR) {
        mw_boot_error("the pool's settings cannot be decoded; is `config` nested too deeply?");
        return false;
    }

    msgpack_object_str pool = mw_setting("pool").via.str;
    brief = (struct brief){
        .pool = xmemdup(pool.ptr, pool.size),
        .generation = number("generation"),
        .service = flag("service"),
        .preload = flag("preload"),
        .strict_fork = flag("strict_fork"),
        .max_message = (size_t)number("max_message"),
        .max_memory = number("max_memory"),
        .timeout_ns = (int64_t)number("timeout_ns"),
        .close_timeout_ns = (int64_t)number("close_timeout_ns"),
    };
    log_set_style((struct log_style){(uint8_t)number("log_level"), flag("log_json")});
    return true;
}
