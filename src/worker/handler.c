/* handler.c: what a running handler can ask and say about its request. Runs in a worker. */
#include <inttypes.h>
#include <mwpool/service.h>
#include <stdio.h>

#include "base/log.h"
#include "base/versioned.h"
#include "channel/access.h"
#include "worker/outbox.h"
#include "worker/request.h"
#include "worker/value.h"
#include "worker/wait.h"

/* Room in a message for the rest of a progress event. */
#define PROGRESS_ENVELOPE_BYTES 512

static void fill_info(struct request *request)
{
    struct mw_info *info = &request->info;

    request->has_info = true;
    (void)snprintf(request->id, sizeof(request->id), REQUEST_ID_FORMAT, request->head.request);
    *info = (struct mw_info){
        .id = request->id,
        .method = request->method->name,
        .job = request->job[0] != '\0' ? request->job : NULL,
        .attempt = request->head.attempt_number,
        .waited_ns = MAX(request->started_ns - request->head.arrived_ns, 0),
        .deadline_ns = request_deadline_ns(request),
    };
    if (request->meta.size == 0 || !request_decode(request, request->meta, &info->meta))
        info->meta = mw_map(NULL, 0);
}

const struct mw_info *mw_info(struct mw_request *handle)
{
    if (!runtime_admits(__func__, ANY_THREAD))
        return NULL;
    runtime_lock();

    struct request *request = request_find(handle);
    if (request != NULL && !request->has_info)
        fill_info(request);
    runtime_unlock();
    return request != NULL ? &request->info : NULL;
}

static struct mw_service_request read_request(struct mw_request *handle, const char *function)
{
    const struct request *request = request_lock(handle, function, ANY_THREAD);

    if (request == NULL)
        return (struct mw_service_request){0};

    const struct mw_service_request facts = {
        .context = request->method->context,
        .params = {(uint32_t)request->params.size, request->params.data},
        .kwargs = {(uint32_t)request->kwargs.size, request->kwargs.data},
        .typed = (request->head.flags & OFFER_TYPED) != 0,
        .hides_tracebacks = (request->head.flags & OFFER_HIDES_TRACEBACKS) != 0,
    };
    runtime_unlock();
    return facts;
}

struct mw_service_request mw_service_read(struct mw_request *request)
{
    return read_request(request, __func__);
}

void *mw_context(struct mw_request *request)
{
    return read_request(request, __func__).context;
}

const void *mw_params_bytes(struct mw_request *request, size_t *size)
{
    const msgpack_object_bin params = read_request(request, __func__).params;

    *size = params.size;
    return params.ptr;
}

bool mw_service_caller_may_call(struct mw_request *handle, const char *method)
{
    const struct request *request = request_lock(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return false;

    bool may =
        access_admits(&(struct access){.allow = request->allow}, span_of(method), AUDIENCE_LISTED);
    runtime_unlock();
    return may;
}

bool mw_service_caller_may_hear(struct mw_request *handle, const char *tag, const void *data,
                                size_t size)
{
    const struct request *request = request_lock(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return false;

    const bool may = access_admits_event(&(struct access){.allow = request->allow}, tag,
                                         (struct span){data, size});
    runtime_unlock();
    return may;
}

bool mw_cancelled(struct mw_request *handle)
{
    if (!runtime_admits(__func__, ANY_THREAD))
        return true;
    runtime_lock();
    inbox_collect();

    bool cancelled = request_notice_cancel(request_find(handle));
    runtime_unlock();
    return cancelled;
}

enum mw_code mw_progress(struct mw_request *handle, msgpack_object data)
{
    const struct request *request = request_lock(handle, __func__, ANY_THREAD);
    struct span encoded = {0};
    enum mw_code code = MW_OK;

    if (request == NULL)
        return MW_DENIED;
    if (data.type != MSGPACK_OBJECT_NIL)
        code = value_encode(&data, AROUND_PROGRESS, PROGRESS_ENVELOPE_BYTES, &encoded);
    if (code == MW_OK)
        code = outbox_try(RECORD_PROGRESS, request->attempt, &encoded, 1);
    else
        refuse(code, "the progress data %s", mw_last_error());
    runtime_unlock();
    return code;
}

static const char *description_problem(const struct mw_description *description)
{
    if (description->label != NULL && !name_is_valid(description->label, LABEL_MAX))
        return "a label must be 1 to 63 bytes of UTF-8";
    if (description->max_in_flight > 0 && description->label == NULL)
        return "max_in_flight needs a label";
    if (description->timeout_ms < 0)
        return "the timeout is negative";
    if (description->idempotent && description->not_idempotent)
        return "a request cannot be both idempotent and not";
    if (description->error_reply_size > ERROR_REPLY_MAX)
        return "error_reply is larger than 64K";
    return NULL;
}

static const char *occasion_problem(const struct request *request,
                                    const struct mw_description *description)
{
    if (request->batch != NULL)
        return "it is the batch that can be described, and not its members";
    if (description->max_in_flight > 0 && (request_is_batch(request) || request->has_sent))
        return "max_in_flight cannot send back a batch, or a stream that has begun";
    return NULL;
}

static void send_description(struct request *request, const struct mw_description *description)
{
    struct span label = span_of(description->label != NULL ? description->label : "");
    struct span reply = {description->error_reply,
                         description->error_reply != NULL ? description->error_reply_size : 0};
    struct describe_head head = {
        .timeout_ns = user_ms_to_ns(description->timeout_ms),
        .flags = (description->idempotent ? DESCRIBE_IDEMPOTENT : 0) |
                 (description->not_idempotent ? DESCRIBE_NOT_IDEMPOTENT : 0) |
                 (reply.data != NULL ? DESCRIBE_ERROR_REPLY : 0),
        .max_in_flight = description->max_in_flight,
        .label_size = (uint32_t)label.size,
    };

    if (head.timeout_ns > 0 && (request->head.flags & OFFER_TIMEOUT_IS_SET) == 0) {
        request->head.timeout_ns = head.timeout_ns;
        request->info.deadline_ns = request_deadline_ns(request);
    }
    request->admission = head.max_in_flight > 0 ? ADMISSION_PENDING : ADMISSION_GRANTED;
    outbox_send(RECORD_DESCRIBE, request->attempt, (struct span[]){HEAD_PART(head), label, reply},
                3);
}

/* A description outlives the worker only once it is in the ring. */
static bool description_is_settled(void *handle)
{
    const struct request *request = request_find(handle);

    return request == NULL || (!outbox_owes() && request->admission != ADMISSION_PENDING);
}

enum mw_code mw_describe(struct mw_request *handle, const struct mw_description *description)
{
    struct mw_description copy;
    const char *problem = VERSIONED_COPY(&copy, description);

    if (problem == NULL)
        problem = description_problem(&copy);
    if (problem != NULL)
        return refuse(MW_BAD_REQUEST, "%s: %s", __func__, problem);

    struct request *request = request_lock(handle, __func__, VIEW_MAY_BLOCK);
    if (request == NULL)
        return MW_DENIED;
    problem = occasion_problem(request, &copy);
    if (problem != NULL) {
        runtime_unlock();
        return refuse(MW_BAD_REQUEST, "%s: %s", __func__, problem);
    }
    send_description(request, &copy);

    enum mw_code code = wait_for(&(struct wait){
        .is_over = description_is_settled,
        .context = handle,
        .deadline_ns = request->timed_ns + request->head.timeout_ns + ROUTER_GRACE_NS,
    });
    request = request_find(handle);
    if (request != NULL && request->admission == ADMISSION_REFUSED) {
        outbox_send(RECORD_REQUEUE, request->attempt, NULL, 0);
        request_end(request, clock_now_ns());
        code = explain(MW_OVERLOADED, "\"%s\" is at its max_in_flight; the request is queued again",
                       copy.label);
    }
    runtime_unlock();
    return code;
}

enum mw_code mw_retire(void)
{
    if (!runtime_admits(__func__, VIEW_THREAD))
        return MW_DENIED;
    runtime_lock();
    if (!runtime.retiring)
        outbox_send(RECORD_RETIRING, 0, NULL, 0);
    runtime.retiring = true;
    runtime_unlock();
    return MW_OK;
}

/* The id and method of the request, or for NULL of the loop's holder; nothing if it has ended. */
static size_t tag_with_request(const struct mw_request *handle, struct log_field fields[2],
                               char id[REQUEST_ID_SIZE])
{
    if (runtime.stray)
        return 0;
    runtime_lock();

    const struct request *request = handle != NULL ? request_find(handle) : request_holder();
    if (request != NULL) {
        (void)snprintf(id, REQUEST_ID_SIZE, REQUEST_ID_FORMAT, request->head.request);
        fields[0] = (struct log_field){span_of("request"), span_of(id)};
        fields[1] = (struct log_field){span_of("method"), span_of(request->method->name)};
    }
    runtime_unlock();
    return request != NULL ? 2 : 0;
}

void mw_log(struct mw_request *request, enum mw_log_level level, const char *format, ...)
{
    _Static_assert((int)MW_LOG_ERROR == LEVEL_ERROR, "both count the same levels from 0");
    enum log_level ours = MIN((unsigned)level, LEVEL_ERROR);
    struct log_field fields[2];
    char id[REQUEST_ID_SIZE];
    struct buf text = {0};
    va_list args;

    if (!log_wants(ours))
        return;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    log_write(ours, fields, tag_with_request(request, fields, id), "%s", buf_text(&text));
    buf_release(&text);
}
