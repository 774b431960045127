/* reply.c: every way in which a handler answers. Runs in a worker, on any thread. */
#include "worker/reply.h"

#include <mwpool/host.h>
#include <mwpool/service.h>
#include <stdlib.h>

#include "base/versioned.h"
#include "wire/ack.h"
#include "wire/message.h"
#include "wire/pack.h"
#include "wire/plain.h"
#include "wire/read.h"
#include "wire/typed.h"
#include "worker/outbox.h"
#include "worker/pool_settings.h"
#include "worker/value.h"

#define MESSAGE_MAX (16 * KIB)
#define TYPE_MAX ((size_t)255)
#define TRACEBACK_MAX (64 * KIB)

/* The bytes that the router puts around a result, and around an error's parts. */
#define RESULT_ENVELOPE_BYTES 8
#define ERROR_ENVELOPE_BYTES 160

/* A list has room at its start for the longest head that an array can have. */
#define LIST_HEAD_BYTES 5

static struct end_head end_of(const struct request *request, int64_t now_ns)
{
    const bool holds = request->in_handler || !request->method->deferred;

    return (struct end_head){holds ? now_ns - request->started_ns : request->held_ns};
}

static struct span start_of(const char *text, size_t limit)
{
    limit = MIN(limit, pool_settings.max_message / 4);
    return text != NULL ? (struct span){text, strnlen(text, limit)} : span_of("");
}

/* A traceback says the most at its end. */
static struct span tail_of(const char *text, size_t limit)
{
    struct span whole = span_of(text != NULL ? text : "");
    size_t size = MIN(whole.size, MIN(limit, pool_settings.max_message / 4));

    return (struct span){whole.data + whole.size - size, size};
}

/* Whatever a handler says to a cancel is neither its result nor its own error. The router has
 * answered already, unless it is this worker that gave up. */
static const struct mw_failure cut_short = {
    .code = MW_WORKER_LOST,
    .message = "the request was cut short, because its worker had to close"};

static bool is_cut_short(const struct request *request)
{
    return request->cut_short || (request->batch != NULL && request->batch->cut_short);
}

/* A job's outcome is shown inside the job, so it stands one level deeper than a call's. So does a
 * result that is passed on as an item, and a batch may hold jobs. */
static unsigned around_outcome(const struct request *request)
{
    return request != NULL &&
           (request->head.job_size > 0 || request_streams(request) || request_is_batch(request));
}

static size_t message_max(const struct request *request)
{
    return request != NULL && request->method->site_ ? SITE_MESSAGE_MAX : pool_settings.max_message;
}

static size_t answer_max(const struct request *request)
{
    return message_max(request) + (pool_settings.service ? MW_SERVICE_WRAPPING_BYTES : 0);
}

enum mw_code reply_failure(struct request *request, const struct mw_failure *failure)
{
    if (is_cut_short(request) && !pool_settings.service)
        failure = &cut_short;

    struct span message = start_of(failure->message, MESSAGE_MAX);
    struct span type = start_of(failure->type, TYPE_MAX);
    struct span traceback = tail_of(failure->traceback, TRACEBACK_MAX);
    struct span data = {0};
    bool known = failure->code > MW_OK && failure->code <= MW_DISCONNECTED;
    bool refused = error_code_can_refuse(failure->code) || pool_settings.service;
    enum mw_code code = MW_OK;

    if (message.size == 0)
        message = span_of("the handler failed");
    if (failure->data.type != MSGPACK_OBJECT_NIL)
        code =
            value_encode(&failure->data, AROUND_ERROR_DATA + around_outcome(request),
                         ERROR_ENVELOPE_BYTES + message.size + type.size + traceback.size, &data);
    if (code != MW_OK)
        data.size = 0;

    int64_t now_ns = clock_now_ns();
    struct error_head head = {
        .end = end_of(request, now_ns),
        .code = known ? failure->code : MW_HANDLER,
        .started = !(refused && failure->not_started),
        .message_size = (uint32_t)message.size,
        .type_size = (uint32_t)type.size,
        .traceback_size = (uint32_t)traceback.size,
        .status = error_status_is_valid(failure->status) ? failure->status : 0,
    };
    outbox_send(RECORD_ERROR, request->attempt,
                (struct span[]){HEAD_PART(head), message, type, traceback, data}, 5);
    if (code != MW_OK)
        refuse(code, "the data of an error of %s %s, and was left out", request->method->name,
               mw_last_error());
    request_end(request, now_ns);
    return code;
}

/* For a caller that does not read typed values. The router would do it, but there a large array
 * would hold up all other callers. */
static enum mw_code spell_for_caller(const struct request *request, struct buf *plain,
                                     struct span *result, unsigned enclosing)
{
    if ((request->head.flags & OFFER_TYPED) != 0 || !typed_is_in(*result))
        return MW_OK;

    const struct plain_outcome outcome =
        plain_spell(plain, *result, enclosing, answer_max(request));
    *result = buf_span(plain);
    return outcome.code == MW_OK ? MW_OK : explain(outcome.code, "%s", outcome.why);
}

/* As its caller will get it, in `plain` if it had to be spelled. `request` may be NULL. */
static enum mw_code encode_result(const struct request *request, const msgpack_object *result,
                                  struct buf *plain, struct span *encoded)
{
    const bool is_item = request != NULL && request_streams(request);
    const enum mw_code code = value_encode_within(
        result, AROUND_RESULT + around_outcome(request),
        answer_max(request) - (is_item ? ITEM_HEAD_MAX : RESULT_ENVELOPE_BYTES), encoded);

    if (code != MW_OK || request == NULL)
        return code;
    return spell_for_caller(request, plain, encoded, is_item ? AROUND_ITEM : AROUND_RESULT);
}

/* `what` is the kind of value that mw_last_error speaks of. */
static enum mw_code reject(struct request *request, enum mw_code code, const char *what)
{
    refuse(code, "%s of %s %s", what, request->method->name, mw_last_error());
    reply_failure(request, &(struct mw_failure){
                               .code = code == MW_TOO_LARGE ? MW_TOO_LARGE : MW_HANDLER,
                               .type = code == MW_TOO_LARGE ? NULL : "bad_result",
                               .message = mw_last_error(),
                           });
    return code;
}

static void send_result(struct request *request, struct span encoded)
{
    const int64_t now_ns = clock_now_ns();
    const struct end_head head = end_of(request, now_ns);

    outbox_send(RECORD_RESULT, request->attempt, (struct span[]){HEAD_PART(head), encoded}, 2);
    request_end(request, now_ns);
}

static enum mw_code reply_value(struct request *request, const msgpack_object *result)
{
    struct buf plain = {0};
    struct span encoded;
    const enum mw_code code = encode_result(request, result, &plain, &encoded);

    if (code == MW_OK)
        send_result(request, encoded);
    buf_release(&plain);
    return code == MW_OK ? MW_OK : reject(request, code, "the result");
}

static enum mw_code add_to_list(struct request *request, struct span item)
{
    struct buf *list = &request->list;

    if (list->size == 0)
        buf_append(list, (char[LIST_HEAD_BYTES]){0}, LIST_HEAD_BYTES);
    if (list->size + item.size > answer_max(request) - RESULT_ENVELOPE_BYTES)
        return explain(MW_TOO_LARGE, "makes their list larger than max_message; ask for a stream");
    buf_append(list, item.data, item.size);
    request->list_count++;
    return list->failed ? explain(MW_TOO_LARGE, "does not fit in the worker's memory") : MW_OK;
}

enum mw_code reply_item(struct request *request, const msgpack_object *item)
{
    const unsigned enclosing = AROUND_ITEM + (request->head.job_size > 0);
    struct buf plain = {0};
    struct span encoded;
    enum mw_code code =
        value_encode_within(item, enclosing, message_max(request) - ITEM_HEAD_MAX, &encoded);

    if (code == MW_OK)
        code = spell_for_caller(request, &plain, &encoded, enclosing);
    if (code == MW_OK && request_streams(request)) {
        outbox_send(RECORD_ITEM, request->attempt, &encoded, 1);
        request->has_sent = true;
    } else if (code == MW_OK) {
        code = add_to_list(request, encoded);
    }
    buf_release(&plain);
    if (code != MW_OK)
        return reject(request, code, "an item");
    request->credit -= (int64_t)item_cost(encoded.size);
    return MW_OK;
}

static bool is_nil(const msgpack_object *value)
{
    struct span encoded = value_if_encoded(value);

    return value->type == MSGPACK_OBJECT_NIL || read_nil(&encoded);
}

/* Its items have been checked and spelled one by one. */
static enum mw_code reply_list(struct request *request, const msgpack_object *last)
{
    const enum mw_code code = is_nil(last) ? MW_OK : reply_item(request, last);
    struct buf *list = &request->list;
    struct buf head = {0};

    if (code != MW_OK)
        return code;
    pack_array(&head, request->list_count);
    if (head.failed)
        abort(); /* as xmalloc would */
    if (list->size > 0) {
        buf_consume(list, LIST_HEAD_BYTES - head.size);
        memcpy(list->data, head.data, head.size);
    }
    send_result(request, buf_span(list->size > 0 ? list : &head));
    buf_release(&head);
    return MW_OK;
}

/* How many results there are; `rest` then has them, if they are encoded. */
static enum mw_code count_results(const msgpack_object *results, struct span *rest, uint32_t *count)
{
    *rest = value_if_encoded(results);
    if (results->type == MSGPACK_OBJECT_ARRAY) {
        *count = results->via.array.size;
        return MW_OK;
    }
    return read_array(rest, count) ? MW_OK : explain(MW_BAD_REQUEST, "is not a list");
}

/* A result that cannot be sent fails only its own caller. */
static void reply_to_member(struct request *member, msgpack_object result)
{
    if (member->ended)
        return;
    if (is_cut_short(member))
        (void)reply_failure(member, &cut_short);
    else
        (void)reply_value(member, &result);
}

static enum mw_code reply_to_members(struct request *batch, const msgpack_object *results)
{
    struct span rest, next;
    uint32_t count = 0;
    enum mw_code code = count_results(results, &rest, &count);

    if (code == MW_OK && count != batch->member_count)
        code = explain(MW_BAD_REQUEST, "is a list of %u, but the batch has %zu", count,
                       batch->member_count);
    for (uint32_t i = 0; code == MW_OK && i < count; i++) {
        if (results->type == MSGPACK_OBJECT_ARRAY)
            reply_to_member(batch->members[i], results->via.array.ptr[i]);
        else if (read_value(&rest, &next))
            reply_to_member(batch->members[i], mw_encoded(next.data, next.size));
        else
            code = explain(MW_BAD_REQUEST, "is not valid MessagePack");
    }
    if (code != MW_OK)
        return reject(batch, code, "the result of a batch");
    send_result(batch, span_of("\xc0")); /* nil */
    return MW_OK;
}

static enum mw_code reject_for_lost_item(struct request *request)
{
    return reject(request, explain(MW_OVERLOADED, "was not sent, as there was no room for it"),
                  "an item");
}

static enum mw_code reply_result(struct request *request, const msgpack_object *result)
{
    if (request->answered_early) {
        send_result(request, span_of("\xc0")); /* nil */
        return MW_OK;
    }
    if (is_cut_short(request))
        return reply_failure(request, &cut_short);
    if (request_is_batch(request))
        return reply_to_members(request, result);
    if (request->has_refused)
        return reject_for_lost_item(request);
    if (request->yields && !request_streams(request))
        return reply_list(request, result);
    return reply_value(request, result);
}

void reply_if_silent(struct request *request)
{
    if (request->ended || request->method->deferred || request->on_room != NULL)
        return;
    if (request->cancelled)
        explain(MW_CANCELLED, "the request was cancelled");
    else
        refuse(MW_HANDLER, "the blocking handler of %s returned without answering",
               request->method->name);
    reply_failure(request, &(struct mw_failure){.type = "no_answer", .message = mw_last_error()});
}

enum mw_code mw_host_check_result(struct mw_request *handle, msgpack_object result)
{
    struct buf plain = {0};
    struct span encoded;

    runtime_lock();

    const enum mw_code code = encode_result(request_find(handle), &result, &plain, &encoded);
    buf_release(&plain);
    runtime_unlock();
    return code;
}

enum mw_code mw_return(struct mw_request *handle, msgpack_object result)
{
    struct request *request = request_lock(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return MW_DENIED;

    enum mw_code code = reply_result(request, &result);
    runtime_unlock();
    return code;
}

static enum mw_code reply_early(struct request *request, const msgpack_object *result)
{
    struct buf plain = {0};
    struct span encoded;

    if (request->answered_early || !request_streams(request))
        return refuse(MW_DENIED, "only a streamed call can be answered early, and only once");
    if (request->overdue)
        return explain(MW_CANCELLED, "the request is overdue");
    if (request->has_refused && !request->cancelled)
        return reject_for_lost_item(request);

    const enum mw_code code = encode_result(request, result, &plain, &encoded);
    if (code == MW_OK)
        outbox_send(RECORD_EARLY_RESULT, request->attempt, &encoded, 1);
    request->answered_early = code == MW_OK;
    buf_release(&plain);
    return code == MW_OK ? MW_OK : reject(request, code, "the result");
}

enum mw_code mw_service_answer_early(struct mw_request *handle, msgpack_object result)
{
    struct request *request = request_lock_site(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return MW_DENIED;

    const enum mw_code code = reply_early(request, &result);
    runtime_unlock();
    return code;
}

static enum mw_code fail(struct mw_request *handle, const char *function,
                         const struct mw_failure *failure)
{
    struct request *request = request_lock(handle, function, ANY_THREAD);

    if (request == NULL)
        return MW_DENIED;

    enum mw_code code = reply_failure(request, failure);
    runtime_unlock();
    return code;
}

enum mw_code mw_fail_with(struct mw_request *request, const struct mw_failure *failure)
{
    struct mw_failure copy;
    const char *problem = VERSIONED_COPY(&copy, failure);

    if (problem == NULL && copy.status != 0 && !error_status_is_valid(copy.status))
        problem = "a status must be from 400 to 599";
    if (problem == NULL)
        return fail(request, __func__, &copy);
    refuse(MW_BAD_REQUEST, "%s: %s", __func__, problem);

    enum mw_code code = mw_fail(request, "bad_result", "%s", mw_last_error());
    return code == MW_OK ? MW_BAD_REQUEST : code;
}

enum mw_code mw_fail(struct mw_request *request, const char *type, const char *format, ...)
{
    struct buf message = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&message, format, args);
    va_end(args);

    enum mw_code code =
        fail(request, __func__, &(struct mw_failure){.type = type, .message = buf_text(&message)});
    buf_release(&message);
    return code;
}

enum mw_code mw_pass_on(struct mw_request *request, const struct mw_answer *answer)
{
    size_t size;
    const void *result = mw_answer_result_bytes(answer, &size);

    if (result != NULL)
        return mw_return(request, mw_encoded(result, size));

    const msgpack_object *data = mw_answer_data(answer);
    return fail(request, __func__,
                &(struct mw_failure){
                    .code = mw_answer_code(answer),
                    .message = mw_answer_message(answer),
                    .type = mw_answer_type(answer),
                    .traceback = mw_answer_traceback(answer),
                    .data = data != NULL ? *data : mw_nil(),
                    .status = mw_answer_status(answer),
                });
}

enum mw_code mw_throttled(struct mw_request *handle)
{
    struct request *request = request_lock(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return MW_DENIED;
    if (request->has_sent) {
        reply_failure(request, &(struct mw_failure){
                                   .code = MW_OVERLOADED,
                                   .message = "the method was throttled after its first item",
                               });
    } else {
        outbox_send(RECORD_THROTTLED, request->attempt, NULL, 0);
        request_end(request, clock_now_ns());
    }
    runtime_unlock();
    return MW_OK;
}
