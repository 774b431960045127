/* job_calls.c: take job.get, job.cancel and job.retry through the driver, and answer each with the
 * job as it is then stored. */
#include "services/jobs/engine/job_calls.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "services/jobs/engine/arguments.h"
#include "services/jobs/engine/attempts.h"
#include "services/jobs/engine/replies.h"
#include "services/jobs/engine/waiters.h"

struct job_call {
    struct mw_request *request;
    const char *id;
    bool has_changed;
    int64_t cancelled_attempt;
    struct buf progress, space; /* what a change puts in the job */
};

/* NULL once the request has been refused. */
static struct job_call *create(struct mw_request *request)
{
    const char *id = NULL;

    if (!MW_ARGS(request, MW_ARG(id)) || !arguments_check_id(request, id))
        return NULL;

    struct job_call *call = xcalloc(1, sizeof(*call));
    call->request = request;
    call->id = id;
    return call;
}

static void destroy(struct job_call *call)
{
    buf_release(&call->progress);
    buf_release(&call->space);
    free(call);
}

static void show(void *context, const struct job *job, const struct job_fault *fault)
{
    struct job_call *call = context;

    if (reply_unless_found(call->request, call->id, job, fault))
        reply_job(call->request, job);
    destroy(call);
}

void job_get(struct mw_request *request)
{
    struct job_call *call = create(request);

    if (call != NULL)
        job_driver.read(call->id, show, call);
}

static bool apply(struct job_call *call, struct job *job, enum job_event_kind kind)
{
    const struct job_event event = {kind, .progress = buf_span(&call->progress),
                                    .fits = job_driver.fits};
    const bool changes = mw_service_caller_may_call(call->request, job->method) &&
                         job_verdict(job, &event, job_now_ms(), &call->space);

    call->has_changed |= changes;
    return changes;
}

static bool cancel(void *context, struct job *job)
{
    struct job_call *call = context;
    const struct span progress = attempts_progress(job);

    buf_clear(&call->progress);
    buf_append(&call->progress, progress.data, progress.size);
    if (job->state == JOB_RUNNING)
        call->cancelled_attempt = job->attempts;
    return apply(call, job, JOB_CANCEL);
}

static void on_cancelled(void *context, const struct job *job, const struct job_fault *fault)
{
    struct job_call *call = context;
    const struct attempt *attempt = attempt_find(call->id);

    if (job != NULL && call->has_changed) {
        if (attempt != NULL && attempt->number == call->cancelled_attempt)
            attempt_cancel(attempt);
        if (job->state == JOB_CANCELLED) /* or it has been retried already */
            waiters_announce_end(job);
    }
    show(call, job, fault);
}

void job_cancel(struct mw_request *request)
{
    struct job_call *call = create(request);

    if (call != NULL)
        job_driver.edit(call->id, cancel, on_cancelled, call);
}

static bool retry(void *call, struct job *job)
{
    return apply(call, job, JOB_RETRY);
}

static void on_retried(void *context, const struct job *job, const struct job_fault *fault)
{
    struct job_call *call = context;

    if (job == NULL || job->state != JOB_DONE || call->has_changed) {
        show(call, job, fault);
        return;
    }
    if (reply_unless_found(call->request, call->id, job, fault))
        refuse(call->request, MW_BAD_REQUEST,
               "the job \"%s\" is done; only one that has failed or was cancelled can be retried",
               call->id);
    destroy(call);
}

void job_retry(struct mw_request *request)
{
    struct job_call *call = create(request);

    if (call != NULL)
        job_driver.edit(call->id, retry, on_retried, call);
}
