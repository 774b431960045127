/* store.c: the job store's methods and its life. It is the one worker of the pool mwpool.store, so
 * nothing that it waits for delays a call. It makes no file until there is something to keep, and
 * a file that it cannot use fails only its own methods. */
#include <signal.h>

#include <mwpool/service.h>

#include "attempts.h"
#include "batch.h"
#include "clock.h"
#include "db.h"
#include "feeder.h"
#include "history.h"
#include "listing.h"
#include "orders.h"
#include "record.h"
#include "replay.h"
#include "services/common/util.h"
#include "settings.h"
#include "waiters.h"

static bool server_stops;

static void stop_feeding(void)
{
    feeder_stop();
    waiters_dismiss_idle();
}

static void on_stopping(void *context UNUSED, const struct mw_event *event)
{
    if (mw_event_missed(event) > 0)
        return;
    server_stops = true;
    stop_feeding();
}

static void on_reload(void *context UNUSED, const struct mw_event *event UNUSED)
{
    catalog_expire();
}

/* The router reads our channel only once every pool has booted. */
static void on_router_heard(void *context UNUSED, const struct mw_answer *answer)
{
    if (mw_answer_code(answer) == MW_OK)
        batch_soon();
}

static void *open_store(void *context UNUSED)
{
    (void)signal(SIGXFSZ, SIG_IGN); /* a limit on the size of files is a full disk like any other */
    batch_open();
    if (!history_open())
        return NULL;

    bool has_work = db_exists() || settings.events.size > 0;
    if (mw_subscribe("mwpool/stopping", on_stopping, NULL, NULL) != MW_OK ||
        mw_subscribe("mwpool/reload", on_reload, NULL, NULL) != MW_OK ||
        mw_service_subscribe_typed("mwpool/job/progress", attempts_note_progress, NULL, NULL) !=
            MW_OK ||
        (has_work && mw_call_start(NULL, "pool.methods", mw_nil(), NULL, on_router_heard, NULL,
                                   NULL) != MW_OK)) {
        mw_boot_error("cannot reach the router: %s", mw_last_error());
        return NULL;
    }
    return &settings;
}

static void close_store(void *handle UNUSED, void *context UNUSED)
{
    feeder_stop();
    if (server_stops)
        history_end();
    batch_close();
    db_close();
}

#define READER .deferred = true, .idempotent = true

static const struct mw_method methods[] = {
    {"job.submit", job_submit,
     "Store a job, to be run later: [method, params, {id, kwargs, delay_ms, retries, backoff_ms}].",
     .deferred = true, .typed_ = true},
    {"job.get", job_get, "Describe a job: [id].", READER},
    {"job.wait", job_wait, "Describe a job once it has ended: [id] or [id, timeout_ms].", READER,
     .timeout_ms = YEAR_MS},
    {"job.cancel", job_cancel, "End a job that is queued or running: [id].", .deferred = true},
    {"job.retry", job_retry, "Queue a failed or cancelled job again: [id].", .deferred = true},
    {"job.list", job_list,
     "List jobs, newest first: [{state, method, since, until, limit, cursor}].", READER},
    {"job.counts", job_counts, "Count the jobs in each state.", READER},
    {"event.history", event_history,
     "List kept events, oldest first: [{glob, since, cursor, through}].", READER},
    {"event.mark", event_mark, "Fire a mark, and give its place in the history: [token].",
     .deferred = true},
    {NULL},
};

static const struct mw_resource resources[] = {{"job store", open_store, close_store}, {NULL}};

MW_MODULE(.methods = methods, .resources = resources, .load = settings_read,
          .draining = stop_feeding, .drained = attempts_are_over);
