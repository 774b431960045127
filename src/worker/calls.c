/* calls.c: nested calls. Runs in a worker. The router applies a parent's deadline, cancellation
 * and meta, and answers every call once; this file matches answers to whoever awaits them. */
#include "worker/calls.h"

#include <mwpool/service.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/versioned.h"
#include "channel/child.h"
#include "wire/answer.h"
#include "wire/message.h"
#include "wire/read.h"
#include "worker/methods.h"
#include "worker/outbox.h"
#include "worker/value.h"
#include "worker/wait.h"

#define CALL_ENVELOPE_BYTES 8

struct call {
    uint64_t id;
    struct mw_request *parent;
    struct mw_answer *answer; /* once it has come */
    bool given_up;
    uint32_t flags; /* of its call_head, beyond what `blocks` and its spec give */
    bool is_job;
    uint32_t job_word;

    /* Who awaits it: one of these, or nobody any more. */
    bool blocks;
    mw_answer_callback *callback;
    call_hook *hook;
    struct call_reader *reader;

    void *context;
    uint64_t cookie;
    struct delivery delivery;
    UT_hash_handle hh;
};

static struct call *calls;
static uint64_t last_id;

_Static_assert((int)JOB_WORDS >= (int)CALLS_PER_WORKER_MAX, "each call may be a job");
static uint16_t free_words[JOB_WORDS];
static uint32_t free_word_count, used_word_count;

static struct call *find(uint64_t id)
{
    struct call *call;

    HASH_FIND(hh, calls, &id, sizeof(id), call);
    return call;
}

static struct call *create(const struct call *model, const struct mw_service_call *spec)
{
    struct call *call = xmalloc(sizeof(*call));

    *call = *model;
    call->id = ++last_id;
    call->parent = spec->parent;
    call->is_job = spec->job != NULL;
    if (call->is_job) {
        call->job_word = free_word_count > 0 ? free_words[--free_word_count] : used_word_count++;
        job_word_open(runtime.channel, call->job_word);
    }
    HASH_ADD(hh, calls, id, sizeof(call->id), call);
    return call;
}

static void destroy(struct call *call)
{
    if (call->is_job)
        free_words[free_word_count++] = (uint16_t)call->job_word;
    HASH_DELETE(hh, calls, call);
    mw_answer_free(call->answer);
    free(call);
}

static void deliver(struct delivery *delivery)
{
    struct call *call = CONTAINER_OF(delivery, struct call, delivery);

    request_enter_callback(request_find(call->parent));
    call->callback(call->context, call->answer);
    request_leave_callback();
    destroy(call);
}

static void complete(struct call *call, struct mw_answer *answer)
{
    (void)request_notice_cancel(request_find(call->parent));
    /* A router that is lost, or on its way out, cannot say this of all that never began. */
    if (call->is_job && job_word_close(runtime.channel, call->job_word) &&
        mw_answer_started(answer)) {
        mw_answer_free(answer);
        answer = answer_failure(MW_UNAVAILABLE, false, "the job was cut off before it started");
    }
    if (call->reader != NULL) {
        call->reader->take(call->reader, answer, 0);
        destroy(call);
        return;
    }
    call->answer = answer;
    if (call->callback != NULL) {
        call->delivery.deliver = deliver;
        inbox_post(&call->delivery);
    } else if (!call->blocks) {
        if (call->hook != NULL)
            call->hook(call->cookie, answer);
        destroy(call);
    }
}

void calls_settle(uint64_t id, struct span error, struct span result)
{
    struct call *call = find(id);

    if (call != NULL && call->answer == NULL)
        complete(call, answer_create(error, result));
}

void calls_note_item(uint64_t id, struct span item)
{
    struct call *call = find(id);

    if (call == NULL || call->reader == NULL)
        return;

    struct mw_answer *answer = answer_create_item(item);
    if (mw_answer_is_item(answer))
        call->reader->take(call->reader, answer, item.size);
    else
        complete(call, answer);
}

void calls_fail(uint64_t id, enum mw_code code, const char *why)
{
    struct call *call = find(id);

    if (call != NULL && call->answer == NULL)
        complete(call, answer_failure(code, false, "%s", why));
}

void calls_fail_all(enum mw_code code, const char *why)
{
    struct call *call, *next;

    HASH_ITER (hh, calls, call, next) {
        if (call->answer == NULL)
            complete(call, answer_failure(code, true, "%s", why));
    }
}

static enum mw_code encode_meta(const msgpack_object *meta, char space[META_MAX], size_t *size)
{
    struct span encoded;

    *size = 0;
    if (meta->type == MSGPACK_OBJECT_NIL)
        return MW_OK;
    if (value_encode(meta, AROUND_PARAMS + 1, 0, &encoded) != MW_OK || encoded.size > META_MAX ||
        !message_meta_is_valid(encoded))
        return refuse(MW_BAD_REQUEST, "a call's meta must be a map of strings, within %d bytes",
                      META_MAX);
    memcpy(space, encoded.data, encoded.size);
    *size = encoded.size;
    return MW_OK;
}

static enum mw_code encode_params(const struct mw_service_call *spec, size_t beside,
                                  struct span *encoded)
{
    msgpack_object params =
        spec->params.type == MSGPACK_OBJECT_NIL ? mw_array(NULL, 0) : spec->params;
    enum mw_code code = value_encode(&params, AROUND_PARAMS, beside, encoded);
    uint32_t count;

    if (code != MW_OK)
        return refuse(code, "the list of arguments for %s %s", spec->method, mw_last_error());

    struct span rest = *encoded;
    if (!read_array(&rest, &count) && !read_map(&rest, &count))
        return refuse(MW_BAD_REQUEST, "the arguments for %s must be an array or a map",
                      spec->method);
    return MW_OK;
}

static enum mw_code check_kwargs(const char *method, struct span kwargs)
{
    const msgpack_object value = mw_encoded(kwargs.data, kwargs.size);
    enum mw_code code = kwargs.size > 0 ? value_encode(&value, AROUND_KWARGS, 0, &kwargs) : MW_OK;

    return code == MW_OK ? MW_OK
                         : refuse(code, "the map of arguments for %s %s", method, mw_last_error());
}

static void report_if_own(struct span method)
{
    static bool told;

    if (!told && methods_find(method) != NULL)
        told = link_send(runtime.link, &(struct link_message){.type = FROM_WORKER_CALLS_OWN_POOL});
}

static enum mw_code send_call(const struct call *model, const struct mw_service_call *spec,
                              uint64_t parent)
{
    char meta_space[META_MAX];
    struct span method = span_of(spec->method), meta = {meta_space, 0}, params;
    struct span job = span_of(spec->job != NULL ? spec->job : "");
    struct span kwargs = {spec->kwargs.ptr, spec->kwargs.size};
    enum mw_code code = check_kwargs(spec->method, kwargs);

    if (code == MW_OK)
        code = encode_meta(&spec->meta, meta_space, &meta.size);
    if (code == MW_OK)
        code = encode_params(spec, CALL_ENVELOPE_BYTES + method.size + meta.size + kwargs.size,
                             &params);
    if (code != MW_OK)
        return code;

    const char *problem = message_settle_arguments(&params, &kwargs);
    if (problem != NULL)
        return refuse(MW_BAD_REQUEST, "a call to %s: %s", spec->method, problem);

    struct call_head head = {
        .parent = parent,
        .timeout_ns = user_ms_to_ns(spec->timeout_ms),
        .flags = (model->blocks && runtime_on_main_thread() ? CALL_BLOCKS : 0) |
                 (spec->typed ? CALL_TYPED : 0) | model->flags,
        .job_size = (uint32_t)job.size,
        .earlier_attempts = spec->earlier_attempts,
        .method_size = (uint32_t)method.size,
        .meta_size = (uint32_t)meta.size,
        .kwargs_size = (uint32_t)kwargs.size,
        .reservation = spec->reservation,
    };
    const struct span parts[] = {HEAD_PART(head), job, method, meta, kwargs, params};
    struct call *call = create(model, spec);
    head.job_word = call->job_word;
    report_if_own(method);
    code = outbox_try(RECORD_CALL, call->id, parts, COUNT_OF(parts));
    if (code != MW_OK)
        destroy(call);
    return code;
}

/* On MW_OK a copy of `model` is in the table as `last_id`, or has been answered already. */
static enum mw_code place(const struct call *model, const struct mw_service_call *spec)
{
    const struct request *parent = request_find(spec->parent);

    if (spec->parent != NULL && parent == NULL)
        return refuse(MW_DENIED, "a call's parent request has already been answered");
    if (!name_is_valid(spec->method, METHOD_NAME_MAX))
        return refuse(MW_BAD_REQUEST, "a method's name must be 1 to %d bytes of UTF-8",
                      METHOD_NAME_MAX);
    if (spec->job != NULL && !name_is_valid(spec->job, JOB_ID_MAX))
        return refuse(MW_BAD_REQUEST, "a job's id must be 1 to %d bytes of UTF-8", JOB_ID_MAX);
    if (HASH_COUNT(calls) >= CALLS_PER_WORKER_MAX)
        return explain(MW_OVERLOADED, "this worker has %d calls unanswered", CALLS_PER_WORKER_MAX);
    return send_call(model, spec, parent != NULL ? parent->attempt : 0);
}

enum mw_code calls_ask(const char *method, const char *argument, call_hook *hook, uint64_t cookie)
{
    return place(&(struct call){.hook = hook, .cookie = cookie},
                 &(struct mw_service_call){
                     .method = method, .params = MW_ARRAY(mw_text(argument)), .typed = true});
}

enum mw_code calls_open_stream(const struct mw_service_call *spec, struct call_reader *reader)
{
    const enum mw_code code = place(&(struct call){.flags = CALL_STREAMS, .reader = reader}, spec);

    reader->call = last_id;
    return code;
}

/* Even one that has had its answer, if that was an error in the place of an item. */
void calls_close_stream(const struct call_reader *reader)
{
    struct call *call = find(reader->call);

    if (call != NULL)
        call->reader = NULL;
    outbox_send(RECORD_GIVE_UP, reader->call, NULL, 0);
}

static void give_up(struct call *call)
{
    if (call->answer == NULL && !call->given_up)
        outbox_send(RECORD_GIVE_UP, call->id, NULL, 0);
    call->given_up = true;
}

static bool is_answered(void *call)
{
    return ((const struct call *)call)->answer != NULL;
}

static struct mw_answer *await(struct call *call, int64_t deadline_ns)
{
    enum mw_code code = wait_for(
        &(struct wait){.is_over = is_answered, .context = call, .deadline_ns = deadline_ns});
    struct mw_answer *answer = call->answer;

    if (answer != NULL) {
        call->answer = NULL;
        destroy(call);
        return answer;
    }
    answer = answer_failure(code, true, "no answer came: %s", mw_last_error());
    give_up(call);
    call->blocks = false;
    return answer;
}

struct mw_answer *mw_service_call(const struct mw_service_call *what)
{
    struct mw_service_call spec = *what;

    if (!runtime_admits("mw_call", VIEW_MAY_BLOCK))
        return answer_failure(MW_DENIED, false, "%s", mw_last_error());
    runtime_lock();

    int64_t deadline_ns = wait_deadline_ns(request_find(spec.parent), spec.timeout_ms);
    if (spec.parent == NULL && spec.timeout_ms <= 0)
        spec.timeout_ms = MAX(clock_poll_ms(deadline_ns), 1);

    enum mw_code code = place(&(struct call){.blocks = true}, &spec);
    struct mw_answer *answer = code == MW_OK ? await(find(last_id), deadline_ns + ROUTER_GRACE_NS)
                                             : answer_failure(code, false, "%s", mw_last_error());
    runtime_unlock();
    return answer;
}

static enum mw_code start(const struct call *model, const struct mw_service_call *spec,
                          uint64_t *call)
{
    if (!runtime_admits("mw_call_start", MAIN_THREAD))
        return MW_DENIED;
    if (runtime.stage == STAGE_CLOSED)
        return refuse(MW_UNAVAILABLE, "mw_call_start: the worker's loop has stopped for good");
    runtime_lock();

    enum mw_code code = place(model, spec);
    if (code == MW_OK && call != NULL)
        *call = last_id;
    runtime_unlock();
    return code;
}

enum mw_code mw_service_call_start(const struct mw_service_call *what, mw_answer_callback *callback,
                                   void *context, uint64_t *call)
{
    return start(&(struct call){.callback = callback, .context = context}, what, call);
}

enum mw_code mw_service_reserve(const struct mw_service_reservation *what,
                                mw_answer_callback *callback, void *context, uint64_t *reservation)
{
    return start(&(struct call){.flags = CALL_RESERVES | (what->paced ? CALL_PACED : 0),
                                .callback = callback,
                                .context = context},
                 &(struct mw_service_call){
                     .method = what->method, .timeout_ms = what->hold_ms, .typed = true},
                 reservation);
}

void mw_service_release(uint64_t reservation)
{
    if (!runtime_admits(__func__, MAIN_THREAD))
        return;
    runtime_lock();
    outbox_send(RECORD_GIVE_UP, reservation, NULL, 0);
    runtime_unlock();
}

enum mw_code calls_add_options(struct mw_service_call *spec, const struct mw_call_options *theirs)
{
    struct mw_call_options options;
    const char *problem = VERSIONED_COPY(&options, theirs);

    if (problem != NULL)
        return refuse(MW_BAD_REQUEST, "the options of a call to %s: %s",
                      spec->method != NULL ? spec->method : "", problem);
    spec->timeout_ms = options.timeout_ms;
    spec->meta = options.meta;
    return MW_OK;
}

struct mw_answer *mw_call(struct mw_request *parent, const char *method, msgpack_object params,
                          const struct mw_call_options *options)
{
    struct mw_service_call spec = {.parent = parent, .method = method, .params = params};
    enum mw_code code = calls_add_options(&spec, options);

    return code == MW_OK ? mw_service_call(&spec)
                         : answer_failure(code, false, "%s", mw_last_error());
}

enum mw_code mw_call_start(struct mw_request *parent, const char *method, msgpack_object params,
                           const struct mw_call_options *options, mw_answer_callback *callback,
                           void *context, uint64_t *call)
{
    struct mw_service_call spec = {.parent = parent, .method = method, .params = params};
    enum mw_code code = calls_add_options(&spec, options);

    return code == MW_OK ? mw_service_call_start(&spec, callback, context, call) : code;
}

enum mw_code mw_call_cancel(uint64_t id)
{
    if (!runtime_admits(__func__, MAIN_THREAD))
        return MW_DENIED;
    runtime_lock();

    struct call *call = find(id);
    if (call != NULL)
        give_up(call);
    runtime_unlock();
    return MW_OK;
}
