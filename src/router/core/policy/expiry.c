/* expiry.c: what happens when a request's time is up. */
#include "base/text.h"
#include "router/core/policy/policy.h"

/* A deferred handler that is caught holding the loop at its deadline may be in the middle of one
 * short step. It has to hold it this long to count as wedged. */
#define WEDGE_PROOF_NS (100 * MILLISECOND)

#define RECHECK_NS (10 * MILLISECOND)
#define RECHECK_SLOW_NS (250 * MILLISECOND)

/* A deadline that has passed and still stands is looked at again and again. */
static int64_t next_look_ns(const struct core *core, int64_t due_ns)
{
    if (due_ns > core->now_ns)
        return due_ns;
    return core->now_ns + (core->now_ns - due_ns < VERDICT_WAIT_NS ? RECHECK_NS : RECHECK_SLOW_NS);
}

static void fail_past_limit(struct request *request, const char *remark)
{
    struct limit limit = deadline_nearest_limit(request);
    const char *failing = request->items != NULL ? "sent no item for" : "did not finish within";

    answer_error(request, MW_TIMEOUT, "the handler %s %s%s",
                 limit.kind == OVERDUE_STALL ? "reported no progress for" : failing,
                 text_duration(limit.span_ns).text, remark);
}

static void fail_for_reader(struct core *core, struct request *request)
{
    answer_error(request, MW_CANCELLED,
                 "the stream's reader has read nothing for %s (send_timeout)",
                 text_duration(core->settings.send_timeout_ns).text);
}

static void end_stream(struct core *core, struct request *request)
{
    if (request->attempt.site && request->attempt.deferred && request->attempt.expired_ns == 0)
        request->attempt.expired_ns = core->now_ns;
    answer_error(request, MW_UNAVAILABLE, "the stream was ended, because %s",
                 core->stopping ? "the server is stopping" : "its worker is being replaced");
    answer_call_off(request);
}

static void fail_for_caller(struct request *request)
{
    answer_error(request, MW_TIMEOUT, "the caller's deadline of %s passed",
                 text_duration(request->caller_deadline_ns - request->arrived_ns).text);
}

/* How long the attempt's own code has held its worker's loop; negative if it does not. */
static int64_t held_ns(const struct core *core, const struct attempt *attempt)
{
    const struct status_page *page = channel_page(attempt->worker->channel);

    if (page->holder != attempt->id)
        return -1;
    int64_t since_ns = page->held_since_ns;
    return since_ns <= 0 ? -1 : core->now_ns - MIN(since_ns, core->now_ns);
}

/* Whether another's code keeps it from hearing that it should let go. That has a limit of its own.
 */
static bool is_kept_waiting(const struct core *core, const struct attempt *attempt)
{
    const struct status_page *page = channel_page(attempt->worker->channel);
    const int64_t since_ns = page->held_since_ns;

    return page->holder != 0 && since_ns > 0 && since_ns <= core->now_ns - WEDGE_PROOF_NS &&
           core->now_ns < attempt->told_ns + 2 * attempt->timeout_ns + SECOND;
}

static void judge_deferred(struct core *core, struct request *request, struct limit limit)
{
    struct attempt *attempt = &request->attempt;
    struct worker *worker = attempt->worker;
    int64_t hold_ns = held_ns(core, attempt);

    if (hold_ns >= MIN(WEDGE_PROOF_NS, limit.span_ns / 2)) {
        worker_suspect(worker, limit.kind, attempt->id, limit.span_ns);
        return;
    }
    if (hold_ns >= 0 && core->now_ns < limit.due_ns + WEDGE_PROOF_NS)
        return;
    if (worker->suspected && worker->suspect == attempt->id)
        worker_clear_suspicion(worker);
    if (attempt->expired_ns == 0) {
        attempt->expired_ns = core->now_ns;
        fail_past_limit(request, "");
        answer_call_off(request);
    } else if (attempt->site && is_kept_waiting(core, attempt)) {
        attempt->expired_ns = core->now_ns;
    } else {
        attempt->forgotten = true;
        worker->forgotten_count++;
        blame_and_retire(worker, request);
    }
}

/* The loop turns between a blocking stream's items, so other code may be what keeps it back. */
static bool is_kept_by_another(const struct attempt *attempt)
{
    const uint64_t holder = channel_page(attempt->worker->channel)->holder;
    const struct request *other = holder != 0 ? offer_find_started(attempt->worker, holder) : NULL;

    return other != NULL && other->attempt.deferred;
}

/* It is no wedge, since it will hear of a cancel at its next item. */
static bool is_still_listing(const struct request *request, struct limit limit)
{
    const struct attempt *attempt = &request->attempt;

    return limit.kind == OVERDUE_TIMEOUT && !request_is_answered(request) &&
           attempt->listed_ns > attempt->timed_ns + attempt->timeout_ns / 2;
}

static void end_list(struct request *request)
{
    request->attempt.timed_ns = request->attempt.listed_ns;
    answer_error(request, MW_TIMEOUT,
                 "the handler's list of items was not complete within %s; ask for a stream",
                 text_duration(request->attempt.timeout_ns).text);
}

static void judge_attempt(struct core *core, struct request *request)
{
    struct attempt *attempt = &request->attempt;
    struct limit limit = deadline_nearest_limit(request);

    if (request_may_be_quiet(request))
        end_stream(core, request);
    else if (core->now_ns >= deadline_kill_due_ns(request))
        worker_suspect(attempt->worker, OVERDUE_CANCEL, attempt->id,
                       request->method->spec.kill_on_cancel_ns);
    else if (attempt->deferred || is_kept_by_another(attempt))
        judge_deferred(core, request, limit);
    else if (is_still_listing(request, limit))
        end_list(request);
    else
        worker_suspect(attempt->worker, limit.kind, attempt->id, limit.span_ns);
}

static void fire_started(struct core *core, struct request *request)
{
    items_review(request);
    if (core->now_ns >= deadline_attempt_due_ns(request))
        judge_attempt(core, request);
    if (core->now_ns >= deadline_answer_due_ns(request)) {
        if (core->now_ns >= request->caller_deadline_ns)
            fail_for_caller(request);
        else if (request->attempt.worker->state == WORKER_DYING)
            blame_answer(request);
        else if (core->now_ns >= deadline_reader_due_ns(request))
            fail_for_reader(core, request);
        else if (core->now_ns >= deadline_stream_end_ns(request))
            end_stream(core, request);
        else
            fail_past_limit(request, ", and the watchdog has given no verdict on its worker");
    }
    timer_set(
        &core->timers, &request->timer,
        MIN(deadline_answer_due_ns(request), next_look_ns(core, deadline_attempt_due_ns(request))));
}

static void fail_in_queue(struct core *core, struct request *request)
{
    request->pool->expired_ns = core->now_ns;
    answer_error(request, MW_OVERLOADED, "%s within %s (queue_timeout)",
                 request->method != NULL && request->method->gate.backoff_ns > 0
                     ? "the method is throttled, and could not be served"
                     : "no worker could take the request",
                 text_duration(request->pool->spec.queue_timeout_ns).text);
}

/* No reservation can wait for a label, so one job has to keep the jobs' turn there. */
static bool is_first_job_at_label(const struct request *request)
{
    const struct flow *flow = request->flow;

    return request->label != NULL && flow != NULL && flow->queue == &request->label->gate.queue &&
           TAILQ_FIRST(&flow->requests) == request;
}

static void expire_job(struct core *core, struct request *request)
{
    if (!is_first_job_at_label(request)) {
        answer_error(request, MW_TIMEOUT, "no worker could start the job at once");
        return;
    }
    request->queue_deadline_ns = core->now_ns + JOB_WAIT_NS;
    deadline_update(core, request);
}

static void fire_waiting(struct core *core, struct request *request)
{
    if (core->now_ns >= request->caller_deadline_ns)
        fail_for_caller(request);
    else if (request->state == REQUEST_ASKED)
        answer_error(request, MW_TIMEOUT, "the supervisor did not reply");
    else if (request->class == CLASS_JOB)
        expire_job(core, request);
    else
        fail_in_queue(core, request);
}

void expiry_fire(struct core *core, struct timer *timer)
{
    struct request *request = CONTAINER_OF(timer, struct request, timer);

    if (request->state == REQUEST_OFFERED)
        offer_withdraw(request);
    if (request_is_running(request))
        fire_started(core, request);
    else
        fire_waiting(core, request);
}

static struct request *find_lingering(struct worker *worker, uint64_t attempt)
{
    struct request *request = offer_find_started(worker, attempt);

    return request != NULL && request->attempt.lingers ? request : NULL;
}

static bool is_suspected_by_guard(const struct core *core, struct worker *worker)
{
    const struct request *suspect =
        worker->suspected ? find_lingering(worker, worker->suspect) : NULL;

    return suspect != NULL && core->now_ns < deadline_attempt_due_ns(suspect);
}

/* One look in each timeout serves for all that linger: a hold that begins after one look cannot be
 * overdue before the next. */
void expiry_fire_guard(struct core *core, struct timer *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, guard_timer);

    if (worker->lingering_count == 0 || worker->state == WORKER_DYING)
        return;

    const struct request *holder = find_lingering(worker, channel_page(worker->channel)->holder);
    const int64_t hold_ns = holder != NULL ? MAX(held_ns(core, &holder->attempt), 0) : 0;
    if (holder != NULL && hold_ns >= worker->guard_ns)
        worker_suspect(worker, OVERDUE_TIMEOUT, holder->attempt.id, worker->guard_ns);
    else if (is_suspected_by_guard(core, worker))
        worker_clear_suspicion(worker);
    timer_set(&core->timers, timer, next_look_ns(core, core->now_ns - hold_ns + worker->guard_ns));
}

void expiry_fire_deaf(struct core *core, struct timer *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, deaf_timer);
    int64_t limit_ns = worker->pool->spec.timeout_ns;

    offer_harvest(worker);
    if (!worker->stalled)
        return;
    /* An attempt that may be what holds the loop has a limit of its own. */
    const struct request *newest = TAILQ_LAST(&worker->started, request_list);
    if (newest != NULL && (!newest->attempt.lingers || channel_page(worker->channel)->holder != 0))
        timer_set(&core->timers, timer, core->now_ns + limit_ns);
    else
        worker_suspect(worker, OVERDUE_DEAF, 0, limit_ns);
}
