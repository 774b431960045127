/* request.c: a request's birth and its one answer. */
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/large.h"
#include "router/core/internal.h"
#include "wire/typed.h"

struct request_id request_id_text(uint64_t id)
{
    struct request_id text;

    (void)snprintf(text.text, sizeof(text.text), REQUEST_ID_FORMAT, id);
    return text;
}

static struct span keep(char **next, struct span bytes)
{
    struct span copy = {*next, bytes.size};

    if (bytes.size > 0)
        memcpy(*next, bytes.data, bytes.size);
    *next += bytes.size;
    return copy;
}

static void adopt(struct request *request, const struct call *call)
{
    request->caller = call->caller;
    if (is_background(request))
        background_begin(call->client->core, request);
    else
        TAILQ_INSERT_TAIL(&call->client->core->calls, request, call_entry);
    if (call->parent != NULL) {
        request->parent = call->parent;
        request->depth = call->parent->depth + 1;
        TAILQ_INSERT_TAIL(&call->parent->children, request, child_entry);
    }
    if (call->blocks) {
        call->caller->blocked_on = request;
        worker_refresh(call->caller);
    }
}

static void disown(struct core *core, struct request *request)
{
    if (!is_background(request))
        TAILQ_REMOVE(&core->calls, request, call_entry);
    if (request->parent != NULL)
        TAILQ_REMOVE(&request->parent->children, request, child_entry);
    if (request->caller->blocked_on == request) {
        request->caller->blocked_on = NULL;
        worker_refresh(request->caller);
    }
    request->parent = NULL;
    request->caller = NULL;
}

struct request *request_create(const struct call *call)
{
    struct core *core = call->client->core;
    struct request *request =
        xmalloc(sizeof(*request) + call->to.envelope.size + call->job.size + call->method.size +
                call->meta.size + call->kwargs.size + call->params.size);
    char *next = request->bytes;

    large_advise(next, call->kwargs.size + call->params.size);
    *request = (struct request){
        .id = ++core->last_request,
        .client = call->client,
        .to = call->to,
        .kwargs_size = (uint32_t)call->kwargs.size,
        .earlier_attempts = call->earlier_attempts,
        .arrived_ns = core->now_ns,
        .caller_deadline_ns = call->timeout_ns > 0 ? core->now_ns + call->timeout_ns : NEVER,
        .timer.fire = deadline_fire,
    };
    request->to.envelope = keep(&next, call->to.envelope);
    request->job = keep(&next, call->job);
    request->name = keep(&next, call->method);
    request->meta = keep(&next, call->meta);
    request->params = keep(&next, call->kwargs);
    request->params.size += keep(&next, call->params).size;
    TAILQ_INIT(&request->children);
    client_add_request(call->client, request);
    if (call->caller != NULL)
        adopt(request, call);
    core->unanswered++;
    return request;
}

void request_set_method(struct request *request, struct method *method)
{
    request->method = method;
    method->users++;
}

void request_destroy(struct core *core, struct request *request)
{
    assert(request->client == NULL && request->state == REQUEST_LOOSE);
    timer_stop(&core->timers, &request->timer);
    if (request->method != NULL) {
        gate_drop_label(core, request);
        request->method->users--;
    }
    if (is_background(request))
        background_end(core, request);
    free(request->error_reply);
    free(request);
}

void request_cancel_children(struct request *request)
{
    while (!TAILQ_EMPTY(&request->children))
        request_fail(TAILQ_FIRST(&request->children), MW_CANCELLED,
                     "the request that made this call has ended");
}

static void account(struct core *core, const struct request *request,
                    const struct wire_error *error)
{
    int64_t took_ns = core->now_ns - request->arrived_ns;

    core->unanswered--;
    if (request->method != NULL)
        stats_record(&request->method->stats, error != NULL ? error->code : MW_OK, took_ns,
                     core->now_ns);
    if (core->settings.access_log) {
        const struct call call = {
            .client = request->client, .method = request->name, .meta = request->meta};

        access_log_write(&call, error, request->id, took_ns);
    }
}

static void answer(struct request *request, struct wire_error *error, struct span result)
{
    struct client *client = request->client;
    struct request_id id;

    assert(client != NULL);
    assert(request->state == REQUEST_LOOSE || request->state == REQUEST_STARTED);
    struct core *core = client->core;
    if (error != NULL) {
        id = request_id_text(request->id);
        error->request = id.text;
        error->attempts = request->attempts;
    }
    account(core, request, error);
    if (is_background(request) && request->state == REQUEST_STARTED)
        background_withhold(request, error);
    else
        client_answer(client, &request->to, error, result);
    if (error != NULL)
        error->request = NULL;
    request->client = NULL;
    if (request->caller != NULL)
        disown(core, request);
    client_remove_request(client, request);

    if (request->state == REQUEST_LOOSE) {
        request_destroy(core, request);
        return;
    }
    request->attempt.told_ns = core->now_ns;
    control_ring_signal(request->attempt.worker, RECORD_CANCEL, request->attempt.id);
    deadline_update(core, request);
    request_cancel_children(request);
}

/* An error whose data cannot be spelled still says more than one about the spelling would. */
static void answer_plainly(struct request *request, const struct wire_error *error,
                           struct span result)
{
    struct core *core = request->client->core;
    struct wire_error told = error != NULL ? *error : (struct wire_error){.started = true};
    struct buf plain = {0}, message = {0};
    const struct plain_outcome outcome =
        error != NULL ? client_spell_plainly(core, &plain, error->data, AROUND_ERROR_DATA)
                      : client_spell_plainly(core, &plain, result, AROUND_RESULT);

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

void request_answer(struct request *request, struct wire_error *error, struct span result)
{
    if (!request->to.typed && !request->to.notification &&
        typed_is_in(error != NULL ? error->data : result))
        answer_plainly(request, error, result);
    else
        answer(request, error, result);
}

/* Takes an unanswered request out of wherever it waits. An offer may turn out to have started. */
static void loosen(struct request *request)
{
    switch (request->state) {
    case REQUEST_QUEUED:
        queue_remove(request);
        break;
    case REQUEST_OFFERED:
        offer_withdraw(request);
        break;
    case REQUEST_ASKED:
        admin_forget(request->client->core, request);
        break;
    case REQUEST_LOOSE:
    case REQUEST_STARTED:
        break;
    }
}

void request_fail(struct request *request, enum mw_code code, const char *format, ...)
{
    char message[REASON_SIZE];
    va_list args;

    if (request->client == NULL)
        return;
    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);

    bool asked = request->state == REQUEST_ASKED;
    loosen(request);
    struct wire_error error = {
        .code = code, .started = asked || request->attempts > 0, .message = span_of(message)};
    request_answer(request, &error, NO_SPAN);
}
