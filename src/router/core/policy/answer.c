/* answer.c: give a request its one answer, from whatever state it is in. */
#include <assert.h>
#include <stdio.h>

#include "router/core/policy/policy.h"
#include "wire/typed.h"
#include "wire/web.h"

static void cancel_children(struct attempt *attempt)
{
    while (!TAILQ_EMPTY(&attempt->children))
        answer_error(&TAILQ_FIRST(&attempt->children)->request, MW_CANCELLED,
                     "the request that made this call has ended");
}

/* Or each 404 of a published API would pass for a failure of the service. */
static enum mw_code counted_code(const struct wire_error *error)
{
    if (error == NULL)
        return MW_OK;
    return error->code == MW_HANDLER && error->status / 100 == 4 ? MW_BAD_REQUEST : error->code;
}

static void account(struct core *core, const struct request *request,
                    const struct wire_error *error, struct span result)
{
    int64_t took_ns = core->now_ns - request->arrived_ns;

    if (request->class == CLASS_RESERVE)
        return;
    if (request->method != NULL)
        stats_record(&request->method->stats, counted_code(error), took_ns, core->now_ns);
    if (core->settings.access_log) {
        const struct call call = {
            .connection = request->connection, .method = request->name, .meta = request->meta};

        access_log_write(&call, error, request->id, took_ns,
                         request->http_status != 0 ? request->http_status
                                                   : web_piece_status(result));
    }
}

/* A job's service hears only once the handler has let go, so that it can start no second one. */
static void deliver(struct request *request, const struct wire_error *error, struct span result)
{
    if (request->class == CLASS_JOB && request->state == REQUEST_CANCELLING) {
        assert(error != NULL); /* a result ends its attempt first */
        error_pack(&as_job(request)->withheld, error);
        as_job(request)->withheld_code = error->code;
        request->connection->core->answered++;
    } else {
        connection_answer(request->connection, &request->to, error, result);
    }
}

static void tell(struct request *request, enum record_type type)
{
    struct attempt *attempt = &request->attempt;
    struct core *core = worker_core(attempt->worker);

    if (request_may_be_quiet(request))
        attempt->timed_ns = attempt->progress_ns = core->now_ns;
    if (attempt->told_ns == 0)
        attempt->told_ns = core->now_ns;
    control_ring_signal(attempt->worker, type, attempt->id);
    deadline_update(core, request);
    if (request_is_called_off(request))
        cancel_children(attempt);
}

void answer_call_off(struct request *request)
{
    if (!request->attempt.site || request->attempt.is_overdue)
        return;
    request->attempt.is_overdue = true;
    tell(request, RECORD_OVERDUE);
}

/* The request has just been answered with this code. */
static void let_go(struct core *core, struct request *request, enum mw_code code)
{
    if (request->state == REQUEST_DONE)
        request_destroy(core, request);
    else if (!request->attempt.site || code == MW_CANCELLED)
        tell(request, RECORD_CANCEL);
    else if (code != MW_OK)
        answer_call_off(request);
}

/* Its handler may as well stop, once all the callers that it has yet to answer have gone. */
static void cancel_if_unwanted(struct batch_request *batch)
{
    if (batch->present == 0 || batch->unanswered > 0 || request_is_answered(&batch->request))
        return;
    request_move(&batch->request, MOVE_ANSWER);
    let_go(worker_core(batch->request.attempt.worker), &batch->request, MW_CANCELLED);
}

static void answer(struct request *request, struct wire_error *error, struct span result)
{
    struct batch_request *batch = request->batch;
    struct request_id id;

    request_move(request, MOVE_ANSWER);
    struct core *core = request->connection->core;
    if (batch != NULL)
        batch->unanswered--;
    if (error != NULL) {
        id = request_id_text(request->id);
        error->request = id.text;
        error->attempts = request->attempts;
    }
    account(core, request, error, result);
    deliver(request, error, result);
    if (error != NULL)
        error->request = NULL;
    request_leave_connection(request);
    let_go(core, request, error != NULL ? error->code : MW_OK);
    if (batch != NULL)
        cancel_if_unwanted(batch);
}

/* An error whose data cannot be spelled still says more than one about the spelling would. */
static void answer_plainly(struct request *request, const struct wire_error *error,
                           struct span result)
{
    struct core *core = request->connection->core;
    struct wire_error told = error != NULL ? *error : (struct wire_error){.started = true};
    struct buf plain = {0}, message = {0};
    const struct plain_outcome outcome =
        error != NULL ? connection_spell_plainly(core, &plain, error->data, AROUND_ERROR_DATA)
                      : connection_spell_plainly(core, &plain, result, AROUND_RESULT);

    if (outcome.code != MW_OK && error != NULL) {
        buf_append(&message, error->message.data, error->message.size);
        buf_printf(&message, " (its data %s, and was left out)", outcome.why);
        told.message = buf_span(&message);
    } else if (outcome.code != MW_OK) {
        buf_printf(&message, "the result %s", outcome.why);
        told.message = buf_span(&message);
        told.code = outcome.code == MW_TOO_LARGE ? MW_TOO_LARGE : MW_HANDLER;
    }
    told.data = buf_span(&plain);
    if (told.code == MW_OK)
        answer(request, NULL, buf_span(&plain));
    else
        answer(request, &told, NO_SPAN);
    buf_release(&message);
    buf_release(&plain);
}

static void answer_batch(struct request *batch, const struct wire_error *error)
{
    struct request *member;

    request_move(batch, MOVE_ANSWER);
    FOR_EACH_MEMBER (member, as_batch(batch)) {
        assert(error != NULL); /* results come one by one */
        struct wire_error own = *error;

        if (!request_is_answered(member))
            answer_request(member, &own, NO_SPAN);
    }
    let_go(worker_core(batch->attempt.worker), batch, MW_CANCELLED);
}

void answer_request(struct request *request, struct wire_error *error, struct span result)
{
    if (request->class == CLASS_BATCH)
        answer_batch(request, error);
    else if (!request->to.typed && !request->to.notification &&
             typed_is_in(error != NULL ? error->data : result))
        answer_plainly(request, error, result);
    else
        answer(request, error, result);
}

/* Takes a request out of wherever it waits. An offer may turn out to have started. */
static void take_out(struct request *request)
{
    if (request->state == REQUEST_QUEUED)
        queue_remove(request);
    else if (request->state == REQUEST_OFFERED)
        offer_withdraw(request);
    else if (request->state == REQUEST_ASKED)
        queue_remove_asked(request);
}

void answer_error(struct request *request, enum mw_code code, const char *format, ...)
{
    char message[REASON_SIZE];
    va_list args;

    if (request_is_answered(request))
        return;
    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);

    bool asked = request->state == REQUEST_ASKED;
    take_out(request);
    /* A job is tried again here only after an attempt that had no effect. */
    const bool started =
        request->class == CLASS_JOB ? request_is_running(request) : asked || request->attempts > 0;
    struct wire_error error = {.code = code, .started = started, .message = span_of(message)};
    answer_request(request, &error, NO_SPAN);
}

void answer_early(struct request *request, struct span result)
{
    struct attempt *attempt = &request->attempt;

    attempt->opened_ns = worker_core(attempt->worker)->now_ns;
    if (!request_is_answered(request))
        answer_request(request, NULL, result);
    else if (!attempt->is_overdue)
        attempt->told_ns = 0; /* its caller has left, but what remains was never for the caller */
    deadline_update(worker_core(attempt->worker), request);
}

void answer_keep_result(struct request *request, struct span result)
{
    if (request->class != CLASS_JOB || as_job(request)->withheld_code != MW_CANCELLED)
        return;
    buf_clear(&as_job(request)->withheld);
    buf_append(&as_job(request)->withheld, result.data, result.size);
    as_job(request)->withheld_code = MW_OK;
}

bool answer_end_attempt(struct request *request)
{
    struct core *core = worker_core(request->attempt.worker);
    struct batch_request *batch = request->batch;

    attempt_end(request);
    cancel_children(&request->attempt);
    if (batch != NULL)
        cancel_if_unwanted(batch);
    if (request->class == CLASS_BATCH && request->state == REQUEST_UNPLACED)
        request_move(request, MOVE_ANSWER);
    if (request->state != REQUEST_DONE)
        return true;
    request_destroy(core, request);
    return false;
}
