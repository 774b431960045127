/* store.c: the job store's life. It is the one worker of the pool mwpool.store, so nothing that it
 * waits for delays a call. It makes no file until there is something to keep, and a file that it
 * cannot use fails only its own methods. */
#include <mwpool/service.h>

#include "services/jobs/engine/attempts.h"
#include "services/jobs/engine/engine.h"
#include "services/jobs/engine/waiting.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/driver.h"
#include "services/jobs/sqlite/history.h"
#include "services/jobs/sqlite/replay.h"
#include "services/jobs/sqlite/rescue.h"
#include "services/jobs/sqlite/settings.h"

static bool has_work(void)
{
    return db_exists() || store_settings.events.size > 0;
}

static void on_new_pools(void *context UNUSED, const struct mw_event *event UNUSED)
{
    (void)driver_refresh_catalog(true);
}

static void on_new_settings(void)
{
    store_settings_update();
    if (!history_subscribe())
        mw_log(NULL, MW_LOG_ERROR, "cannot subscribe to jobs.events: %s", mw_last_error());
    if (has_work())
        batch_soon();
}

/* The router reads our channel only once every pool has booted. */
static void on_router_heard(void *context UNUSED, const struct mw_answer *answer)
{
    if (mw_answer_code(answer) == MW_OK)
        batch_soon();
}

static void *open_store(void *context UNUSED)
{
    mw_service_on_reload(on_new_settings);
    batch_open();
    waiting_open(driver_count_waiting);
    if (!engine_open())
        return NULL;
    if (!history_subscribe() || mw_subscribe("mwpool/reload", on_new_pools, NULL, NULL) != MW_OK ||
        (has_work() && mw_call_start(NULL, "pool.methods", mw_nil(), NULL, on_router_heard, NULL,
                                     NULL) != MW_OK)) {
        mw_boot_error("cannot reach the router: %s", mw_last_error());
        return NULL;
    }
    return &store_settings;
}

static void close_store(void *handle UNUSED, void *context UNUSED)
{
    engine_stop();
    if (engine_server_stops())
        history_end();
    batch_close();
    rescue_close();
    db_close();
}

static bool load(void)
{
    /* Only this thread uses it, and its locks and memory statistics would cost at every malloc. */
    (void)sqlite3_config(SQLITE_CONFIG_SINGLETHREAD);
    (void)sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    return store_settings_load() && engine_load();
}

static const struct mw_method methods[] = {
    {"event.history", event_history,
     "List kept events, oldest first: [{glob, since, cursor, through}].", .deferred = true,
     .idempotent = true},
    {"event.mark", event_mark, "Fire a mark, and give its place in the history: [token].",
     .deferred = true},
    {NULL},
};

static const struct mw_resource resources[] = {{"job store", open_store, close_store}, {NULL}};

MW_MODULE(.methods = methods, .resources = resources, .load = load, .draining = engine_stop,
          .drained = attempts_are_answered);
