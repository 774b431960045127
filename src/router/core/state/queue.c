/* queue.c: waiting requests, kept fair. Within a queue callers take turns, and within a pool the
 * queues do, so no flood makes another caller wait for more than one request at a time. */
#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "router/core/state/state.h"

void queue_init(struct queue *queue)
{
    TAILQ_INIT(&queue->turns);
}

/* Keeps the queue in its pool's ready list exactly while it can give a request. */
static void relist(struct queue *queue)
{
    struct pool *pool = queue->pool;
    bool ready = !queue->shut && !TAILQ_EMPTY(&queue->turns);

    if (pool == NULL)
        return;
    pool->dirty |= ready;
    if (ready == queue->listed || queue == &pool->nested)
        return;
    queue->listed = ready;
    if (ready)
        TAILQ_INSERT_TAIL(&pool->ready, queue, ready_entry);
    else
        TAILQ_REMOVE(&pool->ready, queue, ready_entry);
}

/* Puts the flow at the end of a line, or in none. */
static void line_up(struct flow *flow, struct flow_list *line)
{
    assert(flow->queue != NULL);
    if (flow->line != NULL)
        TAILQ_REMOVE(flow->line, flow, turn_entry);
    flow->line = line;
    if (line != NULL)
        TAILQ_INSERT_TAIL(line, flow, turn_entry);
    relist(flow->queue);
}

/* Where a flow belongs that has requests of this connection. */
static struct flow_list *line_for(const struct flow *flow, const struct connection *connection)
{
    struct connection *carrier = connection->carrier;

    if (connection->congested)
        return NULL;
    return carrier != NULL && carrier->congested ? &carrier->parked : &flow->queue->turns;
}

static struct flow *flow_for(struct queue *queue, const struct request *request)
{
    struct caller *caller =
        request->connection->congested ? &request->connection->self : request->caller;
    const bool holds_jobs = request_is_for_job(request);
    struct flow *flow;

    TAILQ_FOREACH (flow, &caller->flows, caller_entry)
        if (flow->queue == queue && flow->holds_jobs == holds_jobs)
            return flow;
    flow = xmalloc(sizeof(*flow));
    *flow = (struct flow){.queue = queue, .caller = caller, .holds_jobs = holds_jobs};
    TAILQ_INIT(&flow->requests);
    TAILQ_INSERT_TAIL(&caller->flows, flow, caller_entry);
    TAILQ_INSERT_TAIL(&queue->pool->flows, flow, pool_entry);
    queue->pool->flow_count++;
    line_up(flow, line_for(flow, request->connection));
    return flow;
}

static void flow_destroy(struct flow *flow)
{
    struct queue *queue = flow->queue;
    struct pool *pool = queue->pool;

    TAILQ_REMOVE(&flow->caller->flows, flow, caller_entry);
    TAILQ_REMOVE(&pool->flows, flow, pool_entry);
    pool->flow_count--;
    if (pool->heaviest == flow)
        pool->heaviest = NULL;
    line_up(flow, NULL);
    free(flow);
    /* A gate's queue follows its method to another pool, and may outlive this one. */
    if (queue->count == 0)
        queue->pool = NULL;
}

/* Room in bytes, with a place in the queue worth an even share of them. */
static uint64_t weight(const struct pool *pool, size_t count, size_t bytes)
{
    return bytes + count * (pool->spec.queue_bytes / MAX(pool->spec.queue_limit, 1) + 1);
}

static void weigh(struct pool *pool, struct flow *flow)
{
    const struct flow *heaviest = pool->heaviest;

    if (flow->holds_jobs)
        return;
    if (heaviest == NULL ||
        (heaviest != flow &&
         weight(pool, flow->count, flow->bytes) >= weight(pool, heaviest->count, heaviest->bytes)))
        pool->heaviest = flow;
}

/* The oldest first, but what is left of a split batch goes ahead. Of that, the least suspect goes
 * first, or it would wait out every further split of the other half. */
static bool goes_before(const struct request *a, const struct request *b)
{
    return a->batch_limit != b->batch_limit ? a->batch_limit > b->batch_limit : a->id < b->id;
}

static bool is_next_after(const struct request *request, const struct request *other)
{
    const struct request *next = TAILQ_NEXT(other, entry);

    return goes_before(other, request) && (next == NULL || goes_before(request, next));
}

/* One that comes back keeps its place, which is near one end, or after another from its batch. */
static void insert_in_order(struct flow *flow, struct request *request)
{
    struct request *back = TAILQ_LAST(&flow->requests, request_list);
    struct request *front = TAILQ_FIRST(&flow->requests);

    if (flow->last_added != NULL && is_next_after(request, flow->last_added))
        back = flow->last_added;
    while (back != NULL && goes_before(request, back) && goes_before(front, request)) {
        back = TAILQ_PREV(back, request_list, entry);
        front = TAILQ_NEXT(front, entry);
    }
    if (back == NULL)
        TAILQ_INSERT_HEAD(&flow->requests, request, entry);
    else if (goes_before(back, request))
        TAILQ_INSERT_AFTER(&flow->requests, back, request, entry);
    else
        TAILQ_INSERT_BEFORE(front, request, entry);
    flow->last_added = request;
}

void queue_count_waiting(struct request *request, bool waiting)
{
    struct pool *pool = request->pool;

    if (request->counts_as_waiting == waiting || request_is_for_job(request) ||
        request->class == CLASS_BATCH)
        return;
    request->counts_as_waiting = waiting;
    if (waiting) {
        pool->waiting++;
        pool->waiting_bytes += request->params.size;
    } else {
        pool->waiting--;
        pool->waiting_bytes -= request->params.size;
    }
}

void queue_push(struct queue *queue, struct request *request)
{
    request_move(request, MOVE_QUEUE);
    assert(queue->pool == NULL || queue->pool == request->pool);
    queue->pool = request->pool;

    struct flow *flow = flow_for(queue, request);
    insert_in_order(flow, request);
    if (request->moves > 0 && flow->line != NULL) {
        TAILQ_REMOVE(flow->line, flow, turn_entry);
        TAILQ_INSERT_HEAD(flow->line, flow, turn_entry);
    }
    request->flow = flow;
    flow->count++;
    flow->bytes += request->params.size;
    queue->count++;
    if (request->method != NULL)
        request->method->queued++;
    queue_count_waiting(request, true);
    weigh(queue->pool, flow);
    relist(queue);
    queue->pool->dirty = true;
}

void queue_remove(struct request *request)
{
    struct flow *flow = request->flow;

    TAILQ_REMOVE(&flow->requests, request, entry);
    if (flow->last_added == request)
        flow->last_added = NULL;
    request_move(request, MOVE_RELEASE);
    request->flow = NULL;
    flow->count--;
    flow->bytes -= request->params.size;
    flow->queue->count--;
    if (request->method != NULL)
        request->method->queued--;
    queue_count_waiting(request, false);
    if (flow->count == 0)
        flow_destroy(flow);
}

void queue_push_asked(struct request *request)
{
    struct core *core = request->connection->core;

    request_move(request, MOVE_ASK);
    TAILQ_INSERT_TAIL(&core->asked, request, entry);
    core->asked_count++;
}

void queue_remove_asked(struct request *request)
{
    struct core *core = request->connection->core;

    request_move(request, MOVE_RELEASE);
    TAILQ_REMOVE(&core->asked, request, entry);
    core->asked_count--;
}

void queue_take_all(struct pool *pool, struct request_list *requests)
{
    while (!TAILQ_EMPTY(&pool->flows)) {
        struct request *request = TAILQ_FIRST(&TAILQ_FIRST(&pool->flows)->requests);

        queue_remove(request);
        TAILQ_INSERT_TAIL(requests, request, entry);
    }
}

struct request *queue_peek(const struct queue *queue)
{
    const struct flow *flow = TAILQ_FIRST(&queue->turns);

    return flow != NULL ? TAILQ_FIRST(&flow->requests) : NULL;
}

struct request *queue_peek_call(const struct queue *queue)
{
    const struct flow *flow;

    TAILQ_FOREACH (flow, &queue->turns, turn_entry)
        if (!flow->holds_jobs)
            return TAILQ_FIRST(&flow->requests);
    return NULL;
}

void queue_pop(struct request *request)
{
    struct flow *flow = request->flow;
    struct queue *queue = flow->queue;

    if (flow->line == &queue->turns && TAILQ_NEXT(flow, turn_entry) != NULL) {
        TAILQ_REMOVE(&queue->turns, flow, turn_entry);
        TAILQ_INSERT_TAIL(&queue->turns, flow, turn_entry);
    }
    if (queue->listed && TAILQ_NEXT(queue, ready_entry) != NULL) {
        TAILQ_REMOVE(&queue->pool->ready, queue, ready_entry);
        TAILQ_INSERT_TAIL(&queue->pool->ready, queue, ready_entry);
    }
    queue_remove(request);
}

void queue_set_shut(struct queue *queue, bool shut)
{
    if (queue->shut == shut)
        return;
    queue->shut = shut;
    relist(queue);
}

static bool is_carried_by(const struct flow *flow, const struct connection *carrier)
{
    return TAILQ_FIRST(&flow->requests)->connection->carrier == carrier;
}

static void park_turns(struct queue *queue, struct connection *carrier)
{
    struct flow *next;

    for (struct flow *flow = TAILQ_FIRST(&queue->turns); flow != NULL; flow = next) {
        next = TAILQ_NEXT(flow, turn_entry);
        if (is_carried_by(flow, carrier))
            line_up(flow, &carrier->parked);
    }
}

/* Queue by queue, so that a service that often falls behind does not decide who is served next. */
static void park_carried(struct connection *carrier)
{
    const struct connection *carried;
    const struct request *request;

    LIST_FOREACH (carried, &carrier->carried, carried_entry)
        TAILQ_FOREACH (request, &carried->requests, connection_entry) {
            const struct flow *flow = request->flow;

            if (flow != NULL && flow->line == &flow->queue->turns && is_carried_by(flow, carrier))
                park_turns(flow->queue, carrier);
        }
}

void queue_follow_congestion(struct connection *connection)
{
    struct request *request;
    struct flow *flow;

    if (connection->congested)
        park_carried(connection);
    while (!connection->congested && (flow = TAILQ_FIRST(&connection->parked)) != NULL)
        line_up(flow, &flow->queue->turns);
    TAILQ_FOREACH (flow, &connection->self.flows, caller_entry)
        line_up(flow, line_for(flow, connection));
    if (connection->carrier == NULL && !connection->gone)
        return; /* it has no caller but itself */
    TAILQ_FOREACH (request, &connection->requests, connection_entry) {
        if (request->state == REQUEST_QUEUED && request->caller != &connection->self) {
            struct queue *queue = request->flow->queue;

            queue_remove(request);
            queue_push(queue, request);
        }
    }
}

bool queue_is_over_limit(const struct pool *pool)
{
    return pool->waiting > pool->spec.queue_limit || pool->waiting_bytes > pool->spec.queue_bytes;
}

struct request *queue_pick_victim(struct pool *pool)
{
    struct flow *flow = pool->heaviest;

    if (pool->flow_count == 0)
        return NULL;
    /* The hint follows growth only. When it is plainly stale, look at every flow. */
    uint64_t average = weight(pool, pool->waiting, pool->waiting_bytes) / pool->flow_count;
    if (flow == NULL || weight(pool, flow->count + 1, flow->bytes) < average)
        TAILQ_FOREACH (flow, &pool->flows, pool_entry)
            weigh(pool, flow);
    return pool->heaviest != NULL ? TAILQ_LAST(&pool->heaviest->requests, request_list) : NULL;
}
