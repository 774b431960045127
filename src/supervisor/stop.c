/* stop.c: take the server through the phases of a stop. Runs in the supervisor. */
#include "supervisor/stop.h"

#include "base/text.h"
#include "supervisor/children/child.h"
#include "supervisor/children/generation.h"
#include "supervisor/children/router_child.h"
#include "supervisor/notify.h"
#include "supervisor/reload/rollout.h"

/* For the router to answer abandoned requests, and again for their handlers to let go. */
#define GRACE_NS (250 * MILLISECOND)
#define FLUSH_LIMIT_NS (2 * SECOND)

/* The children's own deadlines come first. This many times close_timeout covers all the steps of
 * a worker and then of its template, and ends the wait for one that a debugger holds. */
#define CLOSE_TIMEOUTS_IN_ALL 9

static struct {
    int64_t abandon_ns; /* the end of shutdown_timeout */
    int64_t entered_ns; /* the present phase */
    bool abandoned;
    bool quiet;
    bool hurried;
    bool services_retired;
} stop;

static void enter(enum phase phase)
{
    supervisor.phase = phase;
    stop.entered_ns = clock_now_ns();
    alarm_hasten(&supervisor.wake, stop.entered_ns);
}

void stop_begin(int exit_status)
{
    if (supervisor_is_stopping())
        return;
    if (exit_status == 0)
        log_info("stopping; requests that have started get %s",
                 text_duration(supervisor.config->shutdown_timeout_ns).text);
    supervisor.exit_status = exit_status;
    enter(PHASE_DRAINING);
    stop.abandon_ns = stop.entered_ns + supervisor.config->shutdown_timeout_ns;
    notify_stopping();
    rollout_cancel();
    router_send(TO_ROUTER_STOP, (struct span){0}, (struct span){0});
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

/* Users' pools close first, so that the services see the last of their answers and events. */
static void retire_pools(bool services_too)
{
    struct pool *pool;

    TAILQ_FOREACH (pool, &supervisor.pools, entry)
        if (services_too || !pool->service)
            generation_retire(&pool->serving);
    stop.services_retired = services_too;
    enter(PHASE_CLOSING);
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
    if (stop.hurried)
        return;
    log_warning("stopping at once");
    stop.hurried = true;
    if (supervisor.phase == PHASE_DRAINING)
        abandon_requests();
    if (supervisor.phase <= PHASE_CLOSING)
        retire_pools(true);
    kill_pools();
}

static void advance_draining(void)
{
    if (stop.quiet || supervisor.router == NULL) {
        retire_pools(false);
    } else if (supervisor_time_has_come(stop.abandon_ns)) {
        if (!stop.abandoned)
            log_warning("shutdown_timeout has passed; the requests that are left are lost");
        abandon_requests();
        if (supervisor_time_has_come(stop.abandon_ns + GRACE_NS))
            retire_pools(false);
    }
}

static void advance_closing(void)
{
    int64_t let_go_ns = MAX(stop.abandon_ns, stop.entered_ns) + GRACE_NS;
    int64_t close_ns = 0;
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->role == ROLE_ROUTER || !child_is_present(child) ||
            (child->generation->pool->service && !stop.services_retired))
            continue;
        close_ns = MAX(close_ns, child->limits.close_ns);
        if (child->life.state == CHILD_DRAINING && !child->drained &&
            supervisor_time_has_come(let_go_ns))
            child_kill(child);
    }
    if (close_ns == 0 && !stop.services_retired)
        retire_pools(true);
    else if (close_ns == 0)
        enter(PHASE_FLUSHING);
    else if (supervisor_time_has_come(let_go_ns + CLOSE_TIMEOUTS_IN_ALL * close_ns + SECOND))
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
