/* notify.c: speak systemd's notification protocol. Runs in the supervisor. */
#include "supervisor/notify.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>

#include "base/alloc.h"
#include "supervisor/children/router_child.h"
#include "supervisor/owner.h"

#define PINGS_PER_INTERVAL 4
#define STATUS_GAP_NS SECOND
#define STOP_MARGIN_NS (30 * SECOND) /* for the next word to come, or for the last cleanups */

static struct {
    bool enabled;
    int64_t ping_gap_ns;
    struct alarm ping;
    char status[POOL_NAME_SIZE + 64];
    int64_t status_due_ns;
} notify;

static void ping(void *owner UNUSED)
{
    router_ping();
    alarm_set(&notify.ping, clock_now_ns() + notify.ping_gap_ns);
}

void notify_start(void)
{
    uint64_t interval_us = 0;

    notify.enabled = !supervisor.checking && owner_pid() == 0 && getenv("NOTIFY_SOCKET") != NULL;
    alarm_init(&notify.ping, supervisor.loop, ping, NULL);
    if (notify.enabled && sd_watchdog_enabled(0, &interval_us) > 0) {
        notify.ping_gap_ns = (int64_t)interval_us * MICROSECOND / PINGS_PER_INTERVAL;
        ping(NULL);
    }
}

void notify_finish(void)
{
    alarm_set(&notify.ping, NEVER);
}

static void tell(const char *state)
{
    int result = notify.enabled ? sd_notify(0, state) : 0;

    if (result < 0)
        log_warning("cannot notify systemd: %s", strerror(-result));
}

void notify_ready(void)
{
    tell("READY=1");
    notify.status_due_ns = 0;
}

void notify_reloading(void)
{
    char state[64];

    snprintf(state, sizeof(state), "RELOADING=1\nMONOTONIC_USEC=%" PRId64,
             clock_now_ns() / MICROSECOND);
    tell(state);
}

void notify_stopping(const char *status, int64_t due_ns)
{
    const int64_t wait_ns = MAX(due_ns - clock_now_ns(), 0) + STOP_MARGIN_NS;
    char *state = xasprintf("STOPPING=1\nSTATUS=%s\nEXTEND_TIMEOUT_USEC=%" PRId64, status,
                            wait_ns / MICROSECOND);

    tell(state);
    free(state);
}

void notify_alive(void)
{
    tell("WATCHDOG=1");
}

void notify_status(void)
{
    const struct child *child;
    const struct pool *pool;
    char status[sizeof(notify.status)];
    unsigned workers = 0;

    if (!notify.enabled || supervisor.phase != PHASE_SERVING ||
        clock_now_ns() < notify.status_due_ns)
        return;
    TAILQ_FOREACH (child, &supervisor.children, entry)
        workers += child->routed && child->life.state == CHILD_SERVING &&
                   !child->generation->pool->service;
    snprintf(status, sizeof(status), "STATUS=Serving with %u worker%s", workers,
             workers == 1 ? "" : "s");
    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        if (backoff_is_looping(&pool->backoff))
            snprintf(status, sizeof(status), "STATUS=Pool %s is in a crash loop", pool->name);
    }
    if (strcmp(status, notify.status) == 0)
        return;
    memcpy(notify.status, status, sizeof(status));
    notify.status_due_ns = clock_now_ns() + STATUS_GAP_NS;
    tell(status);
}
