/* nats.c: the NATS bridge's life. It is the one worker of the pool mwpool.nats, so nothing that
 * NATS does can reach a local caller. */
#include <mwpool/service.h>

#include "base/clock.h"
#include "services/jobs/engine/attempts.h"
#include "services/jobs/engine/engine.h"
#include "services/jobs/jetstream/claims.h"
#include "services/jobs/jetstream/shared_jobs.h"
#include "services/nats/calls.h"
#include "services/nats/group.h"
#include "services/nats/mirror.h"
#include "services/nats/mirror_queue.h"
#include "services/nats/settings.h"

static int64_t leave_by_ns;

static void tend(void)
{
    mirror_report_gap();
    shared_jobs_tend();
}

static void on_link_change(void)
{
    const struct endpoint_text trouble = link_trouble();

    mw_service_set_trouble("link", link_is_up()              ? NULL
                                   : trouble.text[0] != '\0' ? trouble.text
                                                             : "the bridge has yet to reach NATS");
    if (!link_is_up())
        return;
    shared_jobs_reconnect();
    tend();
}

static void on_reload(void)
{
    settings_update();
    link_reload();
    if (!mirror_update())
        mw_log(NULL, MW_LOG_ERROR, "cannot subscribe to the `events`: %s", mw_last_error());
    on_link_change();
}

static void *open_bridge(void *context UNUSED)
{
    if (!mirror_update()) {
        mw_boot_error("cannot subscribe to the `events`: %s", mw_last_error());
        return NULL;
    }
    mw_service_on_reload(on_reload);
    calls_open();
    if (!shared_jobs_open() || !group_open(tend) || !link_open(calls_receive, on_link_change))
        return NULL;
    on_link_change();
    return &settings;
}

static void close_bridge(void *handle UNUSED, void *context UNUSED)
{
    calls_close();
    mirror_queue_flush();
    link_close();
}

static bool load(void)
{
    return settings_load() && engine_load();
}

static void drain(void)
{
    leave_by_ns = clock_now_ns() + LEAVE_PATIENCE_S * SECOND;
    group_leave();
    engine_stop();
    group_watch_closely();
}

static bool is_drained(void)
{
    const bool expects_calls = link_is_in_group() && clock_now_ns() < leave_by_ns;

    return attempts_are_answered() &&
           (!link_is_up() || (!expects_calls && !calls_are_pending() && !claims_are_pending()));
}

MW_MODULE(.load = load, .draining = drain, .drained = is_drained,
          .resources = MW_RESOURCES({.name = "nats", .open = open_bridge, .close = close_bridge}));
