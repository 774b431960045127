/* enqueue.c: put a request in the queue where it belongs, or answer why it cannot wait there. */
#include "router/core/policy/policy.h"

static bool has_serving_worker(const struct pool *pool)
{
    const struct worker *worker;

    TAILQ_FOREACH (worker, &pool->workers, pool_entry)
        if (worker_serves(worker))
            return true;
    return false;
}

static bool cannot_be_batched(const struct request *request)
{
    return request->method != NULL && request->method->spec.batch > 0 &&
           request->class != CLASS_RESERVE && batch_argument(request).size == 0;
}

/* Answers the request, and returns true, if waiting could not get it served. */
static bool turn_down(struct core *core, struct request *request)
{
    const struct pool *pool = request->method != NULL ? request->method->pool : &core->unrouted;

    if (request_meets_stop(core, request))
        answer_error(request, MW_UNAVAILABLE, "the server is stopping");
    else if (core->routed && (pool == NULL || pool == &core->unrouted))
        answer_error(request, MW_NOT_FOUND, "there is no method named \"%.*s\"",
                     (int)request->name.size, request->name.data);
    else if (request->method != NULL && /* a reload can change whom it is for */
             methods_audience(request->connection, request->method) == AUDIENCE_NOBODY)
        answer_error(request, MW_DENIED, "%s " AUDIENCE_REFUSAL, request->method->spec.name);
    else if (pool != NULL && pool->health.backing_off && !has_serving_worker(pool))
        answer_error(request, MW_UNAVAILABLE, "pool \"%s\" has no worker and cannot start one: %s",
                     pool->spec.name, pool->health.fault);
    else if (cannot_be_batched(request))
        answer_error(request, MW_BAD_REQUEST,
                     "%s is served in batches, and takes just one argument",
                     request->method->spec.name);
    else
        return false;
    return true;
}

static struct queue *queue_for(struct core *core, struct request *request)
{
    if (request->method == NULL) {
        request->pool = &core->unrouted;
        return &core->unrouted.main;
    }
    request->pool = request->method->pool;
    struct gate *gate = gate_in_the_way(request);
    if (gate != NULL)
        return &gate->queue;
    if (request_is_for_job(request))
        return &request->pool->jobs.queue;
    return request_parent(request) != NULL ? &request->pool->nested : &request->pool->main;
}

bool enqueue(struct request *request)
{
    struct core *core = request->connection->core;

    if (turn_down(core, request))
        return false;
    struct queue *queue = queue_for(core, request);
    if (request->class == CLASS_RESERVE)
        request->queue_deadline_ns = NEVER;
    else if (request->queue_deadline_ns == 0)
        request->queue_deadline_ns =
            core->now_ns +
            (request->class == CLASS_JOB ? JOB_WAIT_NS : request->pool->spec.queue_timeout_ns);
    queue_push(queue, request);
    if (request->method != NULL)
        gate_note_arrival(core, request);
    deadline_update(core, request);
    return true;
}

/* Such requests have no attempt, and so no children: answering one disturbs no other. */
void enqueue_all(struct request_list *requests)
{
    struct request *request;

    while ((request = TAILQ_FIRST(requests)) != NULL) {
        TAILQ_REMOVE(requests, request, entry);
        enqueue(request);
    }
}

void enqueue_review(struct pool *pool)
{
    struct request_list waiting = TAILQ_HEAD_INITIALIZER(waiting);

    queue_take_all(pool, &waiting);
    enqueue_all(&waiting);
}
