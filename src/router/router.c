/* router.c: the router's loop. Watchers only take input; the work of a turn is done once, just
 * before the poll, so that each worker is woken and each connection written to once per turn. */
#include "router/router.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/title.h"
#include "channel/child.h"
#include "channel/evidence.h"
#include "router/doors/stream.h"
#include "router/doors/zeromq.h"
#include "router/process.h"

/* A turn that begins this late, beyond the time spent working, means that the process was frozen.
 * Work is no excuse, or a router that stayed busy would put its deadlines off for ever. */
#define FREEZE_NS (150 * MILLISECOND)

/* CPU time is read this often, so no more earlier work than this counts against a freeze. */
#define SAMPLE_GAP_NS (10 * MILLISECOND)

/* Nothing wakes the loop when the kernel has sent the last answers. */
#define FLUSH_LOOK_NS (5 * MILLISECOND)

void router_exit(struct router *router, int status, int64_t deadline_ns)
{
    if (router->exit_by_ns == NEVER)
        router->status = status;
    router->exit_by_ns = MIN(router->exit_by_ns, deadline_ns);
}

static void read_clock(struct router *router)
{
    struct core *core = &router->core;

    core->now_ns = clock_now_ns();
    if (core->now_ns - router->sampled_ns >= SAMPLE_GAP_NS) {
        int64_t worked_ns = clock_worked_ns();
        int64_t late_ns = MAX(core->now_ns - router->wake_by_ns, 0);
        int64_t frozen_ns = late_ns - (worked_ns - router->worked_ns);

        if (frozen_ns > FREEZE_NS)
            core_allow_for_freeze(core, frozen_ns);
        router->sampled_ns = core->now_ns;
        router->worked_ns = worked_ns;
    }
    router->wake_by_ns = core->now_ns;
}

static void after_poll(UNUSED struct ev_loop *loop, ev_check *watcher, UNUSED int events)
{
    struct router *router = CONTAINER_OF(watcher, struct router, after_poll);

    read_clock(router);
    page_stamp(channel_page(router->memory), 0, router->core.now_ns);
}

static bool may_exit(const struct router *router)
{
    return router->exit_by_ns != NEVER &&
           (router->core.now_ns >= router->exit_by_ns ||
            !(streams_have_unsent(router->streams) ||
              (router->zeromq != NULL && zeromq_has_unsent(router->zeromq))));
}

static void set_alarm(struct router *router, int64_t due_ns)
{
    if (due_ns == router->alarm_ns && ev_is_active(&router->alarm))
        return;
    router->alarm_ns = due_ns;
    ev_timer_stop(router->loop, &router->alarm);
    if (due_ns == NEVER)
        return;
    ev_now_update(router->loop);
    ev_timer_set(&router->alarm, clock_seconds(due_ns - router->core.now_ns), 0);
    ev_timer_start(router->loop, &router->alarm);
}

static void before_poll(struct ev_loop *loop, ev_prepare *watcher, UNUSED int events)
{
    struct router *router = CONTAINER_OF(watcher, struct router, before_poll);
    struct core *core = &router->core;

    read_clock(router);
    if (router->zeromq != NULL)
        zeromq_receive(router->zeromq);
    core_turn(core);
    const bool has_deferred = service_take_deferred(&router->services, core);
    streams_flush(router->streams);
    service_flush(&router->services);
    bool has_input = router->zeromq != NULL && zeromq_flush(router->zeromq);

    if (router->has_owner && core->stream_count == 0) {
        router->has_owner = false;
        supervisor_report(core, FROM_ROUTER_OWNER_LEFT, NO_SPAN, NO_SPAN);
    }
    if (may_exit(router)) {
        ev_break(loop, EVBREAK_ALL);
    } else if (has_input || has_deferred || !TAILQ_EMPTY(&router->streams->dirty) ||
               !core_sleep(core)) {
        ev_idle_start(loop, &router->again);
    } else {
        ev_idle_stop(loop, &router->again);
        int64_t look_ns = router->exit_by_ns != NEVER ? core->now_ns + FLUSH_LOOK_NS : NEVER;
        router->wake_by_ns = MAX(MIN(core_next_deadline_ns(core), look_ns), core->now_ns);
        set_alarm(router, router->wake_by_ns);
        page_rest(channel_page(router->memory));
    }
}

/* These two watchers only keep the poll short. */
static void on_again(UNUSED struct ev_loop *loop, UNUSED ev_idle *watcher, UNUSED int events)
{
}

static void on_alarm(UNUSED struct ev_loop *loop, UNUSED ev_timer *watcher, UNUSED int events)
{
}

/* Random, so that an id in an old log or incident does not name a request of a later router. */
static uint64_t first_request_id(void)
{
    uint32_t bits;

    if (getrandom(&bits, sizeof(bits), GRND_NONBLOCK) != (ssize_t)sizeof(bits))
        bits = (uint32_t)clock_wall_ns();
    return (uint64_t)(bits >> 1) << 32;
}

static void start_watchers(struct router *router)
{
    ev_prepare_init(&router->before_poll, before_poll);
    ev_set_priority(&router->before_poll, EV_MAXPRI); /* ahead of the log's, which it feeds */
    ev_prepare_start(router->loop, &router->before_poll);
    ev_check_init(&router->after_poll, after_poll);
    ev_set_priority(&router->after_poll, EV_MAXPRI);
    ev_check_start(router->loop, &router->after_poll);
    ev_idle_init(&router->again, on_again);
    ev_timer_init(&router->alarm, on_alarm, 0, 0);
}

static bool router_open(struct router *router)
{
    router->memory = channel_open(CHILD_MEMORY_FD, -1, SIDE_WATCHER);
    if (router->memory == NULL || signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
        signal(SIGXFSZ, SIG_IGN) == SIG_ERR)
        return false;
    if (!evidence_arm(router->memory, CHILD_MEMORY_FD))
        log_warning("the router's stack cannot be taken if it wedges: %s", strerror(errno));
    router->loop = ev_loop_new(EVFLAG_NOENV);
    if (router->loop == NULL)
        return false;
    router->streams = streams_create(&router->core, router->loop);
    if (router->streams == NULL)
        return false;
    router->link = link_create(CHILD_LINK_FD, supervisor_take, router);
    link_attach(router->link, router->loop);
    log_attach(router->loop);
    start_watchers(router);
    return true;
}

static void router_close(struct router *router)
{
    stop_finish(&router->core);
    supervisor_drop_workers(router);
    service_release(&router->services);
    streams_destroy(&router->streams);
    zeromq_destroy(&router->zeromq, router->exit_by_ns);
    free(router->listeners);
    core_release(&router->core);
    link_destroy(&router->link);
    log_attach(NULL);
    log_flush(clock_now_ns() + 100 * MILLISECOND);
    if (router->loop != NULL)
        ev_loop_destroy(router->loop);
    evidence_disarm();
    channel_close(&router->memory);
}

static bool take_relayed(struct worker *worker, const struct record *record)
{
    return service_take_record(&CONTAINER_OF(worker_core(worker), struct router, core)->services,
                               worker, record);
}

int router_main(void)
{
    static const struct core_ops ops = {supervisor_report, nested_take_record, take_relayed};
    struct router *router = xcalloc(1, sizeof(*router));

    title_set("router");
    title_set_short("mwpool-router");
    log_open_relay(CHILD_LOG_FD, 0);
    log_identify("router", NULL);
    core_init(&router->core, &ops, first_request_id());
    router->exit_by_ns = router->wake_by_ns = NEVER;
    if (!router_open(router)) {
        log_error("the router cannot start: %s", strerror(errno));
        exit(EXIT_FAILURE);
    }
    supervisor_report(&router->core, FROM_ROUTER_UP, NO_SPAN, NO_SPAN);
    ev_run(router->loop, 0);

    int status = router->status;
    router_close(router);
    free(router);
    return status;
}
