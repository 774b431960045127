/* gateway.c: the module that serves an http:// listener. Runs in the one worker of its own pool, on
 * that worker's loop. From the bottom, its layers are transport.c (a socket, or TLS), client.c
 * (turns and limits), http.c (requests and replies), exchange.c (calls) and routes.c (paths). */
#include <mwpool/service.h>

#include "services/gateway/events.h"
#include "services/gateway/routes.h"
#include "services/gateway/settings.h"

#define TLS_REFUSAL "cannot serve HTTP with this tls_certificate and tls_key: %s"

static bool load(void)
{
    if (mw_setting("config").type != MSGPACK_OBJECT_MAP) {
        mw_boot_error("the gateway is started by an http:// listener, not named as a module");
        return false;
    }

    const char *why = settings_read();
    if (why != NULL)
        mw_boot_error(TLS_REFUSAL, why);
    return why == NULL;
}

/* `load` has accepted the same settings, so only a want of memory can fail here. */
static void reload(void)
{
    const char *why = settings_read();

    if (why != NULL)
        mw_log(NULL, MW_LOG_ERROR, TLS_REFUSAL "; the old ones stay", why);
    routes_check_callers();
}

/* `mwpool check` boots the code without listening. */
static void *open_server(void *context UNUSED)
{
    if (mw_service_listener() >= 0) {
        http_open(mw_loop(), mw_service_listener(), &routes_handler);
        mw_service_on_reload(reload);
    }
    return &settings;
}

static void begin_draining(void)
{
    http_drain();
    events_end_all();
}

/* Every call has been answered by now. */
static void close_server(void *handle UNUSED, void *context UNUSED)
{
    if (mw_service_listener() >= 0)
        clients_close();
}

MW_MODULE(.resources = MW_RESOURCES({"http", open_server, close_server}), .load = load,
          .draining = begin_draining, .drained = http_is_idle);
