/* stop.c: decide what a stop waits for, and for how long. Work that has started in a user's pool
 * gets its own timeout, since to cut it short would lose it. An idempotent job loses only time, so
 * it goes back to its queue sooner. What the services hold, such as a job.wait, is not awaited. */
#include "base/text.h"
#include "router/core/core.h"

#define REQUEUE_AFTER_NS (30 * SECOND)
#define REVIEW_GAP_NS SECOND

/* A blocking handler that has not seen its cancel by then does not look for one. */
#define BLOCKING_LET_GO_NS SECOND

static bool is_service(const struct worker *worker)
{
    return worker->pool->health.service;
}

/* As the job's service judges it: by the method when the attempt began, and as it is now. */
static bool can_be_requeued(const struct request *request)
{
    request = request_runner(request);
    return request_runs_jobs(request) && request->attempt.idempotent &&
           request->method->spec.idempotent;
}

static int64_t due_ns(const struct core *core, const struct request *request)
{
    const struct attempt *attempt = &request->attempt;
    const int64_t end_ns = deadline_stream_end_ns(request);
    const int64_t limit_ns =
        MIN(end_ns != NEVER ? end_ns : attempt->timed_ns + attempt->timeout_ns, core->shutdown_ns);

    if (attempt->cut_ns != 0)
        return attempt->cut_ns;
    return can_be_requeued(request) ? MIN(limit_ns, core->requeue_ns) : limit_ns;
}

/* A handler whose caller has left or cancelled is still in the middle of its work. */
static bool is_awaited(const struct core *core, const struct request *request)
{
    const struct attempt *attempt = &request->attempt;
    const struct worker *worker = attempt->worker;
    int64_t let_go_ns = attempt->cut_ns != 0 && !attempt->deferred
                            ? BLOCKING_LET_GO_NS
                            : worker->pool->spec.close_timeout_ns;

    return !request_is_answered(request) || (worker->state != WORKER_DYING && !attempt->forgotten &&
                                             core->now_ns < due_ns(core, request) + let_go_ns);
}

static bool has_awaited_work(const struct core *core, const struct worker *worker)
{
    const struct request *request;

    if (is_service(worker))
        return false;
    TAILQ_FOREACH (request, &worker->started, entry)
        if (is_awaited(core, request))
            return true;
    return false;
}

static void count_awaited(struct awaited *awaited, const struct request *request)
{
    const struct request *member;

    if (request->class == CLASS_BATCH && as_batch(request)->present > 0) {
        FOR_EACH_MEMBER (member, as_batch(request))
            count_awaited(awaited, member);
    } else {
        awaited->jobs += request_runs_jobs(request);
        awaited->calls += !request_runs_jobs(request);
    }
}

struct awaited stop_awaited(struct core *core)
{
    struct awaited awaited = {0};
    const struct request *request;

    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next) {
        TAILQ_FOREACH (request, &worker->started, entry) {
            if (is_service(worker) || request_parent(request) != NULL || !is_awaited(core, request))
                continue;
            count_awaited(&awaited, request);
            if (due_ns(core, request) <= awaited.due_ns)
                continue;
            awaited.due_ns = due_ns(core, request);
            text_copy(awaited.method, sizeof(awaited.method), request->name);
        }
    }
    return awaited;
}

static const struct request *top_of_chain(const struct request *request)
{
    while (request_parent(request) != NULL)
        request = request_parent(request);
    return request;
}

/* The calls of such a job will be made again too. An answer parts them from it, so it comes last.
 */
static void cut_jobs_short(struct core *core)
{
    struct request *request;

    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next) {
        records_read(worker);
        offer_harvest(worker);
    }
    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next)
        TAILQ_FOREACH (request, &worker->started, entry)
            if (can_be_requeued(top_of_chain(request)))
                request->attempt.cut_ns = core->now_ns;
    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next)
        TAILQ_FOREACH (request, &worker->started, entry)
            if (request_runs_jobs(request) && request->attempt.cut_ns != 0)
                answer_error(request, MW_WORKER_LOST, "the server stopped before this job ended");
    core->requeue_ns = NEVER;
}

static bool holds_only_cut_work(const struct core *core, const struct worker *worker)
{
    const struct request *request;

    if (worker->state == WORKER_DYING || has_awaited_work(core, worker))
        return false;
    TAILQ_FOREACH (request, &worker->started, entry)
        if (request->attempt.cut_ns != 0)
            return true;
    return false;
}

/* A job is queued again only once its handler has let go or died. */
static void give_up_on_workers(struct core *core)
{
    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next) {
        const struct worker_ref ref = {worker->spec.worker};

        if (!holds_only_cut_work(core, worker))
            continue;
        recall_offers(worker);
        if (has_awaited_work(core, worker)) /* it had just started one */
            continue;
        recall_and_drain(worker);
        core->ops->report(core, FROM_ROUTER_CUT_SHORT, SPAN_OF(ref), NO_SPAN);
    }
}

static void review(struct core *core, struct timer *timer)
{
    if (core->now_ns >= core->requeue_ns)
        cut_jobs_short(core);
    give_up_on_workers(core);

    const struct awaited awaited = stop_awaited(core);
    core->ops->report(core, FROM_ROUTER_AWAITED, SPAN_OF(awaited), NO_SPAN);
    timer_set(&core->timers, timer, MIN(core->now_ns + REVIEW_GAP_NS, core->requeue_ns));
}

bool stop_has_fallen_quiet(const struct core *core)
{
    if (!core->stopping || core->quiet || core->sites_go_on)
        return false;
    for (const struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next)
        if (has_awaited_work(core, worker))
            return false;
    return true;
}

void stop_report_quiet(struct core *core)
{
    give_up_on_workers(core);
    timer_stop(&core->timers, &core->stop_timer);
    core->quiet = true;
    core->ops->report(core, FROM_ROUTER_QUIET, NO_SPAN, NO_SPAN);
}

static void refuse_unstarted(struct core *core)
{
    struct pool *pool;

    core->stopping = true;
    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next) {
        recall_offers(worker);
        deadline_end_streams(worker, core->now_ns);
    }
    TAILQ_FOREACH (pool, &core->pools, entry)
        enqueue_review(pool);
    enqueue_review(&core->unrouted);
}

void stop_refuse_work(struct core *core, const struct stop_terms *terms)
{
    if (!core->stopping) {
        events_fire(core, span_of("mwpool/stopping"), span_of("\x80")); /* an empty map */
        core->stopped_ns = core->now_ns;
    }
    core->shutdown_ns = terms->shutdown_ns;
    core->sites_go_on = terms->sites_go_on;
    core->requeue_ns = terms->shutdown_ns == NEVER ? core->now_ns + REQUEUE_AFTER_NS : NEVER;
    refuse_unstarted(core);
    core->stop_timer.fire = review;
    timer_set(&core->timers, &core->stop_timer, core->now_ns);
}

void stop_refuse_sites(struct core *core)
{
    core->sites_go_on = false;
    refuse_unstarted(core);
}

void stop_refuse_services(struct core *core)
{
    core->services_stopping = true;
    stop_refuse_sites(core);
}

/* Each nested call ends with the request at the top of its chain. */
static void abandon_worker(struct worker *worker)
{
    struct request *request;

    records_read(worker);
    TAILQ_FOREACH (request, &worker->started, entry) {
        answer_error(request, MW_WORKER_LOST, "the server stopped before this request ended");
        answer_call_off(request);
    }
}

void stop_abandon_work(struct core *core)
{
    stop_refuse_sites(core);
    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next)
        if (!is_service(worker))
            abandon_worker(worker);
    if (!core->quiet)
        stop_report_quiet(core);
}

void stop_finish(struct core *core)
{
    stop_refuse_services(core);
    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next)
        abandon_worker(worker);
    while (!TAILQ_EMPTY(&core->asked))
        answer_error(TAILQ_FIRST(&core->asked), MW_UNAVAILABLE, "the server has stopped");
    timer_stop(&core->timers, &core->stop_timer);
    core->quiet = core->finished = true;
}
