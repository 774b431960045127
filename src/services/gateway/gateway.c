/* gateway.c: the module that serves an http:// listener. Runs in the one worker of its own pool, on
 * that worker's loop. From the bottom, its layers are transport.c (a socket, or TLS), client.c
 * (turns and limits), http.c (requests and replies), and then exchange.c (calls) and routes.c
 * (paths), or else site/ (a web application). */
#include <mwpool/service.h>

#include "services/gateway/events.h"
#include "services/gateway/figures.h"
#include "services/gateway/routes.h"
#include "services/gateway/settings.h"
#include "services/gateway/site/site.h"
#include "services/gateway/site/tunnel.h"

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
    return why == NULL && (!settings.is_site || site_check());
}

/* `load` has accepted the same settings, so only a want of memory can fail here. */
static void reload(void)
{
    const char *why = settings_read();

    if (why != NULL)
        mw_log(NULL, MW_LOG_ERROR, TLS_REFUSAL "; the old ones stay", why);
    if (settings.is_site)
        site_reload();
    else
        routes_check_callers();
}

/* `mwpool check` boots the code without listening. */
static void *open_server(void *context UNUSED)
{
    if (mw_service_listener() < 0)
        return &settings;
    figures_open(mw_loop());
    if (settings.is_site)
        site_open(mw_loop());
    http_open(mw_loop(), mw_service_listener(), settings.is_site ? &site_handler : &routes_handler);
    mw_service_on_reload(reload);
    return &settings;
}

static void begin_draining(void)
{
    http_drain();
    if (settings.is_site)
        tunnels_drain();
    else
        events_end_all();
}

/* Every call has been answered by now. */
static void close_server(void *handle UNUSED, void *context UNUSED)
{
    if (mw_service_listener() < 0)
        return;
    clients_close();
    if (settings.is_site)
        site_close();
}

MW_MODULE(.resources = MW_RESOURCES({"http", open_server, close_server}), .load = load,
          .draining = begin_draining, .drained = http_is_idle);
