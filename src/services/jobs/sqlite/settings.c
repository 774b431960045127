/* settings.c: read what the supervisor has put in the `config` of the store's pool. */
#include "services/jobs/sqlite/settings.h"

#include "base/alloc.h"

struct store_settings store_settings;

void store_settings_update(void)
{
    const msgpack_object config = mw_setting("config");

    store_settings.keep_ms = mw_member(config, "keep_ms").via.i64;
    store_settings.max_size = mw_member(config, "max_size").via.i64;
    store_settings.events = mw_member(config, "events").via.array;
}

bool store_settings_load(void)
{
    const msgpack_object folder = mw_member(mw_setting("config"), "state_dir");
    const msgpack_object_bin path = folder.via.bin;

    if (folder.type != MSGPACK_OBJECT_BIN) {
        mw_boot_error("the module `store` is the server's own; it cannot be named in a pool");
        return false;
    }
    store_settings.path = xasprintf("%.*s/jobs.db", (int)path.size, path.ptr);
    store_settings_update();
    return true;
}
