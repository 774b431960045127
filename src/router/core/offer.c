/* offer.c: requests that a worker has been given but is not yet known to have started. A quick
 * one is answered before the router ever looks; the others are seen to start, or taken back. */
#include "router/core/internal.h"

#define PATROL_NS MILLISECOND
#define PATROL_SLOW_NS (10 * MILLISECOND)
#define PATIENCE_NS (2 * MILLISECOND) /* how long an offer may lie before it is moved */

enum {
    FREE_MOVES = 3,
    PATIENCE_DOUBLINGS_MAX = 5,
};

enum channel_result offer_make(struct worker *worker, struct request *request, int64_t cost_ns)
{
    struct core *core = worker_core(worker);
    const uint64_t attempt = ++core->last_attempt;
    const struct offer_head head = {
        .request = request->id,
        .arrived_ns = request->arrived_ns,
        .caller_deadline_ns = request->caller_deadline_ns,
        .timeout_ns = request->method->spec.timeout_ns,
        .slot = worker->next_offer % OFFER_SLOTS,
        .attempt_number = request->earlier_attempts + request->attempts + 1,
        .job_size = (uint16_t)request->job.size,
        .method_size = (uint16_t)request->name.size,
        .meta_size = (uint32_t)request->meta.size,
        .kwargs_size = request->kwargs_size,
        .flags = (request->method->spec.timeout_is_set ? OFFER_TIMEOUT_IS_SET : 0) |
                 (request->to.typed || request->to.notification ? OFFER_TYPED : 0),
    };
    /* The job, the name, the meta and the parameters lie one after the other. */
    const struct span parts[] = {
        SPAN_OF(head),
        {request->job.data,
         request->job.size + request->name.size + request->meta.size + request->params.size},
    };

    worker_activate(worker);
    offer_open(worker->channel, head.slot, attempt);
    enum channel_result result =
        channel_put(worker->channel, RING_REQUESTS, RECORD_OFFER, attempt, parts, COUNT_OF(parts));
    if (result != CHANNEL_OK)
        return result;

    attempt_begin(worker, request, cost_ns);
    if (!worker->is_offering) {
        worker->is_offering = true;
        TAILQ_INSERT_TAIL(&core->offering, worker, offering_entry);
    }
    timer_hasten(&core->timers, &core->offer_timer, core->now_ns + PATROL_NS);
    return CHANNEL_OK;
}

/* False if the offer is still open. */
static bool harvest_one(struct worker *worker, struct request *request)
{
    int64_t started_ns;
    enum offer_fate fate = offer_fate(worker->channel, request->attempt.offer_number,
                                      request->attempt.id, &started_ns);

    if (fate == OFFER_OPEN)
        return false;
    attempt_mark_started(request, started_ns);
    if (fate == OFFER_GARBLED)
        worker_mark_corrupt(worker, "overwrote an offer");
    return true;
}

void offer_harvest(struct worker *worker)
{
    while (!TAILQ_EMPTY(&worker->offers) && harvest_one(worker, TAILQ_FIRST(&worker->offers)))
        ;
}

void offer_withdraw(struct request *request)
{
    struct worker *worker = request->attempt.worker;

    if (offer_revoke(worker->channel, request->attempt.offer_number, request->attempt.id)) {
        attempt_end(request);
    } else if (!harvest_one(worker, request)) {
        attempt_mark_started(request, 0);
        worker_mark_corrupt(worker, "reopened an offer");
    }
}

bool offer_withdraw_all(struct worker *worker)
{
    struct request *request;
    bool revoked = false;

    offer_harvest(worker);
    /* The newest first: the worker takes them from the other end, and the queue from the front. */
    while ((request = TAILQ_LAST(&worker->offers, request_list)) != NULL) {
        offer_withdraw(request);
        if (request->state == REQUEST_LOOSE) {
            request->goes_alone |= worker->holding_count > 0;
            request->moves = (uint16_t)MIN(request->moves + 1, UINT16_MAX);
            revoked = true;
            admit_request(request);
        }
    }
    return revoked;
}

/* On a machine so busy that no worker wakes in time, patience grows until one does. */
static int64_t patience_ns(const struct request *request)
{
    return PATIENCE_NS << CLAMP(request->moves - FREE_MOVES, 0, PATIENCE_DOUBLINGS_MAX);
}

/* Returns how soon the worker needs another look. */
static int64_t patrol_worker(struct core *core, struct worker *worker)
{
    offer_harvest(worker);

    const struct request *oldest = TAILQ_FIRST(&worker->offers);
    if (oldest == NULL)
        return NEVER;
    int64_t age_ns = core->now_ns - oldest->attempt.offered_ns;
    if (age_ns < patience_ns(oldest) && !worker->corrupt)
        return PATROL_NS;

    /* With nobody else to try, the offers stay. A worker that is known to be busy loses them
     * anyway, since its answer will wake us. */
    bool has_peer = worker->pool->responsive > (worker->is_responsive ? 1 : 0);
    bool withdraws = has_peer || worker->holding_count > 0 || worker->corrupt;
    if (!withdraws || offer_withdraw_all(worker))
        worker_set_stalled(worker, true);
    return age_ns < PATROL_SLOW_NS ? PATROL_NS : PATROL_SLOW_NS;
}

void offer_patrol(struct core *core, struct timer *timer)
{
    struct worker *next;

    for (struct worker *worker = TAILQ_FIRST(&core->offering); worker != NULL; worker = next) {
        int64_t wait_ns = patrol_worker(core, worker);

        next = TAILQ_NEXT(worker, offering_entry);
        if (wait_ns != NEVER) {
            timer_hasten(&core->timers, timer, core->now_ns + wait_ns);
        } else {
            TAILQ_REMOVE(&core->offering, worker, offering_entry);
            worker->is_offering = false;
        }
    }
}
