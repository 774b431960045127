/* dispatch.c: choose a worker for each waiting request.
 *
 * Load is measured in expected time, not in requests. Waking a worker costs several microseconds,
 * so requests that take less go to the one just woken; others go to an idle worker; and with none
 * idle, only quick work is offered ahead. A wrong guess is mended by recall_stale_offers. */
#include <errno.h>

#include "router/core/policy/policy.h"

#define RUN_NS (40 * MICROSECOND) /* work that is not worth waking a second worker for */
#define AHEAD_NS MILLISECOND      /* work that may be offered to one worker at a time */
#define OVERHEAD_NS 300           /* of each request, beyond its handler */
#define DEFERRED_COST_NS (5 * MICROSECOND)
/* What a blocking method is taken to cost until it has been measured: too much to queue behind. */
#define SLOW_COST_NS (10 * MILLISECOND)
#define PRESSURE_AFTER_NS (5 * MILLISECOND)
#define PRESSURE_EVERY_NS (20 * MILLISECOND)

enum {
    BYTES_PER_NS = 4,
};

void dispatch_learn_cost(struct method *method, int64_t held_ns)
{
    /* A run that was preempted, or is slow once in a while, must not switch off batching. */
    int64_t most_ns = method->cost_known ? 4 * method->cost_ns + MICROSECOND : SLOW_COST_NS;
    int64_t sample_ns = CLAMP(held_ns, 0, MIN(most_ns, SLOW_COST_NS));

    if (method->cost_known)
        method->cost_ns += (sample_ns - method->cost_ns) / 8;
    else
        method->cost_ns = sample_ns;
    method->cost_known = true;
}

static int64_t expected_cost_ns(const struct request *request)
{
    const struct method *method = request->method;

    /* A batch is made only for a worker that is free, so that it has all that has come by then. */
    if ((request->goes_alone || method->spec.batch > 0) && !method->spec.deferred)
        return SLOW_COST_NS;
    if (!method->cost_known)
        return method->spec.deferred ? DEFERRED_COST_NS : SLOW_COST_NS;
    return method->cost_ns + OVERHEAD_NS + (int64_t)request->params.size / BYTES_PER_NS;
}

/* Each kind of work keeps away from the other, and then goes where there is least of its own. */
static bool is_better(const struct worker *a, const struct worker *b, bool deferred)
{
    if (deferred) {
        bool a_blocks = a->attempt_count > a->deferred_count;
        bool b_blocks = b->attempt_count > b->deferred_count;

        if (a_blocks != b_blocks)
            return b_blocks;
        if (worker_used_slots(a) != worker_used_slots(b))
            return worker_used_slots(a) < worker_used_slots(b);
        return a->lingering_count < b->lingering_count;
    }
    if (a->deferred_count != b->deferred_count)
        return a->deferred_count < b->deferred_count;
    return a->backlog_ns < b->backlog_ns;
}

/* Slow blocking work would hold the worker by the time that the jobs for which it is kept come. */
static bool has_room(const struct worker *worker, int64_t cost_ns, bool deferred)
{
    if (!deferred && cost_ns > AHEAD_NS && !LIST_EMPTY(&worker->reservations))
        return false;
    return (worker->backlog_ns == 0 || worker->backlog_ns + cost_ns <= AHEAD_NS) &&
           worker_takes_offers(worker);
}

static struct worker *least_loaded(struct pool *pool, int64_t cost_ns, bool deferred)
{
    struct worker *best = NULL;
    struct worker *worker;

    TAILQ_FOREACH (worker, &pool->workers, pool_entry) {
        if (has_room(worker, cost_ns, deferred) &&
            (best == NULL || is_better(worker, best, deferred)))
            best = worker;
    }
    return best;
}

static struct worker *pick_worker(struct pool *pool, int64_t cost_ns, bool deferred)
{
    struct worker *current = pool->current;

    if (!deferred && current != NULL && current->backlog_ns > 0 && current->deferred_count == 0 &&
        current->backlog_ns + cost_ns <= RUN_NS && worker_takes_offers(current))
        return current;
    if (!TAILQ_EMPTY(&pool->idle))
        return TAILQ_FIRST(&pool->idle);
    return least_loaded(pool, cost_ns, deferred);
}

/* After an offer that could not be made. False if the worker is not the cause. */
static bool note_refusal(struct worker *worker, enum channel_result result, int cause)
{
    if (result == CHANNEL_FAILED && cause != EPIPE && cause != ECONNRESET)
        return false;
    if (result == CHANNEL_CORRUPT)
        worker_mark_corrupt(worker, "moved a ring's cursor out of range");
    else if (result == CHANNEL_FAILED)
        worker_set_stalled(worker, true); /* it has died; the supervisor will say so */
    else
        worker->crowded = true;
    worker_refresh(worker);
    return true;
}

static void fail_to_pass(struct request *request, int cause)
{
    answer_error(request, MW_OVERLOADED, "the request could not be passed to a worker: %s",
                 strerror(cause));
}

static void hand_over(struct worker *worker, struct request *request, int64_t cost_ns)
{
    const enum channel_result result = offer_make(worker, request, cost_ns);
    const int cause = errno;

    if (result == CHANNEL_OK)
        return;
    if (note_refusal(worker, result, cause))
        enqueue(request);
    else
        fail_to_pass(request, cause);
}

/* If the fault may lie with one member, each is tried alone. */
static void hand_over_batch(struct worker *worker, struct request *first, int64_t cost_ns)
{
    struct request_list members = TAILQ_HEAD_INITIALIZER(members);
    const size_t count = gather_batch(first, &members);
    struct request *batch = batch_create(&members, count);
    const enum channel_result result = offer_make(worker, batch, cost_ns);
    const int cause = errno;
    struct request *member;

    if (result == CHANNEL_OK)
        return;
    batch_dissolve(batch, &members);
    if (note_refusal(worker, result, cause)) {
        enqueue_all(&members);
    } else if (count == 1) {
        fail_to_pass(first, cause);
    } else {
        TAILQ_FOREACH (member, &members, entry)
            member->batch_limit = 1;
        enqueue_all(&members);
    }
}

static void answer_reserved(struct request *request)
{
    const bool is_paced = gate_is_paced(&request->method->gate);

    answer_request(request, NULL, span_of(is_paced ? "\xc3" : "\xc2")); /* true, or false */
}

static void reserve(struct worker *worker, struct request *request)
{
    reservation_make(worker, request);
    job_share_pace(worker_core(worker), request->method);
    answer_reserved(request);
}

bool dispatch_to_party(struct request *request)
{
    if (!reservation_join(request))
        return false;
    answer_reserved(request);
    return true;
}

static void reserve_for_batch(struct worker *worker, struct request *first)
{
    struct request_list party = TAILQ_HEAD_INITIALIZER(party);
    struct request *request;

    gather_batch(first, &party);
    TAILQ_REMOVE(&party, first, entry);
    reserve(worker, first);
    while ((request = TAILQ_FIRST(&party)) != NULL) {
        TAILQ_REMOVE(&party, request, entry);
        if (!dispatch_to_party(request))
            enqueue(request);
    }
}

/* The jobs of a party wait in the queue for the last of them. */
void dispatch_reserved(struct request *job, struct reservation *reservation)
{
    struct worker *worker = reservation->worker;
    struct core *core = worker_core(worker);

    job->arrived_ns = reservation->asked_ns;
    job->pool = worker->pool;
    if (!reservation_use(reservation)) {
        enqueue(job);
    } else if (job->method->spec.batch == 0) {
        job->queue_deadline_ns = core->now_ns + JOB_WAIT_NS;
        deadline_update(core, job);
        hand_over(worker, job, expected_cost_ns(job));
    } else if (enqueue(job)) {
        hand_over_batch(worker, job, expected_cost_ns(job));
    }
}

static void place(struct worker *worker, struct request *request, int64_t cost_ns)
{
    const bool reserves = request->class == CLASS_RESERVE;

    if (request->method->spec.batch == 0) {
        queue_pop(request);
        if (reserves)
            reserve(worker, request);
        else
            hand_over(worker, request, cost_ns);
    } else if (reserves) {
        reserve_for_batch(worker, request);
    } else {
        hand_over_batch(worker, request, cost_ns);
    }
}

static struct queue *next_queue(struct pool *pool)
{
    return queue_peek(&pool->nested) != NULL ? &pool->nested : TAILQ_FIRST(&pool->ready);
}

/* Moves one request on. False if it has to wait for a worker. */
static bool dispatch_next(struct core *core, struct pool *pool, struct queue *queue)
{
    struct request *request = queue_peek(queue);
    struct gate *gate = gate_in_the_way(request);

    if (gate != NULL) {
        queue_remove(request);
        queue_push(&gate->queue, request);
        return true;
    }
    if (core->now_ns >= MIN(request->caller_deadline_ns, request->queue_deadline_ns)) {
        expiry_fire(core, &request->timer);
        return true;
    }
    if (quarantine_refuses(core, request))
        return true;

    int64_t cost_ns = expected_cost_ns(request);
    struct worker *worker = pick_worker(pool, cost_ns, request->method->spec.deferred);
    if (worker == NULL)
        return false;
    if (!request_is_for_job(request))
        pool->called_ns = core->now_ns;
    pool->current = worker;
    gate_pass(core, &request->method->gate);
    place(worker, request, cost_ns);
    return true;
}

static bool calls_wait_behind_jobs(const struct pool *pool)
{
    return pool->jobs.in_flight > 0 && pool->waiting > 0;
}

void dispatch_pool(struct core *core, struct pool *pool)
{
    struct queue *queue = NULL;

    if (pool == &core->unrouted)
        return;
    while ((queue = next_queue(pool)) != NULL && dispatch_next(core, pool, queue))
        ;
    if (queue != NULL && pool->jobs.limit == 0 && calls_wait_behind_jobs(pool))
        job_share_make_way(core, pool);
    pool->dirty = false;
    if (queue != NULL && pool->health.max_workers > pool->health.min_workers)
        timer_hasten(&core->timers, &pool->pressure_timer, core->now_ns + PRESSURE_AFTER_NS);
    if (!TAILQ_EMPTY(&core->nested))
        deadlock_look_soon(core);
}

/* How many more workers the queue could keep busy. */
static size_t demand(const struct core *core, const struct pool *pool, const struct queue *queue)
{
    const struct request *first = queue_peek(queue);

    if (first == NULL || core->now_ns - first->arrived_ns < PRESSURE_AFTER_NS)
        return 0;
    size_t count = howmany(queue->count, MAX(first->method->spec.batch, 1));
    if (queue != &pool->main && queue != &pool->nested && queue != &pool->jobs.queue) {
        const struct gate *gate = CONTAINER_OF(queue, struct gate, queue);

        if (gate->limit != 0)
            count = MIN(count, gate->limit - gate->in_flight);
        else if (first->method->spec.batch == 0 || gate_is_paced(gate))
            count = 1;
    }
    return first->method->spec.deferred ? howmany(count, MAX(pool->spec.concurrency, 1)) : count;
}

void dispatch_report_pressure(struct core *core, struct timer *timer)
{
    struct pool *pool = CONTAINER_OF(timer, struct pool, pressure_timer);
    struct pressure pressure = {0};
    const struct queue *queue;

    dispatch_pool(core, pool);
    if (next_queue(pool) == NULL)
        return;
    size_t waiting = demand(core, pool, &pool->nested);
    TAILQ_FOREACH (queue, &pool->ready, ready_entry)
        waiting += demand(core, pool, queue);
    if (waiting == 0)
        return;
    memcpy(pressure.pool, pool->spec.name, sizeof(pressure.pool));
    pressure.waiting = (uint32_t)waiting;
    core->ops->report(core, FROM_ROUTER_PRESSURE, SPAN_OF(pressure), NO_SPAN);
    timer_set(&core->timers, timer, core->now_ns + PRESSURE_EVERY_NS);
}
