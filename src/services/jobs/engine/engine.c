/* engine.c: declare the job.* methods, and follow the server's events. */
#include "services/jobs/engine/engine.h"

#include <mwpool/service.h>

#include "services/jobs/engine/attempts.h"
#include "services/jobs/engine/job_calls.h"
#include "services/jobs/engine/listing.h"
#include "services/jobs/engine/submit.h"
#include "services/jobs/engine/waiters.h"

static const struct mw_method methods[] = {
    {"job.submit", job_submit,
     "Store a job, to be run later: [method, params, {id, kwargs, delay_ms, retries, backoff_ms}].",
     .typed_ = true},
    {"job.get", job_get, "Describe a job: [id].", .idempotent = true},
    {"job.wait", job_wait, "Describe a job once it has ended: [id] or [id, timeout_ms].",
     .idempotent = true, .timeout_ms = WAIT_TIMEOUT_MS},
    {"job.cancel", job_cancel, "End a job that is queued or running: [id]."},
    {"job.retry", job_retry, "Queue a failed or cancelled job again: [id]."},
    {"job.list", job_list,
     "List jobs, newest first: [{state, method, since, until, limit, cursor}].",
     .idempotent = true},
    {"job.counts", job_counts, "Count the jobs in each state.", .idempotent = true},
};

static bool has_stopped, server_stops;

bool engine_load(void)
{
    (void)job_now_ms(); /* in the template, so that a later worker knows of the steps before it */
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        struct mw_method method = methods[i];

        method.deferred = true;
        method.timeout_ms = MAX(method.timeout_ms, job_driver.call_timeout_ms);
        if (!mw_add_method(&method, sizeof(method)))
            return false;
    }
    return true;
}

static void on_stopping(void *context UNUSED, const struct mw_event *event)
{
    if (mw_event_missed(event) > 0)
        return;
    server_stops = true;
    engine_stop();
}

bool engine_open(void)
{
    if (mw_subscribe("mwpool/stopping", on_stopping, NULL, NULL) == MW_OK &&
        mw_service_subscribe_typed("mwpool/job/progress", attempts_note_progress, NULL, NULL) ==
            MW_OK)
        return true;
    mw_boot_error("cannot subscribe: %s", mw_last_error());
    return false;
}

void engine_stop(void)
{
    if (has_stopped)
        return;
    has_stopped = true;
    waiters_dismiss_idle();
}

bool engine_has_stopped(void)
{
    return has_stopped;
}

bool engine_server_stops(void)
{
    return server_stops;
}
