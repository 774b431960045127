/* admit.c: decide whether a call may wait for a worker, and queue it. */
#include <stdio.h>

#include "base/text.h"
#include "build_config.h"
#include "router/core/internal.h"
#include "wire/read.h"

static void answer_at_once(const struct call *call, struct wire_error *error, struct span result)
{
    struct core *core = call->client->core;
    uint64_t request = ++core->last_request;
    struct request_id id;

    core->accepted++;
    if (error != NULL) {
        id = request_id_text(request);
        error->request = id.text;
        error->closing = call->to.closing;
    }
    if (core->settings.access_log)
        access_log_write(call, error, request, 0);
    client_answer(call->client, &call->to, error, result);
    if (error != NULL)
        error->request = NULL;
}

void admit_result(const struct call *call, struct span result)
{
    answer_at_once(call, NULL, result);
}

void admit_refusal(const struct call *call, enum mw_code code, const char *format, ...)
{
    char message[REASON_SIZE + METHOD_NAME_MAX];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    answer_at_once(call, &(struct wire_error){.code = code, .message = span_of(message)}, NO_SPAN);
}

static bool has_serving_worker(const struct pool *pool)
{
    const struct worker *worker;

    TAILQ_FOREACH (worker, &pool->workers, pool_entry)
        if (worker_serves(worker))
            return true;
    return false;
}

/* Answers the request, and returns true, if waiting could not get it served. */
static bool turn_down(struct core *core, struct request *request)
{
    const struct pool *pool = request->method != NULL ? request->method->pool : &core->limbo;

    if (core->stopping && request->parent == NULL)
        request_fail(request, MW_UNAVAILABLE, "the server is stopping");
    else if (core->routed && (pool == NULL || pool == &core->limbo))
        request_fail(request, MW_NOT_FOUND, "there is no method named \"%.*s\"",
                     (int)request->name.size, request->name.data);
    else if (pool != NULL && pool->health.backing_off && !has_serving_worker(pool))
        request_fail(request, MW_UNAVAILABLE, "pool \"%s\" has no worker and cannot start one: %s",
                     pool->spec.name, pool->health.fault);
    else
        return false;
    return true;
}

static struct queue *queue_for(struct core *core, struct request *request)
{
    if (request->method == NULL) {
        request->pool = &core->limbo;
        return &core->limbo.main;
    }
    request->pool = request->method->pool;
    struct gate *gate = gate_in_the_way(request);
    if (gate != NULL)
        return &gate->queue;
    if (is_background(request))
        return &request->pool->background.queue;
    return request->parent != NULL ? &request->pool->nested : &request->pool->main;
}

void admit_request(struct request *request)
{
    struct core *core = request->client->core;

    if (turn_down(core, request))
        return;
    struct queue *queue = queue_for(core, request);
    if (is_background(request))
        request->queue_deadline_ns = NEVER;
    else if (request->queue_deadline_ns == 0)
        request->queue_deadline_ns = core->now_ns + request->pool->spec.queue_timeout_ns;
    queue_push(queue, request);
    deadline_update(core, request);
}

/* Such requests have no children and no attempt, so answering one disturbs no other. */
void admit_again(struct core *core, struct request_list *requests)
{
    struct request *request;

    while ((request = TAILQ_FIRST(requests)) != NULL) {
        struct method *method = request->method == NULL ? routes_find(core, request->name) : NULL;

        TAILQ_REMOVE(requests, request, entry);
        if (method != NULL) {
            request_set_method(request, method);
            request->queue_deadline_ns = request->arrived_ns + method->pool->spec.queue_timeout_ns;
        }
        admit_request(request);
    }
}

void admit_review(struct core *core, struct pool *pool)
{
    struct request_list waiting = TAILQ_HEAD_INITIALIZER(waiting);

    queue_take_all(pool, &waiting);
    admit_again(core, &waiting);
}

/* A full queue costs the client that fills it, not the one that comes next. */
static void shed_load(struct core *core, struct pool *pool)
{
    struct request *victim;

    dispatch_pool(core, pool);
    while (queue_is_over_limit(pool) && (victim = queue_pick_victim(pool)) != NULL) {
        if (pool->waiting > pool->spec.queue_limit)
            request_fail(victim, MW_OVERLOADED, "the queue is full (queue_limit is %u)",
                         pool->spec.queue_limit);
        else
            request_fail(victim, MW_OVERLOADED, "the queue is full (queue_bytes is %s)",
                         text_size(pool->spec.queue_bytes).text);
    }
}

/* What a client may not call, it may not have the store call for it. */
static bool find_denied(const struct call *call, struct span *method)
{
    struct span value;

    *method = call->method;
    if (!client_may_call(call->client, *method, false))
        return true;
    return span_is(call->method, "job.submit") && builtin_argument(call, 0, "method", &value) &&
           read_str(&value, method) && !client_may_call(call->client, *method, false);
}

void admit_call(const struct call *call)
{
    struct core *core = call->client->core;
    struct method *method = routes_find(core, call->method);
    struct span denied;

    if (call->client->gone && !call->to.notification) {
        admit_refusal(call, MW_CANCELLED, "the caller hung up");
        return;
    }
    if (method == NULL && builtin_serve(call))
        return;
#ifndef HAVE_SQLITE
    if ((call->method.size > 4 && memcmp(call->method.data, "job.", 4) == 0) ||
        span_is(call->method, "event.history") || span_is(call->method, "event.mark")) {
        admit_refusal(call, MW_NOT_FOUND, "this build has no job store, which needs SQLite");
        return;
    }
#endif
    if (find_denied(call, &denied)) {
        admit_refusal(call, MW_DENIED, "this listener's allow list does not name \"%.*s\"",
                      (int)MIN(denied.size, (size_t)METHOD_NAME_MAX), denied.data);
        return;
    }
    if (call->job.size > 0 && background_refuses(call, method))
        return;
    core->accepted++;
    struct request *request = request_create(call);
    struct pool *pool = method != NULL ? method->pool : &core->limbo;
    if (method != NULL) {
        request_set_method(request, method);
        if (quarantine_refuses(core, request))
            return;
    }
    admit_request(request);
    if (queue_is_over_limit(pool))
        shed_load(core, pool);
}
