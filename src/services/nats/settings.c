/* settings.c: read what src/config/bridge.c has checked and encoded. Runs in the bridge. */
#include "services/nats/settings.h"

#include "services/common/allow.h"
#include "services/common/util.h"
#include "services/common/values.h"

struct settings settings;

static double seconds_of(const char *name)
{
    return (double)integer_of(mw_member(settings.all, name)) / 1e9;
}

static char **globs_of(const char *name)
{
    const msgpack_object_array items = items_of(mw_member(settings.all, name));
    char **globs = zeroed((items.size + 1) * sizeof(char *));

    for (uint32_t i = 0; i < items.size; i++)
        globs[i] = text_of(items.ptr[i]);
    return globs;
}

bool settings_load(void)
{
    settings.all = mw_setting("config");
    settings.endpoint = text_of(mw_member(settings.all, "endpoint"));
    settings.prefix = text_of(mw_member(settings.all, "prefix"));
    settings.allow = globs_of("allow");
    settings.events = globs_of("events");
    settings.job_lease_s = seconds_of("job_lease_ns");
    settings.job_keep_s = seconds_of("job_keep_ns");
    settings.job_replicas = integer_of(mw_member(settings.all, "job_replicas"));
    if (settings.endpoint != NULL && settings.prefix != NULL)
        return true;
    mw_boot_error("the nats module is started by a nats:// listener, and is not for `modules`");
    return false;
}

const char *settings_denial(const char *method)
{
    static const char *const reasons[] = {
        [ALLOW_YES] = NULL,
        [ALLOW_NEVER] = "it is not served over NATS",
        [ALLOW_ADMIN] = "it is served only on the control socket, or where `allow` names it",
        [ALLOW_UNLISTED] = "this listener's allow list does not name it",
    };

    /* Its pages would come from several servers, and its mark would not be heard. */
    if (strcmp(method, "event.history") == 0 || strcmp(method, "event.mark") == 0)
        return "each server has its own event history, so connect to that server directly";
    return reasons[allow_method(settings.allow, method)];
}
