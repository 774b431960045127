/* settings.c: take over the settings that the supervisor has read and checked. Runs in the
 * gateway's template; they last as long as the process. */
#include "services/gateway/settings.h"

#include <stdlib.h>

struct settings settings;

static bool copy_text(msgpack_object text, char **copy)
{
    if (text.type != MSGPACK_OBJECT_STR)
        return text.type == MSGPACK_OBJECT_NIL;
    *copy = strndup(text.via.str.ptr, text.via.str.size);
    return *copy != NULL;
}

static bool copy_list(msgpack_object list, char ***copy)
{
    if (list.type != MSGPACK_OBJECT_ARRAY)
        return false;
    *copy = calloc((size_t)list.via.array.size + 1, sizeof(char *));

    bool ok = *copy != NULL;
    for (size_t i = 0; ok && i < list.via.array.size; i++)
        ok = copy_text(list.via.array.ptr[i], &(*copy)[i]);
    return ok;
}

bool settings_load(void)
{
    msgpack_object config = mw_setting("config");

    if (config.type != MSGPACK_OBJECT_MAP) {
        mw_boot_error("the gateway is started by an http:// listener, not named as a module");
        return false;
    }
    if (!copy_list(mw_member(config, "allow"), &settings.allow) ||
        !copy_list(mw_member(config, "tokens"), &settings.tokens) ||
        !copy_text(mw_member(config, "tls_certificate"), &settings.tls_certificate) ||
        !copy_text(mw_member(config, "tls_key"), &settings.tls_key)) {
        mw_boot_error("the gateway cannot read its settings");
        return false;
    }
    settings.loopback = mw_member(config, "loopback").via.boolean;
    settings.max_body = mw_member(config, "max_body").via.u64;
    settings.send_timeout_seconds = (double)mw_member(config, "send_timeout_ns").via.u64 / 1e9;
    return true;
}
