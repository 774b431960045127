/* router_reports.c: act on what the router reports and asks. Runs in the supervisor. */
#include <stdio.h>

#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/pool.h"
#include "supervisor/children/router_child.h"
#include "supervisor/children/seats.h"
#include "supervisor/children/stuck.h"
#include "supervisor/notify.h"
#include "supervisor/reload/rollout.h"
#include "supervisor/stop.h"
#include "supervisor/watchdog/watchdog.h"
#include "wire/pack.h"

PRINTF_LIKE(3, 4)
static void refuse(const struct ask *ask, enum mw_code code, const char *format, ...)
{
    struct buf text = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    router_reply(ask->id, code, buf_span(&text));
    buf_release(&text);
}

static void grant(const struct ask *ask, struct buf *result)
{
    router_reply(ask->id, MW_OK, buf_span(result));
    buf_release(result);
}

static void ask_stack(const struct ask *ask)
{
    struct child *child = child_with_pid((pid_t)ask->number);

    if (child == NULL) {
        refuse(ask, MW_NOT_FOUND, "process %u is no worker, template or router of this server",
               ask->number);
    } else if (child->ready_ns == 0 && child_page(child)->held_since_ns == 0) {
        /* It may have no handler for the signal yet, and would die of it. */
        refuse(ask, MW_UNAVAILABLE, "%s has only just started", child_name(child).text);
    } else {
        struct subject subject = exit_subject(child);

        incidents_ask_stack(supervisor.incidents, ask->id, &subject);
    }
}

static void ask_scale(const struct ask *ask)
{
    const struct config *config = supervisor.config;
    struct pool *pool = pool_named(ask->name[0] != '\0' ? ask->name : config->pools[0].name);
    struct buf result = {0};

    if (supervisor.phase != PHASE_SERVING) {
        refuse(ask, MW_UNAVAILABLE, "the server is starting or stopping");
    } else if (ask->name[0] == '\0' && config->pool_count > 1) {
        refuse(ask, MW_BAD_REQUEST, "there are %zu pools; name one", config->pool_count);
    } else if (pool == NULL || pool->serving == NULL) {
        refuse(ask, MW_NOT_FOUND, "there is no pool \"%s\"", ask->name);
    } else if (pool->service) {
        refuse(ask, MW_BAD_REQUEST, "%s is a service, which always has one worker", pool->name);
    } else if (ask->number < 1 || ask->number > ask->upto || ask->upto > CONFIG_WORKERS_MAX) {
        refuse(ask, MW_BAD_REQUEST, "a pool has 1 to %d workers, and MIN may not pass MAX",
               CONFIG_WORKERS_MAX);
    } else {
        pool_scale(pool, (struct worker_range){ask->number, ask->upto});
        router_inform();
        pack_map(&result, 3);
        pack_key_text(&result, "pool", pool->name);
        pack_key_uint(&result, "min_workers", ask->number);
        pack_key_uint(&result, "max_workers", ask->upto);
        grant(ask, &result);
    }
}

static void take_ask(const struct ask *ask)
{
    struct buf result = {0};

    if (ask == NULL)
        return;
    switch (ask->kind) {
    case ASK_INCIDENTS:
        incidents_ask(supervisor.incidents, ask->id, ask->name);
        break;
    case ASK_STACK:
        ask_stack(ask);
        break;
    case ASK_RELOAD:
        rollout_reload(ask->id);
        break;
    case ASK_SCALE:
        ask_scale(ask);
        break;
    case ASK_STOP:
        pack_bool(&result, true);
        grant(ask, &result);
        stop_begin(0);
        break;
    }
}

static void take_pressure(const struct pressure *pressure)
{
    struct pool *pool = pressure != NULL ? pool_named(pressure->pool) : NULL;

    if (pool != NULL)
        pool_grow(pool, pressure->waiting);
}

static void take_retirement(struct child *worker, const struct retirement *retirement,
                            struct span meta)
{
    enum child_state state = worker->life.state;

    if (state != CHILD_SERVING && state != CHILD_DRAINING)
        return;
    if (!retirement->forgotten)
        log_routine("%s is being recycled: a handler asked for it", child_name(worker).text);
    child_event(worker, ON_DRAIN);
    seats_fill(worker->generation->pool);
    if (retirement->forgotten)
        stuck_take_forgotten(worker, retirement, meta);
}

static void take_drained(struct child *worker)
{
    worker->drained = true;
    stuck_take_drained(worker);
}

static void take_cut_short(struct child *worker)
{
    if (worker->life.state != CHILD_SERVING && worker->life.state != CHILD_DRAINING)
        return;
    log_info("%s has not let go of a job that goes back to its queue, and is killed",
             child_name(worker).text);
    child_kill(worker);
}

/* Each of these heads starts with the worker's id. */
static void take_worker_report(const struct link_message *message)
{
    const struct overdue *overdue = LINK_HEAD_AS(message, struct overdue);
    const struct blame *blame = LINK_HEAD_AS(message, struct blame);
    const struct retirement *retirement = LINK_HEAD_AS(message, struct retirement);
    struct worker_ref ref = {0};

    if (message->head.size >= sizeof(ref))
        memcpy(&ref, message->head.data, sizeof(ref));

    struct child *worker = child_with_id(ref.worker);
    if (worker == NULL || !worker->routed)
        return;
    if (message->type == FROM_ROUTER_OVERDUE && overdue != NULL)
        watchdog_overdue(worker, overdue);
    else if (message->type == FROM_ROUTER_CLEARED)
        watchdog_overdue_ended(worker);
    else if (message->type == FROM_ROUTER_BLAME && blame != NULL)
        exit_blame(worker, blame, message->body);
    else if (message->type == FROM_ROUTER_RETIRE && retirement != NULL)
        take_retirement(worker, retirement, message->body);
    else if (message->type == FROM_ROUTER_DRAINED)
        take_drained(worker);
    else if (message->type == FROM_ROUTER_CUT_SHORT)
        take_cut_short(worker);
}

void router_on_message(void *router, struct link_message *message)
{
    if (child_take_failure(router, message))
        return;
    switch ((enum from_router)message->type) {
    case FROM_ROUTER_UP:
        child_event(router, ON_READY);
        break;
    case FROM_ROUTER_OVERDUE:
    case FROM_ROUTER_CLEARED:
    case FROM_ROUTER_BLAME:
    case FROM_ROUTER_RETIRE:
    case FROM_ROUTER_DRAINED:
    case FROM_ROUTER_CUT_SHORT:
        take_worker_report(message);
        break;
    case FROM_ROUTER_PRESSURE:
        take_pressure(LINK_HEAD_AS(message, struct pressure));
        break;
    case FROM_ROUTER_ASK:
        take_ask(LINK_HEAD_AS(message, struct ask));
        break;
    case FROM_ROUTER_PONG:
        router_ponged();
        notify_alive();
        break;
    case FROM_ROUTER_AWAITED:
        stop_router_awaits(LINK_HEAD_AS(message, struct awaited));
        break;
    case FROM_ROUTER_QUIET:
        stop_router_is_quiet();
        break;
    case FROM_ROUTER_OWNER_LEFT:
        stop_dead(0);
        break;
    }
}
