/* ending.c: end an attempt that its worker has let go of, with an outcome or with none. */
#include "router/core/policy/policy.h"
#include "wire/scan.h"

/* The common case is the oldest offer, answered before it was ever seen to start. Its start is then
 * taken to be `held_ns` ago, which spares a look at the offer's shared slot. */
static struct request *find_ending(struct worker *worker, uint64_t id, int64_t held_ns)
{
    struct request *request = TAILQ_FIRST(&worker->offers);

    if (request == NULL || request->attempt.id != id || request->class == CLASS_BATCH)
        return offer_find_started(worker, id);

    int64_t waited_ns = worker_core(worker)->now_ns - request->arrived_ns;
    if (++request->attempts == 1)
        histogram_record(&request->method->stats.waited, waited_ns - CLAMP(held_ns, 0, waited_ns));
    request->attempt.started_ns = request->attempt.offered_ns;
    worker->had_work = true;
    return request;
}

/* Ends the attempt. Returns its request if that still wants an answer. */
static struct request *end(struct worker *worker, struct request *request)
{
    if (worker->stalled)
        worker_set_stalled(worker, false);
    return answer_end_attempt(request) ? request : NULL;
}

static void conclude(struct worker *worker, struct request *request, const struct wire_error *error,
                     struct span result)
{
    struct wire_error own;

    quarantine_forgive(worker_core(worker), request);
    if (error == NULL) {
        answer_keep_result(request, result);
    } else {
        own = *error;
        own.started |= request->attempts > 1 || request->items != NULL;
    }
    if (end(worker, request) != NULL)
        answer_request(request, error != NULL ? &own : NULL, result);
}

bool ending_finish(struct worker *worker, uint64_t id, const struct end_head *head,
                   const struct wire_error *error, struct span result)
{
    struct request *request = find_ending(worker, id, head->held_ns);
    struct request *member;

    if (request == NULL)
        return false;
    if (request->attempt.killed)
        return true;
    if (error == NULL && request->to.stream && scan_whole(result, AROUND_ITEM) != SCAN_DONE)
        return false;
    if (request->class == CLASS_BATCH) {
        if (error == NULL && as_batch(request)->present > 0)
            return false;
        FOR_EACH_MEMBER (member, as_batch(request))
            conclude(worker, member, error, NO_SPAN);
    }
    if (request->batch == NULL) {
        dispatch_learn_cost(request->method, head->held_ns);
        if (error == NULL)
            gate_ease(worker_core(worker), &request->method->gate);
    }
    conclude(worker, request, error, result);
    return true;
}

/* The attempt had no effect. Its request waits again, under the queue_timeout that it had; but a
 * throttled job waits where it is stored. */
static void give_back(struct worker *worker, struct request *request, bool throttled)
{
    offer_void(worker_core(worker), request);
    if (end(worker, request) == NULL)
        return;
    if (request->class == CLASS_JOB && throttled)
        answer_error(request, MW_OVERLOADED, "the method is throttled");
    else
        enqueue(request);
}

bool ending_give_back(struct worker *worker, uint64_t id, bool throttled)
{
    struct request *request = find_ending(worker, id, 0);
    struct request *member;

    if (request == NULL || request->items != NULL)
        return false;
    if (request->attempt.killed)
        return true;
    if (throttled)
        gate_throttle(worker_core(worker), &request->method->gate, request->attempt.started_ns);
    else if (!request->attempt.turned_away)
        return false;
    if (request->class == CLASS_BATCH) {
        FOR_EACH_MEMBER (member, as_batch(request))
            give_back(worker, member, throttled);
    }
    give_back(worker, request, throttled);
    return true;
}
