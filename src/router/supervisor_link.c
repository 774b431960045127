/* supervisor_link.c: the router's end of its link to the supervisor. It also listens to the
 * workers' bells, since those come and go as the supervisor says. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "router/process.h"

#define FLUSH_NS SECOND

void supervisor_report(struct core *core, enum from_router type, struct span head, struct span body)
{
    struct router *router = CONTAINER_OF(core, struct router, core);

    /* A report that is lost would leave a worker unjudged; a new router starts from the truth. */
    if (!link_send(router->link, &(struct link_message){.type = type, .head = head, .body = body}))
        router_exit(router, EXIT_FAILURE, 0);
}

static void on_bell(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    if (!workers_hear(watcher->data))
        ev_io_stop(loop, watcher);
}

static void take_ready(struct router *router, struct worker *worker, struct link_message *message)
{
    struct channel *channel = channel_open(message->fds[0], message->fds[1], SIDE_ROUTER);

    message->fds[1] = -1;
    if (channel == NULL) {
        const struct overdue overdue = {worker->spec.worker, OVERDUE_CORRUPT, 0, 0};

        log_error("cannot open the channel of worker %d: %s", (int)worker->spec.pid,
                  strerror(errno));
        supervisor_report(&router->core, FROM_ROUTER_OVERDUE, SPAN_OF(overdue), NO_SPAN);
        return;
    }
    ev_io *bell = xmalloc(sizeof(*bell));
    ev_io_init(bell, on_bell, channel_bell_fd(channel), EV_READ);
    bell->data = worker;
    worker->watcher = bell;
    ev_io_start(router->loop, bell);
    service_note_ready(&router->services, worker);
    workers_ready(worker, channel);
}

static void take_gone(struct router *router, struct worker *worker,
                      const struct worker_exit *exit_info)
{
    if (worker->watcher != NULL) {
        ev_io_stop(router->loop, worker->watcher);
        free(worker->watcher);
    }
    loss_gone(worker, exit_info);
}

void supervisor_drop_workers(struct router *router)
{
    const struct worker_exit exit_info = {.kind = EXIT_KIND_CLOSED,
                                          .account = "outlived the router"};

    while (router->core.workers != NULL)
        take_gone(router, router->core.workers, &exit_info);
}

/* Every such head starts with the worker's id. */
static void take_about_worker(struct router *router, struct link_message *message)
{
    const void *head = message->head.data;
    struct worker *worker = worker_find(&router->core, ((const struct worker_ref *)head)->worker);

    if (worker == NULL)
        return;
    if (message->type == TO_ROUTER_READY && worker->state == WORKER_BOOTING)
        take_ready(router, worker, message);
    else if (message->type == TO_ROUTER_DRAIN)
        recall_and_drain(worker);
    else if (message->type == TO_ROUTER_END_STREAMS)
        deadline_end_streams(worker, worker_core(worker)->now_ns);
    else if (message->type == TO_ROUTER_ABORTED)
        loss_aborted(worker, head);
    else if (message->type == TO_ROUTER_GONE)
        take_gone(router, worker, head);
}

static void take_routes(struct core *core, const struct routes_head *head, struct span body)
{
    const struct pool_spec *pools = (const void *)body.data;
    const struct method_spec *methods = (const void *)(pools + head->pool_count);
    const char *schemas = (const char *)(methods + head->method_count);

    assert(schemas <= body.data + body.size);
    routes_replace(
        core, &(struct routing){pools, head->pool_count, methods, head->method_count, schemas});
}

static void take_event(struct core *core, const struct event_head *head, struct span body)
{
    events_fire(core, (struct span){body.data, head->tag_size},
                (struct span){body.data + head->tag_size, body.size - head->tag_size});
}

void supervisor_take(void *owner, struct link_message *message)
{
    struct router *router = owner;
    struct core *core = &router->core;

    if (message == NULL) {
        log_error("the link to the supervisor is broken; exiting");
        router_exit(router, EXIT_FAILURE, 0);
        return;
    }
    const void *head = message->head.data;
    core->now_ns = clock_now_ns();
    switch ((enum to_router)message->type) {
    case TO_ROUTER_SETTINGS:
        core->settings = *(const struct router_settings *)head;
        log_set_style(core->settings.log_style);
        break;
    case TO_ROUTER_LISTEN:
        router_listen(router, message);
        break;
    case TO_ROUTER_UNLISTEN:
        router_unlisten(router, head);
        break;
    case TO_ROUTER_OWNER:
        router_connect_owner(router, message);
        break;
    case TO_ROUTER_ROUTES:
        take_routes(core, head, message->body);
        break;
    case TO_ROUTER_POOL_HEALTH:
        routes_set_health(core, head);
        break;
    case TO_ROUTER_UNSERVED_JOBS:
        buf_release(&core->unserved_jobs);
        buf_append(&core->unserved_jobs, message->body.data, message->body.size);
        break;
    case TO_ROUTER_BOOTING:
        workers_add(core, head);
        break;
    case TO_ROUTER_READY:
    case TO_ROUTER_DRAIN:
    case TO_ROUTER_END_STREAMS:
    case TO_ROUTER_ABORTED:
    case TO_ROUTER_GONE:
        take_about_worker(router, message);
        break;
    case TO_ROUTER_FIRE:
        take_event(core, head, message->body);
        break;
    case TO_ROUTER_REPLY:
        core_take_reply(core, head, message->body);
        break;
    case TO_ROUTER_PING:
        supervisor_report(core, FROM_ROUTER_PONG, NO_SPAN, NO_SPAN);
        break;
    case TO_ROUTER_STOP:
        stop_refuse_work(core, head);
        break;
    case TO_ROUTER_STOP_SITES:
        stop_refuse_sites(core);
        break;
    case TO_ROUTER_ABANDON:
        stop_abandon_work(core);
        break;
    case TO_ROUTER_STOP_SERVICES:
        stop_refuse_services(core);
        break;
    case TO_ROUTER_EXIT:
        stop_finish(core);
        router_exit(router, EXIT_SUCCESS, core->now_ns + FLUSH_NS);
        break;
    }
}
