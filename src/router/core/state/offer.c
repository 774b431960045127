/* offer.c: requests that a worker has been given but is not yet known to have started. A quick
 * one is answered before the router ever looks; the others are seen to start, or taken back. */
#include <errno.h>

#include "router/core/state/state.h"

/* NULL unless the request is a job, and its service is still there. */
static struct channel *service_channel(struct core *core, const struct request *request)
{
    const struct worker *service =
        request->class == CLASS_JOB ? worker_find(core, as_job(request)->service) : NULL;

    return service != NULL ? service->channel : NULL;
}

static enum channel_result publish(struct worker *worker, const struct request *request,
                                   uint64_t attempt, const struct span *parts, size_t count)
{
    struct channel *service = service_channel(worker_core(worker), request);
    const unsigned slot = worker->next_offer;

    offer_open(worker->channel, slot, attempt);
    if (service != NULL && !job_word_offer(service, as_job(request)->word, slot, attempt)) {
        errno = ECANCELED;
        return CHANNEL_FAILED;
    }
    const enum channel_result result =
        channel_put(worker->channel, RING_REQUESTS, RECORD_OFFER, attempt, parts, count);
    if (service != NULL && result != CHANNEL_OK)
        job_word_revoke(service, as_job(request)->word, slot, attempt);
    return result;
}

enum channel_result offer_make(struct worker *worker, struct request *request, int64_t cost_ns)
{
    struct core *core = worker_core(worker);
    const uint64_t attempt = ++core->last_attempt;
    const struct job_request *job = request->class == CLASS_JOB ? as_job(request) : NULL;
    const size_t job_size = job != NULL ? job->id.size : 0;
    const struct span allow =
        worker->pool->health.service ? request->connection->access->allow : NO_SPAN;
    const struct offer_head head = {
        .request = request->id,
        .arrived_ns = request->arrived_ns,
        .caller_deadline_ns = request->caller_deadline_ns,
        .timeout_ns = request->method->spec.timeout_ns,
        .slot = worker->next_offer % OFFER_SLOTS,
        .attempt_number = (job != NULL ? job->earlier_attempts : 0) + request->attempts + 1,
        .allow_size = (uint32_t)allow.size,
        .job_size = (uint16_t)job_size,
        .method_size = (uint16_t)request->name.size,
        .meta_size = (uint32_t)request->meta.size,
        .kwargs_size = request->kwargs_size,
        .flags = (request->method->spec.timeout_is_set ? OFFER_TIMEOUT_IS_SET : 0) |
                 (request->to.typed || request->to.notification ? OFFER_TYPED : 0) |
                 (request->connection->access->hides_tracebacks ? OFFER_HIDES_TRACEBACKS : 0),
    };
    /* The job, the name, the meta and the parameters lie one after the other. */
    const struct span parts[] = {
        SPAN_OF(head),
        allow,
        {request->name.data - job_size,
         job_size + request->name.size + request->meta.size + request->params.size},
    };

    worker_activate(worker);
    enum channel_result result = publish(worker, request, attempt, parts, COUNT_OF(parts));
    if (result != CHANNEL_OK)
        return result;

    attempt_begin(worker, request, cost_ns);
    if (!worker->is_offering) {
        worker->is_offering = true;
        TAILQ_INSERT_TAIL(&core->offering, worker, offering_entry);
    }
    timer_hasten(&core->timers, &core->offer_timer, core->now_ns + OFFER_CHECK_NS);
    return CHANNEL_OK;
}

/* False if the offer is still open. */
static bool harvest_one(struct worker *worker, struct request *request)
{
    int64_t started_ns;
    enum offer_status status = offer_status(worker->channel, request->attempt.offer_number,
                                            request->attempt.id, &started_ns);

    if (status == OFFER_OPEN)
        return false;
    attempt_mark_started(request, started_ns);
    if (status == OFFER_GARBLED)
        worker_mark_corrupt(worker, "overwrote an offer");
    return true;
}

void offer_harvest(struct worker *worker)
{
    while (!TAILQ_EMPTY(&worker->offers) && harvest_one(worker, TAILQ_FIRST(&worker->offers)))
        ;
}

struct request *offer_find_started(struct worker *worker, uint64_t id)
{
    struct request *request;

    HASH_FIND(attempt_hh, worker->by_attempt, &id, sizeof(id), request);
    if (request == NULL) {
        offer_harvest(worker);
        HASH_FIND(attempt_hh, worker->by_attempt, &id, sizeof(id), request);
    }
    return request;
}

void offer_void(struct core *core, const struct request *request)
{
    struct channel *service = service_channel(core, request);

    if (service != NULL)
        job_word_revoke(service, as_job(request)->word, request->attempt.offer_number,
                        request->attempt.id);
}

void offer_withdraw(struct request *request)
{
    struct worker *worker = request->attempt.worker;

    if (offer_revoke(worker->channel, request->attempt.offer_number, request->attempt.id)) {
        offer_void(worker_core(worker), request);
        gate_reopen(worker_core(worker), &request->method->gate, request->attempt.next_start_ns);
        attempt_end(request);
    } else if (!harvest_one(worker, request)) {
        attempt_mark_started(request, 0);
        worker_mark_corrupt(worker, "reopened an offer");
    }
}
