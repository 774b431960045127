/* stop.c: take the server through the phases of a stop. Runs in the supervisor. */
#include "supervisor/stop.h"

#include "base/text.h"
#include "channel/awaited.h"
#include "supervisor/children/child.h"
#include "supervisor/children/generation.h"
#include "supervisor/children/router_child.h"
#include "supervisor/notify.h"
#include "supervisor/owner.h"
#include "supervisor/reload/rollout.h"

/* For the router to answer abandoned requests, and again for their handlers to let go. */
#define GRACE_NS (250 * MILLISECOND)
#define FLUSH_LIMIT_NS (2 * SECOND)

/* The children's own deadlines come first. This many times close_timeout covers all the steps of
 * a worker and then of its template, and ends the wait for one that a debugger holds. */
#define CLOSE_TIMEOUTS_IN_ALL 9

/* Without a shutdown_timeout the router keeps the time. This long after what it last said, it is
 * taken to have failed in that. */
#define ROUTER_PATIENCE_NS (30 * SECOND)

#define LOG_GAP_NS (30 * SECOND)

static struct {
    int64_t abandon_ns; /* the latest end of the draining */
    int64_t entered_ns; /* the present phase */
    int64_t log_due_ns;
    int64_t sites_due_ns; /* until when their clients are waited for */
    bool abandoned;
    bool quiet;
    bool hurried;
    bool sites_go_on;
    bool services_retired;
} stop;

static void enter(enum phase phase)
{
    supervisor.phase = phase;
    stop.entered_ns = clock_now_ns();
    alarm_hasten(&supervisor.wake, stop.entered_ns);
}

/* The pool whose application this service serves, or NULL. */
static const struct config_pool *site_behind(const struct config_pool *service)
{
    const struct config *config = supervisor.config;

    for (size_t i = 0; service->listener != NULL && i < config->listener_count; i++) {
        const struct config_listener *listener = &config->listeners[i];

        if (listener->web != NULL && strcmp(listener->name, service->listener) == 0)
            return config_find_pool(config, listener->web);
    }
    return NULL;
}

static bool has_site_clients(void)
{
    const struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry)
        if (child->has_callers && child->life.state == CHILD_SERVING)
            return true;
    return false;
}

/* Other doors serve probes and jobs to the last. A site's lets nobody else in, but its clients may
 * be half way through a request or a reply. Returns the longest timeout of a site, or 0. */
static int64_t drain_sites(void)
{
    int64_t timeout_ns = 0;
    struct pool *pool;
    struct child *worker;

    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        const struct config_pool *site =
            pool->serving != NULL ? site_behind(pool->serving->config) : NULL;

        if (site == NULL)
            continue;
        timeout_ns = MAX(timeout_ns, site->timeout_ns);
        TAILQ_FOREACH (worker, &pool->serving->workers, sibling)
            generation_drain_service(worker);
    }
    return timeout_ns;
}

void stop_begin(int exit_status)
{
    const struct config *config = supervisor.config;
    struct stop_terms terms = {NEVER};

    if (supervisor_is_stopping())
        return;
    if (exit_status == 0)
        log_info("stopping");
    supervisor.exit_status = exit_status;
    enter(PHASE_DRAINING);
    rollout_cancel();
    stop.sites_due_ns = stop.entered_ns + drain_sites();
    stop.sites_go_on = terms.sites_go_on = has_site_clients();
    if (config->has_shutdown_timeout)
        stop.abandon_ns = stop.sites_due_ns = terms.shutdown_ns =
            stop.entered_ns + config->shutdown_timeout_ns;
    else
        stop.abandon_ns = stop.sites_due_ns + ROUTER_PATIENCE_NS;
    notify_stopping("Stopping", stop.abandon_ns);
    router_send(TO_ROUTER_STOP, LINK_HEAD(terms), (struct span){0});
}

void stop_router_awaits(const struct awaited *awaited)
{
    const int64_t now_ns = clock_now_ns();
    struct buf status = {0};

    if (awaited == NULL || awaited->calls + awaited->jobs == 0 ||
        supervisor.phase != PHASE_DRAINING)
        return;
    if (!supervisor.config->has_shutdown_timeout)
        stop.abandon_ns = MAX(MAX(awaited->due_ns, stop.sites_due_ns), now_ns) + ROUTER_PATIENCE_NS;
    buf_printf(&status, "Stopping: ");
    awaited_describe(&status, awaited, now_ns);
    notify_stopping(buf_text(&status), stop.abandon_ns);
    if (now_ns >= stop.log_due_ns) {
        buf_clear(&status);
        awaited_describe(&status, awaited, now_ns);
        log_info("%s; a second signal stops at once", buf_text(&status));
        stop.log_due_ns = now_ns + LOG_GAP_NS;
    }
    buf_release(&status);
}

void stop_router_is_quiet(void)
{
    stop.quiet = true;
}

static void abandon_requests(void)
{
    if (!stop.abandoned && !stop.quiet)
        router_send(TO_ROUTER_ABANDON, (struct span){0}, (struct span){0});
    stop.abandoned = true;
}

static bool is_closing(const struct child *child)
{
    return child->role != ROLE_ROUTER && child_is_present(child) &&
           (!child->generation->pool->service || stop.services_retired);
}

/* The longest close_timeout of those that have yet to close; 0 if there are none. */
static int64_t longest_close_ns(void)
{
    const struct child *child;
    int64_t close_ns = 0;

    TAILQ_FOREACH (child, &supervisor.children, entry)
        if (is_closing(child))
            close_ns = MAX(close_ns, child->limits.close_ns);
    return close_ns;
}

/* When a worker that still has a request is killed. */
static int64_t let_go_due_ns(int64_t close_ns)
{
    return GRACE_NS + (supervisor.config->has_shutdown_timeout
                           ? MAX(stop.abandon_ns, stop.entered_ns)
                           : stop.entered_ns + close_ns);
}

static int64_t closed_due_ns(int64_t close_ns)
{
    return let_go_due_ns(close_ns) + CLOSE_TIMEOUTS_IN_ALL * close_ns + SECOND;
}

/* Users' pools close first, so that the services see the last of their answers and events. */
static void retire_pools(bool services_too)
{
    struct pool *pool;

    if (services_too)
        router_send(TO_ROUTER_STOP_SERVICES, (struct span){0}, (struct span){0});
    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        generation_retire(&pool->next);
        if (services_too || !pool->service)
            generation_retire(&pool->serving);
    }
    stop.services_retired = services_too;
    enter(PHASE_CLOSING);
    notify_stopping("Stopping: closing the workers", closed_due_ns(longest_close_ns()));
}

static void kill_pools(void)
{
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->role != ROLE_ROUTER)
            child_kill(child);
    }
}

void stop_at_once(void)
{
    if (stop.hurried || supervisor.phase == PHASE_DONE)
        return;
    if (owner_pid() == 0) /* else the line before has said why */
        log_warning("stopping at once");
    stop.hurried = true;
    if (supervisor.phase == PHASE_DRAINING)
        abandon_requests();
    if (supervisor.phase <= PHASE_CLOSING)
        retire_pools(true);
    kill_pools();
}

void stop_dead(int exit_status)
{
    supervisor.exit_status = MAX(supervisor.exit_status, exit_status);
    enter(PHASE_DONE);
    rollout_cancel();
}

static void advance_draining(void)
{
    if (stop.sites_go_on && (!has_site_clients() || supervisor_time_has_come(stop.sites_due_ns))) {
        router_send(TO_ROUTER_STOP_SITES, (struct span){0}, (struct span){0});
        stop.sites_go_on = false;
    }
    if (stop.quiet || supervisor.router == NULL) {
        retire_pools(false);
    } else if (supervisor_time_has_come(stop.abandon_ns)) {
        if (!stop.abandoned)
            log_warning("%s; the requests that are left are lost",
                        supervisor.config->has_shutdown_timeout
                            ? "shutdown_timeout has passed"
                            : "the router has not ended them in time");
        abandon_requests();
        if (supervisor_time_has_come(stop.abandon_ns + GRACE_NS))
            retire_pools(false);
    }
}

static void advance_closing(void)
{
    const int64_t close_ns = longest_close_ns();
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (is_closing(child) && child->life.state == CHILD_DRAINING && !child->drained &&
            supervisor_time_has_come(let_go_due_ns(child->limits.close_ns)))
            child_kill(child);
    }
    if (close_ns == 0 && !stop.services_retired)
        retire_pools(true);
    else if (close_ns == 0)
        enter(PHASE_FLUSHING);
    else if (supervisor_time_has_come(closed_due_ns(close_ns)))
        kill_pools();
}

static void advance_flushing(void)
{
    bool overdue =
        supervisor_time_has_come(stop.entered_ns + (stop.hurried ? GRACE_NS : FLUSH_LIMIT_NS));
    bool waiting = false;
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (overdue)
            child_kill(child);
        else
            child_event(child, ON_CLOSE);
        waiting |= child_is_present(child);
    }
    if (!waiting)
        enter(PHASE_DONE);
}

void stop_advance(void)
{
    if (supervisor.phase == PHASE_DRAINING)
        advance_draining();
    else if (supervisor.phase == PHASE_CLOSING)
        advance_closing();
    else if (supervisor.phase == PHASE_FLUSHING)
        advance_flushing();
}
