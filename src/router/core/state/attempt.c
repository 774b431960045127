/* attempt.c: the books on each attempt, from its offer until its worker lets go. Everything that
 * an attempt counts toward is taken in attempt_begin and given back in attempt_end. */
#include <assert.h>

#include "router/core/state/state.h"

static void begin_members(struct batch_request *batch)
{
    struct request *member;

    FOR_EACH_MEMBER (member, batch) {
        request_move(member, MOVE_OFFER);
        member->attempt = batch->request.attempt;
        member->attempt.id += 1 + (uint64_t)member->place;
        TAILQ_INIT(&member->attempt.children);
    }
    worker_core(batch->request.attempt.worker)->last_attempt += batch->size;
}

static bool is_split_batch(const struct request *request)
{
    return request->class == CLASS_BATCH && as_batch(request)->is_split;
}

void attempt_begin(struct worker *worker, struct request *request, int64_t cost_ns)
{
    struct core *core = worker_core(worker);
    const struct method_spec *spec = &request->method->spec;

    request_move(request, MOVE_OFFER);
    request->attempt = (struct attempt){
        .id = core->last_attempt,
        .worker = worker,
        .offer_number = worker->next_offer++,
        .deferred = spec->deferred,
        .site = spec->site,
        .idempotent = spec->idempotent,
        .timeout_is_set = spec->timeout_is_set,
        .idempotent_is_set = spec->idempotent_is_set,
        .cost_ns = cost_ns,
        .timeout_ns = spec->timeout_ns,
        .offered_ns = core->now_ns,
        .next_start_ns = request->method->gate.next_start_ns,
    };
    TAILQ_INIT(&request->attempt.children);
    if (request->class == CLASS_BATCH)
        begin_members(as_batch(request));
    /* Behind other work, an offer is only a longer queue. */
    queue_count_waiting(request, !spec->deferred && !TAILQ_EMPTY(&worker->offers));
    TAILQ_INSERT_TAIL(&worker->offers, request, entry);
    worker->backlog_ns += cost_ns;
    worker->attempt_count++;
    worker->deferred_count += spec->deferred;
    worker->serves_site |= spec->site;
    worker->has_split_batch |= is_split_batch(request);
    core->attempt_count++;
    gate_enter(core, request);
    worker_refresh(worker);
}

static void leave_offers(struct worker *worker, struct request *request)
{
    TAILQ_REMOVE(&worker->offers, request, entry);
    worker->backlog_ns -= request->attempt.cost_ns;
    queue_count_waiting(request, false);
}

static void start(struct request *request, int64_t started_ns)
{
    struct attempt *attempt = &request->attempt;
    struct worker *worker = attempt->worker;
    struct core *core = worker_core(worker);

    request_move(request, MOVE_START);
    request->attempts++;
    attempt->started_ns = CLAMP(started_ns, attempt->offered_ns, core->now_ns);
    attempt->timed_ns = attempt->progress_ns = attempt->started_ns;
    if (request->class == CLASS_BATCH)
        stats_record_batch(&request->method->stats, as_batch(request)->size);
    else if (request->attempts == 1)
        histogram_record(&request->method->stats.waited, attempt->started_ns - request->arrived_ns);
    HASH_ADD(attempt_hh, worker->by_attempt, attempt.id, sizeof(attempt->id), request);
    deadline_update(core, request);
}

void attempt_mark_started(struct request *request, int64_t started_ns)
{
    struct worker *worker = request->attempt.worker;
    struct request *member;

    leave_offers(worker, request);
    TAILQ_INSERT_TAIL(&worker->started, request, entry);
    start(request, started_ns);
    if (request->class == CLASS_BATCH) {
        FOR_EACH_MEMBER (member, as_batch(request))
            start(member, started_ns);
    }
    worker->holding_count += !request->attempt.deferred;
    worker->had_work = true;
    worker_set_stalled(worker, false);
}

void attempt_linger(struct request *request)
{
    struct attempt *attempt = &request->attempt;
    struct worker *worker = attempt->worker;
    struct core *core = worker_core(worker);

    attempt->lingers = true;
    if (attempt->opened_ns == 0)
        attempt->opened_ns = core->now_ns;
    TAILQ_REMOVE(&worker->started, request, entry);
    TAILQ_INSERT_HEAD(&worker->started, request, entry);
    worker->lingering_count++;
    core->lingering_count++;
    worker->guard_ns = attempt->timeout_ns;
    timer_hasten(&core->timers, &worker->guard_timer, attempt->started_ns + worker->guard_ns);
    worker_refresh(worker);
}

static void end_member(struct request *member)
{
    struct batch_request *batch = member->batch;
    struct worker *worker = member->attempt.worker;

    assert(worker->by_attempt != NULL);
    HASH_DELETE(attempt_hh, worker->by_attempt, member);
    batch->members[member->place] = NULL;
    batch->present--;
    batch->unanswered -= !request_is_answered(member);
    member->batch = NULL;
    request_move(member, MOVE_RELEASE);
}

static void end_runner(struct request *request)
{
    struct attempt *attempt = &request->attempt;
    struct worker *worker = attempt->worker;
    struct core *core = worker_core(worker);

    if (request->state == REQUEST_OFFERED) {
        leave_offers(worker, request);
    } else {
        assert(worker->by_attempt != NULL);
        TAILQ_REMOVE(&worker->started, request, entry);
        HASH_DELETE(attempt_hh, worker->by_attempt, request);
        worker->holding_count -= !attempt->deferred;
        worker->forgotten_count -= attempt->forgotten;
        worker->lingering_count -= attempt->lingers;
        core->lingering_count -= attempt->lingers;
    }
    request_move(request, MOVE_RELEASE);
    worker->attempt_count--;
    worker->deferred_count -= attempt->deferred;
    worker->has_split_batch &= !is_split_batch(request);
    core->attempt_count--;
    gate_leave(core, request);
    if (worker->suspected && worker->suspect == attempt->id)
        worker_clear_suspicion(worker);
    worker_refresh(worker);
}

void attempt_end(struct request *request)
{
    struct request *member;

    if (request->batch != NULL) {
        end_member(request);
        return;
    }
    if (request->class == CLASS_BATCH) {
        assert(request->state == REQUEST_OFFERED || as_batch(request)->present == 0);
        FOR_EACH_MEMBER (member, as_batch(request))
            request_move(member, MOVE_RELEASE);
    }
    end_runner(request);
}
