/* replies.c: see replies.h. */
#include "services/jobs/engine/replies.h"

#include "services/jobs/engine/attempts.h"
#include "wire/traceback.h"

void reply_fault(struct mw_request *request, const struct job_fault *fault)
{
    MW_FAIL(request, .code = fault->code, .not_started = !fault->may_be_stored, .type = "store",
            .message = fault->message);
}

bool refuse(struct mw_request *request, enum mw_code code, const char *format, ...)
{
    struct buf message = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&message, format, args);
    va_end(args);
    reply_fault(request, &(struct job_fault){code, buf_text(&message)});
    buf_release(&message);
    return false;
}

void reply_packed(struct mw_request *request, struct buf *result)
{
    if (result->failed)
        mw_fail(request, "store", "there is no memory for the answer");
    else
        mw_return(request, mw_encoded(result->data, result->size));
    buf_release(result);
}

bool reply_unless_found(struct mw_request *request, const char *id, const struct job *job,
                        const struct job_fault *fault)
{
    if (fault != NULL) {
        reply_fault(request, fault);
        return false;
    }
    return (job != NULL && mw_service_caller_may_call(request, job->method)) ||
           refuse(request, MW_NOT_FOUND, "there is no job \"%s\"", id);
}

void reply_job(struct mw_request *request, const struct job *job)
{
    struct job shown = *job;
    struct buf result = {0}, error = {0};

    shown.progress = attempts_progress(job);
    if (shown.progress.size + job->result.size + job->error.size >
        mw_setting("max_message").via.u64)
        shown.progress = (struct span){0};
    if (mw_service_read(request).hides_tracebacks)
        shown.error = traceback_leave_out_of_error(&error, job->error);
    job_pack(&result, &shown, false);
    result.failed |= error.failed;
    buf_release(&error);
    reply_packed(request, &result);
}
