/* router_child.c: keep a router running and informed. Runs in the supervisor. Owns the routes. */
#include "supervisor/children/router_child.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/pool.h"
#include "supervisor/listeners.h"
#include "supervisor/owner.h"
#include "supervisor/process.h"
#include "supervisor/reload/rollout.h"
#include "supervisor/reload/unserved.h"
#include "supervisor/stop.h"
#include "supervisor/watchdog/watchdog.h"

#define BOOT_LIMIT_MIN_NS (10 * SECOND)
#define EXIT_LIMIT_NS (1500 * MILLISECOND) /* it flushes for a second */

static struct {
    struct backoff backoff;
    struct routes routes;
    bool routes_sent;
    bool missed_a_message;
    int64_t pinged_ns;  /* 0 if no ping is unanswered */
    int64_t silence_ns; /* before that ping */
} state;

bool router_is_up(void)
{
    return supervisor.router != NULL && supervisor.router->life.state == CHILD_SERVING;
}

void router_missed_a_message(void)
{
    state.missed_a_message = true;
    alarm_hasten(&supervisor.wake, clock_now_ns());
}

void router_send_message(const struct link_message *message)
{
    struct child *router = supervisor.router;

    if (router != NULL && router->link != NULL && !link_send(router->link, message))
        router_missed_a_message();
}

void router_send(enum to_router type, struct span head, struct span body)
{
    router_send_message(&(struct link_message){.type = type, .head = head, .body = body});
}

void router_ping(void)
{
    if (!router_is_up() || state.pinged_ns != 0)
        return;
    state.pinged_ns = clock_now_ns();
    router_send(TO_ROUTER_PING, (struct span){0}, (struct span){0});
}

void router_ponged(void)
{
    state.silence_ns = router_silence_ns(clock_now_ns());
    state.pinged_ns = 0;
}

int64_t router_silence_ns(int64_t now_ns)
{
    return state.silence_ns + (state.pinged_ns != 0 ? MAX(now_ns - state.pinged_ns, 0) : 0);
}

void router_send_settings(void)
{
    const struct config *config = supervisor.config;
    struct router_settings settings;

    memset(&settings, 0, sizeof(settings));
    settings.supervisor_pid = getpid();
    settings.log_style = config->log_style;
    settings.access_log = config->access_log;
    settings.max_message = config->max_message;
    settings.router_memory = config->router_memory;
    settings.send_timeout_ns = config->send_timeout_ns;
    settings.shutdown_timeout_ns =
        config->has_shutdown_timeout ? config->shutdown_timeout_ns : NEVER;
    settings.started_ns = supervisor.started_ns;
    settings.incidents = supervisor.incident_counts;
    router_send(TO_ROUTER_SETTINGS, LINK_HEAD(settings), (struct span){0});
}

void router_fire(const char *tag, struct span data)
{
    struct event_head head = {(uint32_t)strlen(tag)};
    struct buf body = {0};

    buf_append(&body, tag, head.tag_size);
    buf_append(&body, data.data, data.size);
    if (!body.failed)
        router_send(TO_ROUTER_FIRE, LINK_HEAD(head), buf_span(&body));
    buf_release(&body);
}

void router_reply(uint64_t ask, enum mw_code code, struct span body)
{
    struct ask_reply reply = {ask, code};

    if (ask != 0)
        router_send(TO_ROUTER_REPLY, LINK_HEAD(reply), body);
}

static void send_health(struct pool *pool)
{
    if (pool->serving == NULL && pool->next == NULL)
        return;

    struct pool_health health;
    pool_health(pool, &health);
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-*): its padding is zeroed */
    if (memcmp(&health, &pool->told, sizeof(health)) == 0)
        return;
    memcpy(&pool->told, &health, sizeof(health));
    router_send(TO_ROUTER_POOL_HEALTH, LINK_HEAD(health), (struct span){0});
}

static void announce(struct child *worker)
{
    struct worker_spec spec = {
        .worker = worker->id,
        .generation = worker->generation->number,
        .index = worker->index,
        .pid = worker->pid,
    };

    send_health(worker->generation->pool);
    memcpy(spec.pool, worker->generation->pool->name, sizeof(spec.pool));
    router_send(TO_ROUTER_BOOTING, LINK_HEAD(spec), (struct span){0});
    worker->announced = true;
}

void router_introduce(struct child *worker)
{
    const struct generation *generation = worker->generation;
    bool ready = worker->life.state == CHILD_SERVING;

    if (!router_is_up() || worker->spare || worker->pid == 0 ||
        (!ready && !lifecycle_is_starting(worker->life.state)))
        return;
    if (!worker->announced)
        announce(worker);
    if (ready && !worker->routed && state.routes_sent && generation == generation->pool->serving) {
        struct worker_ref ref = {worker->id};

        router_send_message(&(struct link_message){
            .type = TO_ROUTER_READY,
            .head = LINK_HEAD(ref),
            .fds = {worker->memory_fd, worker->bell_fd},
            .fd_count = 2,
        });
        worker->routed = true;
    }
}

void router_withdraw(struct child *worker)
{
    if (worker->announced)
        router_send(TO_ROUTER_GONE, LINK_HEAD(worker->exit_info), (struct span){0});
    worker->announced = false;
}

static void send_routes(void)
{
    struct routes_head head = routes_head(&state.routes);
    struct buf body = {0};

    buf_append(&body, state.routes.pools.data, state.routes.pools.size);
    buf_append(&body, state.routes.methods.data, state.routes.methods.size);
    buf_append(&body, state.routes.schemas.data, state.routes.schemas.size);
    if (!body.failed) {
        router_send(TO_ROUTER_ROUTES, LINK_HEAD(head), buf_span(&body));
        state.routes_sent = true;
        unserved_review();
    }
    buf_release(&body);
}

void router_inform(void)
{
    struct child *child;
    struct pool *pool;

    if (!router_is_up())
        return;
    TAILQ_FOREACH (pool, &supervisor.pools, entry)
        send_health(pool);
    if (!state.routes_sent && state.routes.pools.size > 0)
        send_routes();
    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->role == ROLE_WORKER)
            router_introduce(child);
    }
}

static void forget_health_told(void)
{
    struct pool *pool;

    TAILQ_FOREACH (pool, &supervisor.pools, entry)
        pool->told = (struct pool_health){0};
}

void router_set_routes(struct routes *routes)
{
    /* The router forgets a pool with no routes and no workers, and these may bring it back. */
    forget_health_told();
    routes_release(&state.routes);
    state.routes = *routes;
    state.routes_sent = false;
    router_inform();
}

bool router_lacks_method(const char *name)
{
    return state.routes.pools.size > 0 && !routes_have_method(&state.routes, name);
}

static void count_failure(int64_t created_ns)
{
    int64_t now_ns = clock_now_ns();

    if (supervisor.phase == PHASE_BOOTING) {
        log_error("cannot start: the router does not run");
        stop_begin(1);
    }
    backoff_fail(&state.backoff, created_ns, now_ns);
    alarm_hasten(&supervisor.wake, now_ns);
}

/* The offers show which jobs never began. This comes before any service can hear of the loss. */
static void recall_jobs(void)
{
    struct channel **workers = NULL;
    struct child *child;
    size_t count = 0;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->routed) {
            workers = xreallocarray(workers, count + 1, sizeof(struct channel *));
            workers[count++] = child->channel;
        }
    }
    TAILQ_FOREACH (child, &supervisor.children, entry)
        if (child->routed && child->generation->pool->service)
            job_words_recall(child->channel, workers, count);
    free(workers);
}

/* It has yet to store what became of its jobs, so it is never killed for being busy. Its bell tells
 * it that no answer will come. */
static void release_service(struct child *service)
{
    const struct config_pool *config = service->generation->config;

    fd_close(&service->bell_fd);
    /* The store's successor would take every job that it finds running for lost. */
    service->leaves_first = config != NULL && config->listener == NULL;
    child_dismiss(service);
}

/* Only the lost router knew the state of this worker's rings. */
static void release_worker(struct child *worker)
{
    bool was_routed = worker->routed;

    worker->announced = false;
    if (!was_routed)
        return;
    worker->routed = false;
    worker->orphaned = true;
    watchdog_overdue_ended(worker);
    if (worker->aborted || worker->life.state == CHILD_GONE)
        exit_blame(worker, NULL, (struct span){0});
    else if (worker->generation->pool->service)
        release_service(worker);
    else if (child_page(worker)->holder != 0)
        child_kill(worker); /* nobody is left to take its answer */
    else
        child_dismiss(worker);
}

void router_lost(struct child *router, bool early)
{
    struct child *child;

    if (router != supervisor.router)
        return;
    supervisor.router = NULL;
    if (owner_pid() != 0) { /* the only connection has gone with it */
        stop_dead(1);
        return;
    }
    recall_jobs();
    link_destroy(&router->link);
    incidents_drop_asks(supervisor.incidents);
    rollout_forget_asks();
    forget_health_told();
    TAILQ_FOREACH (child, &supervisor.children, entry)
        release_worker(child);
    if (early)
        count_failure(router->created_ns);
    else
        state.backoff = (struct backoff){0};
    if (!supervisor_is_stopping())
        log_warning("the router is being replaced, and the workers with it; connections are lost, "
                    "but the listeners stay open");
}

static void start(void)
{
    static const char *const arguments[] = {"mwpool", ROUTER_ARGUMENT, NULL};
    struct child_limits limits = {
        .boot_ns = MAX(supervisor.config->router_timeout_ns, BOOT_LIMIT_MIN_NS),
        .close_ns = EXIT_LIMIT_NS,
        .evidence_ns = 2 * EVIDENCE_LIMIT_NS,
    };
    int link_fd = -1;
    struct child *router = child_create(ROLE_ROUTER, NULL, &limits, router_on_message, &link_fd);

    /* Not by its path: after an upgrade that would be another program than this one. */
    if (router != NULL &&
        !process_spawn(router, link_fd, &(struct program){"/proc/self/exe", arguments}))
        child_destroy(&router);
    fd_close(&link_fd);
    if (router == NULL) {
        log_error("cannot start a router: %s", strerror(errno));
        count_failure(clock_now_ns());
        return;
    }
    supervisor.router = router;
    state.routes_sent = false;
    state.missed_a_message = false;
    router_ponged(); /* its predecessor never will */
    router_send_settings();
    listeners_send();
    owner_send_connection();
}

static void free_routers(bool all)
{
    for (struct child *child = TAILQ_FIRST(&supervisor.children), *next; child; child = next) {
        next = TAILQ_NEXT(child, entry);
        if (child->role != ROLE_ROUTER || (!all && child->life.state != CHILD_GONE))
            continue;
        if (child == supervisor.router)
            supervisor.router = NULL;
        child_destroy(&child);
    }
}

void router_reconcile(void)
{
    /* A dead router's link fails too; hearing of that first spares it a false incident. */
    if (state.missed_a_message && router_is_up())
        link_receive(supervisor.router->link);
    if (state.missed_a_message && router_is_up())
        exit_abort(supervisor.router,
                   &(struct exit_cause){.kind = INCIDENT_WEDGED,
                                        .account = "stopped taking the supervisor's messages"});
    free_routers(false);
    if (supervisor.router == NULL && !supervisor.checking && !supervisor_is_stopping() &&
        supervisor_time_has_come(state.backoff.resume_ns))
        start();
    router_inform();
}

void router_release(void)
{
    free_routers(true);
    routes_release(&state.routes);
    unserved_release();
}
