/* calls.c: nested calls. Runs in a worker. The router applies a parent's deadline, cancellation
 * and meta, and answers every call once; this file matches answers to whoever awaits them. */
#include "worker/calls.h"

#include <mwpool/service.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/versioned.h"
#include "wire/answer.h"
#include "wire/message.h"
#include "wire/read.h"
#include "worker/outbox.h"
#include "worker/value.h"
#include "worker/wait.h"

#define CALL_ENVELOPE_BYTES 8

struct call {
    uint64_t id;
    struct mw_request *parent;
    struct mw_answer *answer; /* once it has come */
    bool given_up;

    /* Who awaits it: one of these, or nobody any more. */
    bool blocks;
    mw_answer_callback *callback;
    call_hook *hook;

    void *context;
    uint64_t cookie;
    struct delivery delivery;
    UT_hash_handle hh;
};

/* What is to be called, as the user gave it. */
struct call_spec {
    const char *method;
    msgpack_object params, kwargs;
    bool typed;
    struct mw_call_options options;
    const char *options_fault;
    struct span job; /* empty, unless this is an attempt at one */
    uint32_t earlier_attempts;
};

static struct call *calls;
static uint64_t last_id;

static struct call *find(uint64_t id)
{
    struct call *call;

    HASH_FIND(hh, calls, &id, sizeof(id), call);
    return call;
}

static void destroy(struct call *call)
{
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

static enum mw_code encode_params(const struct call_spec *spec, size_t beside, struct span *encoded)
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

/* Into a buffer of its own, since the params are encoded next. */
static enum mw_code encode_kwargs(const struct call_spec *spec, struct buf *kwargs)
{
    struct span encoded;

    if (spec->kwargs.type == MSGPACK_OBJECT_NIL)
        return MW_OK;

    enum mw_code code = value_encode(&spec->kwargs, AROUND_KWARGS, 0, &encoded);
    if (code != MW_OK)
        return refuse(code, "the map of arguments for %s %s", spec->method, mw_last_error());
    buf_append(kwargs, encoded.data, encoded.size);
    if (kwargs->failed)
        return refuse(MW_TOO_LARGE, "the arguments for %s do not fit in memory", spec->method);
    return MW_OK;
}

static enum mw_code send_call(const struct call *model, const struct call_spec *spec,
                              uint64_t parent, struct span kwargs)
{
    char meta_space[META_MAX];
    struct span method = span_of(spec->method), meta = {meta_space, 0}, params;
    enum mw_code code = encode_meta(&spec->options.meta, meta_space, &meta.size);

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
        .timeout_ns = user_ms_to_ns(spec->options.timeout_ms),
        .flags = (model->blocks ? CALL_BLOCKS : 0) | (spec->typed ? CALL_TYPED : 0),
        .job_size = (uint32_t)spec->job.size,
        .earlier_attempts = spec->earlier_attempts,
        .method_size = (uint32_t)method.size,
        .meta_size = (uint32_t)meta.size,
        .kwargs_size = (uint32_t)kwargs.size,
    };
    const struct span parts[] = {HEAD_PART(head), spec->job, method, meta, kwargs, params};
    struct call *call = xmalloc(sizeof(*call));
    *call = *model;
    call->id = ++last_id;
    HASH_ADD(hh, calls, id, sizeof(call->id), call);
    code = outbox_try(RECORD_CALL, call->id, parts, COUNT_OF(parts));
    if (code != MW_OK)
        destroy(call);
    return code;
}

/* On MW_OK a copy of `model` is in the table as `last_id`, or has been answered already. */
static enum mw_code place(const struct call *model, const struct call_spec *spec)
{
    const struct request *parent = request_find(model->parent);
    struct buf kwargs = {0};

    if (model->parent != NULL && parent == NULL)
        return refuse(MW_DENIED, "a call's parent request has already been answered");
    if (!name_is_valid(spec->method, METHOD_NAME_MAX))
        return refuse(MW_BAD_REQUEST, "a method's name must be 1 to %d bytes of UTF-8",
                      METHOD_NAME_MAX);
    if (spec->options_fault != NULL)
        return refuse(MW_BAD_REQUEST, "the options of a call to %s: %s", spec->method,
                      spec->options_fault);
    if (HASH_COUNT(calls) >= CALLS_PER_WORKER_MAX)
        return explain(MW_OVERLOADED, "this worker has %d calls unanswered", CALLS_PER_WORKER_MAX);

    enum mw_code code = encode_kwargs(spec, &kwargs);
    if (code == MW_OK)
        code = send_call(model, spec, parent != NULL ? parent->attempt : 0, buf_span(&kwargs));
    buf_release(&kwargs);
    return code;
}

enum mw_code calls_ask(const char *method, const char *argument, call_hook *hook, uint64_t cookie)
{
    return place(&(struct call){.hook = hook, .cookie = cookie},
                 &(struct call_spec){
                     .method = method, .params = MW_ARRAY(mw_text(argument)), .typed = true});
}

static struct call_spec spec_of_service(const struct mw_service_call *what)
{
    return (struct call_spec){
        .method = what->method,
        .params = what->params,
        .kwargs = what->kwargs,
        .typed = what->typed,
        .options = {.timeout_ms = what->timeout_ms, .meta = what->meta},
    };
}

static struct call_spec spec_of(const char *method, msgpack_object params,
                                const struct mw_call_options *options)
{
    struct call_spec spec = {.method = method, .params = params};

    spec.options_fault = VERSIONED_COPY(&spec.options, options);
    return spec;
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

static struct mw_answer *call_and_wait(struct mw_request *parent, struct call_spec spec)
{
    if (!runtime_admits("mw_call", MAY_BLOCK))
        return answer_failure(MW_DENIED, false, "%s", mw_last_error());
    runtime_lock();

    int64_t deadline_ns = wait_deadline_ns(request_find(parent), spec.options.timeout_ms);
    if (parent == NULL && spec.options.timeout_ms <= 0)
        spec.options.timeout_ms = MAX(clock_poll_ms(deadline_ns), 1);

    enum mw_code code = place(&(struct call){.parent = parent, .blocks = true}, &spec);
    struct mw_answer *answer = code == MW_OK ? await(find(last_id), deadline_ns + ROUTER_GRACE_NS)
                                             : answer_failure(code, false, "%s", mw_last_error());
    runtime_unlock();
    return answer;
}

struct mw_answer *mw_call(struct mw_request *parent, const char *method, msgpack_object params,
                          const struct mw_call_options *options)
{
    return call_and_wait(parent, spec_of(method, params, options));
}

struct mw_answer *mw_service_call(const struct mw_service_call *what)
{
    return call_and_wait(what->parent, spec_of_service(what));
}

static enum mw_code start(const char *function, const struct call *model,
                          const struct call_spec *spec, uint64_t *call)
{
    if (!runtime_admits(function, MAIN_THREAD))
        return MW_DENIED;
    if (runtime.stage == STAGE_CLOSED)
        return refuse(MW_UNAVAILABLE, "%s: the worker's loop has stopped for good", function);
    runtime_lock();

    enum mw_code code = place(model, spec);
    if (code == MW_OK && call != NULL)
        *call = last_id;
    runtime_unlock();
    return code;
}

enum mw_code mw_call_start(struct mw_request *parent, const char *method, msgpack_object params,
                           const struct mw_call_options *options, mw_answer_callback *callback,
                           void *context, uint64_t *call)
{
    struct call model = {.parent = parent, .callback = callback, .context = context};
    struct call_spec spec = spec_of(method, params, options);

    return start(__func__, &model, &spec, call);
}

enum mw_code mw_service_call_start(const struct mw_service_call *what, mw_answer_callback *callback,
                                   void *context, uint64_t *call)
{
    struct call model = {.parent = what->parent, .callback = callback, .context = context};
    struct call_spec spec = spec_of_service(what);

    return start("mw_call_start", &model, &spec, call);
}

enum mw_code mw_service_start_job(const struct mw_service_job *job, mw_answer_callback *callback,
                                  void *context, uint64_t *call)
{
    if (!name_is_valid(job->id, JOB_ID_MAX))
        return refuse(MW_BAD_REQUEST, "a job's id must be 1 to %d bytes of UTF-8", JOB_ID_MAX);

    struct call_spec spec = {
        .method = job->method,
        .params = job->params,
        .kwargs = job->kwargs,
        .typed = true,
        .options.meta = job->meta,
        .job = span_of(job->id),
        .earlier_attempts = job->earlier_attempts,
    };
    return start(__func__, &(struct call){.callback = callback, .context = context}, &spec, call);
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
