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

/* False if the request is a job whose service has given it up. */
static bool name_in_word(struct core *core, const struct request *request, unsigned slot,
                         uint64_t attempt)
{
    struct channel *service = service_channel(core, request);

    return service == NULL || job_word_offer(service, as_job(request)->word, slot, attempt);
}

static void clear_word(struct core *core, const struct request *request, unsigned slot,
                       uint64_t attempt)
{
    struct channel *service = service_channel(core, request);

    if (service != NULL)
        job_word_revoke(service, as_job(request)->word, slot, attempt);
}

static bool name_in_words(struct core *core, const struct request *request, unsigned slot,
                          uint64_t attempt)
{
    const struct request *member;

    if (request->class != CLASS_BATCH)
        return name_in_word(core, request, slot, attempt);
    FOR_EACH_MEMBER (member, as_batch(request))
        if (!name_in_word(core, member, slot, attempt))
            return false;
    return true;
}

static void clear_words(struct core *core, const struct request *request, unsigned slot,
                        uint64_t attempt)
{
    const struct request *member;

    clear_word(core, request, slot, attempt);
    if (request->class == CLASS_BATCH) {
        FOR_EACH_MEMBER (member, as_batch(request))
            clear_word(core, member, slot, attempt);
    }
}

static enum channel_result publish(struct worker *worker, const struct request *request,
                                   const struct span *parts, size_t count)
{
    struct core *core = worker_core(worker);
    const uint64_t attempt = ++core->last_attempt;
    const unsigned slot = worker->next_offer;
    enum channel_result result = CHANNEL_FAILED;

    offer_open(worker->channel, slot, attempt);
    if (name_in_words(core, request, slot, attempt))
        result = channel_put(worker->channel, RING_REQUESTS, RECORD_OFFER, attempt, parts, count);
    else
        errno = ECANCELED;
    if (result != CHANNEL_OK)
        clear_words(core, request, slot, attempt);
    return result;
}

static uint32_t attempt_number(const struct request *request)
{
    return (request->class == CLASS_JOB ? as_job(request)->earlier_attempts : 0) +
           request->attempts + 1;
}

static uint16_t job_size(const struct request *request)
{
    return request->class == CLASS_JOB ? (uint16_t)as_job(request)->id.size : 0;
}

static uint32_t flags_of_caller(const struct request *request)
{
    return (request->to.typed || request->to.notification ? OFFER_TYPED : 0) |
           (request->connection->access->hides_tracebacks ? OFFER_HIDES_TRACEBACKS : 0);
}

/* A batch does not take these from its members. */
static uint32_t flags_of_reply(const struct request *request)
{
    return request->to.stream ? OFFER_STREAM : 0;
}

static struct offer_head head_of(const struct worker *worker, const struct request *request)
{
    return (struct offer_head){
        .request = request->id,
        .arrived_ns = request->arrived_ns,
        .caller_deadline_ns = request->caller_deadline_ns,
        .timeout_ns = request->method->spec.timeout_ns,
        .slot = worker->next_offer % OFFER_SLOTS,
        .attempt_number = attempt_number(request),
        .job_size = job_size(request),
        .method_size = (uint16_t)request->name.size,
        .meta_size = (uint32_t)request->meta.size,
        .kwargs_size = request->kwargs_size,
        .flags = (request->method->spec.timeout_is_set ? OFFER_TIMEOUT_IS_SET : 0) |
                 flags_of_reply(request),
    };
}

static enum channel_result publish_one(struct worker *worker, const struct request *request)
{
    const struct span allow =
        worker->pool->health.service ? request->connection->access->allow : NO_SPAN;
    struct offer_head head = head_of(worker, request);
    /* The job, the name, the meta and the parameters lie one after the other. */
    const struct span parts[] = {
        SPAN_OF(head),
        allow,
        {request->name.data - head.job_size,
         head.job_size + request->name.size + request->meta.size + request->params.size},
    };

    head.allow_size = (uint32_t)allow.size;
    head.flags |= flags_of_caller(request);
    return publish(worker, request, parts, COUNT_OF(parts));
}

static void pack_member(struct buf *out, const struct request *member)
{
    const struct span argument = batch_argument(member);
    const struct member_head head = {
        .request = member->id,
        .arrived_ns = member->arrived_ns,
        .caller_deadline_ns = member->caller_deadline_ns,
        .attempt_number = attempt_number(member),
        .flags = flags_of_caller(member) | flags_of_reply(member),
        .job_size = job_size(member),
        .meta_size = (uint16_t)member->meta.size,
        .argument_size = (uint32_t)argument.size,
    };

    buf_append(out, &head, sizeof(head));
    buf_append(out, member->name.data - head.job_size, head.job_size);
    buf_append(out, member->meta.data, member->meta.size);
    buf_append(out, argument.data, argument.size);
}

static enum channel_result publish_batch(struct worker *worker, const struct request *batch)
{
    struct offer_head head = head_of(worker, batch);
    enum channel_result result = CHANNEL_FAILED;
    struct buf members = {0};
    const struct request *member;

    head.member_count = (uint32_t)as_batch(batch)->size;
    head.caller_deadline_ns = 0;
    FOR_EACH_MEMBER (member, as_batch(batch)) {
        pack_member(&members, member);
        head.caller_deadline_ns = MAX(head.caller_deadline_ns, member->caller_deadline_ns);
        head.attempt_number = MAX(head.attempt_number, attempt_number(member));
        head.flags |= flags_of_caller(member);
    }
    errno = ENOMEM;
    if (!members.failed)
        result = publish(worker, batch,
                         (struct span[]){SPAN_OF(head), batch->name, buf_span(&members)}, 3);
    const int cause = errno;
    buf_release(&members);
    errno = cause;
    return result;
}

enum channel_result offer_make(struct worker *worker, struct request *request, int64_t cost_ns)
{
    struct core *core = worker_core(worker);

    worker_activate(worker);
    const enum channel_result result = request->class == CLASS_BATCH
                                           ? publish_batch(worker, request)
                                           : publish_one(worker, request);
    if (result != CHANNEL_OK)
        return result;

    attempt_begin(worker, request, cost_ns);
    if (!worker->is_offering) {
        worker->is_offering = true;
        TAILQ_INSERT_TAIL(&core->offering, worker, offering_entry);
    }
    timer_hasten(&core->timers, &core->offer_timer, core->now_ns + OFFER_CHECK_NS);
    if (request->attempt.site)
        channel_promise_look(worker->channel, true); /* on that timer */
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
    const struct attempt *offered = &request_runner(request)->attempt;

    clear_words(core, request, offered->offer_number, offered->id);
}

/* Nothing has changed that could keep them from waiting: what does, reviews the queues next. */
static void queue_others(struct request *batch, const struct request *leaver)
{
    struct request_list members = TAILQ_HEAD_INITIALIZER(members);
    struct request *member;

    batch_dissolve(batch, &members);
    while ((member = TAILQ_LAST(&members, request_list)) != NULL) {
        TAILQ_REMOVE(&members, member, entry);
        if (member == leaver)
            continue;
        member->moves = (uint16_t)MIN(member->moves + 1, UINT16_MAX);
        queue_push(&member->method->gate.queue, member);
        gate_note_arrival(member->connection->core, member);
    }
}

void offer_withdraw(struct request *request)
{
    struct request *runner = request_runner(request);
    struct worker *worker = runner->attempt.worker;

    if (offer_revoke(worker->channel, runner->attempt.offer_number, runner->attempt.id)) {
        offer_void(worker_core(worker), runner);
        gate_reopen(worker_core(worker), &runner->method->gate, runner->attempt.next_start_ns);
        attempt_end(runner);
        if (runner != request)
            queue_others(runner, request);
    } else if (!harvest_one(worker, runner)) {
        attempt_mark_started(runner, 0);
        worker_mark_corrupt(worker, "reopened an offer");
    }
}
