/* listening.c: open, change and close the router's listeners, each at its door, as the supervisor
 * says. */
#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "router/doors/stream.h"
#include "router/doors/zeromq.h"
#include "router/process.h"

#define RETIRE_GAP_NS (100 * MILLISECOND)

static struct listener *find(const struct router *router, uint32_t number)
{
    for (size_t i = 0; i < router->listener_count; i++)
        if (router->listeners[i]->spec.number == number)
            return router->listeners[i];
    return NULL;
}

/* NULL after logging why. */
static struct listener *open_listener(struct router *router, const struct listener_spec *spec,
                                      struct link_message *message)
{
    const int fd = message->fds[0];

    if (spec->service[0] != '\0')
        return service_listen(&router->services, spec, message->body);
    message->fds[0] = -1;
    if (!spec->zeromq)
        return streams_listen(router->streams, spec, message->body, fd);
    router->streams->shares_descriptors = true;
    if (router->zeromq == NULL)
        router->zeromq = zeromq_create(&router->core, router->loop);
    return router->zeromq != NULL ? zeromq_add_port(router->zeromq, spec, message->body, fd) : NULL;
}

void router_listen(struct router *router, struct link_message *message)
{
    const struct listener_spec *spec = LINK_HEAD_AS(message, struct listener_spec);

    assert(spec != NULL);
    struct listener *listener = find(router, spec->number);
    if (listener != NULL) {
        /* In place, since its connections point at it. */
        listener_release(listener);
        listener_init(listener, spec, message->body);
        events_end_denied(&router->core, &listener->access);
        streams_review(router->streams, listener);
    } else if ((listener = open_listener(router, spec, message)) != NULL) {
        router->listeners =
            xreallocarray(router->listeners, router->listener_count + 1, sizeof(struct listener *));
        router->listeners[router->listener_count++] = listener;
    }
    if (listener == NULL || (spec->zeromq && !zeromq_listen(listener)))
        router_exit(router, EXIT_FAILURE, 0);
}

void router_connect_owner(struct router *router, struct link_message *message)
{
    static const struct listener owner = {.spec = {.endpoint = "owner", .control = true},
                                          .access = {.everything = true}};
    const struct owner_terms *terms = LINK_HEAD_AS(message, struct owner_terms);

    assert(terms != NULL);
    router->core.patience_ns = terms->patience_ns;
    router->core.unrouted.spec.queue_limit = (uint32_t)terms->queue_limit;
    router->core.unrouted.spec.queue_bytes = terms->queue_bytes;
    router->core.unrouted.spec.queue_timeout_ns = terms->queue_timeout_ns;
    stream_create(router->streams, &owner, message->fds[0]);
    message->fds[0] = -1;
    router->has_owner = true;
}

/* True once its door has freed it. */
static bool retire(struct router *router, struct listener *listener)
{
    if (listener->spec.service[0] != '\0')
        return service_retire(&router->services, &router->core, listener);
    return listener->spec.zeromq ? zeromq_retire(listener) : streams_retire(listener);
}

static void retire_closed(struct core *core, struct timer *timer)
{
    struct router *router = CONTAINER_OF(core, struct router, core);
    size_t kept = 0;

    for (size_t i = 0; i < router->listener_count; i++) {
        struct listener *listener = router->listeners[i];

        if (listener->access.closed && retire(router, listener))
            continue;
        router->listeners[kept++] = listener;
        if (listener->access.closed)
            timer_set(&core->timers, timer, core->now_ns + RETIRE_GAP_NS);
    }
    router->listener_count = kept;
}

void router_unlisten(struct router *router, const struct listener_ref *ref)
{
    struct listener *listener = find(router, ref->number);

    if (listener == NULL) /* it could not be opened, so this router is on its way out */
        return;
    listener->access.closed = true;
    events_end_denied(&router->core, &listener->access);
    router->retire_timer.fire = retire_closed;
    retire_closed(&router->core, &router->retire_timer);
}
