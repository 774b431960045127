/* settings.c: read what the supervisor has put in the `config` of the store's pool. */
#include "settings.h"

#include "services/common/util.h"

struct settings settings;

bool settings_read(void)
{
    msgpack_object config = mw_setting("config");
    msgpack_object folder = mw_member(config, "state_dir");

    if (folder.type != MSGPACK_OBJECT_BIN) {
        mw_boot_error("the module `store` is the server's own; it cannot be named in a pool");
        return false;
    }
    settings = (struct settings){
        .path = formatted("%.*s/jobs.db", (int)folder.via.bin.size, folder.via.bin.ptr),
        .lock_path = formatted("%.*s/jobs.lock", (int)folder.via.bin.size, folder.via.bin.ptr),
        .keep_ms = mw_member(config, "keep_ms").via.i64,
        .max_size = mw_member(config, "max_size").via.i64,
        .events = mw_member(config, "events").via.array,
    };
    return true;
}
