/* settings.c: read what src/config/bridge.c has checked and encoded. Runs in the bridge. */
#include "services/nats/settings.h"

#include <mwpool/worker.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "services/nats/credentials.h"
#include "wire/pack.h"

enum {
    LIBRARY_CLOSE_MS = 5000,
};

struct settings settings;

void settings_update(void)
{
    const msgpack_object config = mw_setting("config");
    msgpack_packer packer = pack_into(&settings.encoded);

    buf_clear(&settings.encoded);
    if (msgpack_pack_object(&packer, config) != 0 || settings.encoded.failed)
        abort();
    settings.job_lease_s = clock_seconds(mw_member(config, "job_lease_ns").via.i64);
    settings.job_keep_s = clock_seconds(mw_member(config, "job_keep_ns").via.i64);
    settings.job_replicas = mw_member(config, "job_replicas").via.i64;
}

static bool check_credentials(void)
{
    struct credentials credentials = {0};

    credentials_read(&credentials, buf_span(&settings.encoded));

    char *failure =
        credentials.failure != NULL ? xstrdup(credentials.failure) : dial_check(&credentials.dial);
    credentials_release(&credentials);
    /* The library's threads would not survive the fork. */
    if (nats_CloseAndWait(LIBRARY_CLOSE_MS) != NATS_OK && failure == NULL)
        failure = xstrdup("libnats does not close");
    if (failure == NULL)
        return true;
    mw_boot_error("%s", failure);
    free(failure);
    return false;
}

bool settings_load(void)
{
    const msgpack_object prefix = mw_member(mw_setting("config"), "prefix");

    if (prefix.type != MSGPACK_OBJECT_STR) {
        mw_boot_error("the nats module is started by a nats:// listener, and is not for `modules`");
        return false;
    }
    settings.prefix = xmemdup(prefix.via.str.ptr, prefix.via.str.size);
    settings_update();
    return check_credentials();
}
