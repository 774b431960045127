/* recall.c: take back a worker's offers, and queue them again, so that no request waits behind one
 * that is busy, stopped or leaving. */
#include "router/core/policy/policy.h"

#define CHECK_SLOW_NS (10 * MILLISECOND)
#define PATIENCE_NS (2 * MILLISECOND) /* how long an offer may lie before it is moved */

enum {
    FREE_MOVES = 3,
    PATIENCE_DOUBLINGS_MAX = 5,
};

bool recall_offers(struct worker *worker)
{
    struct request *request;
    bool revoked = false;

    while (!LIST_EMPTY(&worker->reservations))
        reservation_cancel(LIST_FIRST(&worker->reservations));
    offer_harvest(worker);
    /* The newest first: the worker takes them from the other end, and the queue from the front. */
    while ((request = TAILQ_LAST(&worker->offers, request_list)) != NULL) {
        if (request->class == CLASS_BATCH)
            request = as_batch(request)->members[0];
        offer_withdraw(request);
        if (request->state == REQUEST_UNPLACED) {
            request->goes_alone |= worker->holding_count > 0;
            request->moves = (uint16_t)MIN(request->moves + 1, UINT16_MAX);
            revoked = true;
            enqueue(request);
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
static int64_t check_worker(struct core *core, struct worker *worker)
{
    offer_harvest(worker);

    const struct request *oldest = TAILQ_FIRST(&worker->offers);
    if (oldest == NULL)
        return NEVER;
    int64_t age_ns = core->now_ns - oldest->attempt.offered_ns;
    if (age_ns < patience_ns(oldest) && !worker->corrupt)
        return OFFER_CHECK_NS;

    /* With nobody else to try, the offers stay. A worker that is known to be busy loses them
     * anyway, since its answer will wake us. */
    bool has_peer = worker->pool->responsive > (worker->is_responsive ? 1 : 0);
    bool withdraws = has_peer || worker->holding_count > 0 || worker->corrupt;
    if (!withdraws || recall_offers(worker))
        worker_set_stalled(worker, true);
    return age_ns < CHECK_SLOW_NS ? OFFER_CHECK_NS : CHECK_SLOW_NS;
}

void recall_stale_offers(struct core *core, struct timer *timer)
{
    struct worker *next;

    for (struct worker *worker = TAILQ_FIRST(&core->offering); worker != NULL; worker = next) {
        int64_t wait_ns = check_worker(core, worker);

        next = TAILQ_NEXT(worker, offering_entry);
        if (worker->serves_site) {
            channel_promise_look(worker->channel, wait_ns == OFFER_CHECK_NS);
            worker_activate(worker);
        }
        if (wait_ns != NEVER) {
            timer_hasten(&core->timers, timer, core->now_ns + wait_ns);
        } else {
            TAILQ_REMOVE(&core->offering, worker, offering_entry);
            worker->is_offering = false;
        }
    }
}

void recall_and_drain(struct worker *worker)
{
    if (worker->state > WORKER_SERVING)
        return;
    worker->state = WORKER_DRAINING;
    recall_offers(worker);
    deadline_end_streams(worker, worker_core(worker)->now_ns + DRAINING_STREAM_MAX_NS);
    worker_refresh(worker);
}
