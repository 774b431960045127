/* figures.c: keep a gateway's counts on its status page, where the router reads them for
 * pool.status. That costs no message, and they can be read while this process is stuck. */
#include "services/gateway/figures.h"

#include <ev.h>
#include <mwpool/service.h>

#include "services/gateway/http.h"
#include "services/gateway/websocket.h"
#include "wire/gateway_figures.h"

static struct gateway_figures *figures;
static ev_prepare before_sleep;

void figures_count_reply(unsigned status)
{
    atomic_store_explicit(&figures->replies[status], figures_replies(status) + 1,
                          memory_order_relaxed);
}

uint64_t figures_replies(unsigned status)
{
    return figures->replies[status];
}

static void publish(struct ev_loop *loop UNUSED, ev_prepare *watcher UNUSED, int events UNUSED)
{
    atomic_store_explicit(&figures->connections, clients_count(), memory_order_relaxed);
    atomic_store_explicit(&figures->websockets, websockets_count(), memory_order_relaxed);
}

void figures_open(struct ev_loop *loop)
{
    _Static_assert(COUNT_OF(figures->replies) == STATUS_LIMIT, "each status has a count");
    figures = mw_service_figures();
    ev_prepare_init(&before_sleep, publish);
    ev_prepare_start(loop, &before_sleep);
}
