/* loss.c: settle the requests of a worker that is aborted or dead: which one is to blame, what
 * each caller hears, and which may run again. */
#include "router/core/core.h"

/* A blocking attempt holds the loop even if the page names nobody. It may name another, since the
 * loop turns between the items of a blocking stream. */
static struct request *find_holder(struct worker *worker)
{
    struct request *request = offer_find_started(worker, channel_page(worker->channel)->holder);

    if (request != NULL)
        return request_runner(request);
    TAILQ_FOREACH (request, &worker->started, entry)
        if (!request->attempt.deferred)
            return request;
    return NULL;
}

static struct request *find_culprit(struct worker *worker)
{
    if (worker->exit_info.kind == EXIT_KIND_WEDGED)
        return offer_find_started(worker, worker->exit_info.attempt);
    return worker->exit_info.kind == EXIT_KIND_CLOSED ? NULL : find_holder(worker);
}

static enum mw_code verdict_on(const struct worker *worker, bool is_culprit)
{
    if (!is_culprit || worker->exit_info.kind == EXIT_KIND_CORRUPT)
        return MW_WORKER_LOST;
    return worker->exit_info.kind == EXIT_KIND_WEDGED ? MW_WEDGED : MW_CRASHED;
}

/* Whether it shares the blame with others, so that only smaller batches can tell. */
static bool is_one_suspect_of_many(const struct request *request)
{
    return request->batch != NULL && request->batch->size > 1 &&
           request->attempt.verdict != MW_WORKER_LOST;
}

/* At a stop a job that may be innocent still goes back unblamed, to wait where it is stored. */
static bool has_another_try(const struct request *request)
{
    const struct worker *worker = request->attempt.worker;

    if (request->class == CLASS_JOB)
        return is_one_suspect_of_many(request);
    return (request->retries < worker->pool->spec.retries || is_one_suspect_of_many(request)) &&
           !request_meets_stop(worker_core(worker), request);
}

static bool may_run_again(const struct request *request)
{
    return !request_is_answered(request) && request_runner(request)->attempt.idempotent &&
           !request->attempt.killed && request->items == NULL && has_another_try(request);
}

/* A request that was killed only because its caller had left, or asked for that, is no poison. */
static bool is_poison(const struct request *culprit)
{
    return culprit->class != CLASS_BATCH && !culprit->attempt.killed &&
           (!request_is_answered(culprit) || culprit->method->spec.kill_on_cancel_ns == 0);
}

static void report_blame(struct worker *worker, const struct request *culprit)
{
    struct core *core = worker_core(worker);

    if (culprit != NULL && culprit->class == CLASS_BATCH && as_batch(culprit)->size == 1 &&
        as_batch(culprit)->present == 1)
        culprit = as_batch(culprit)->members[0];

    const struct blame blame = blame_describe(worker, culprit);
    core->ops->report(core, FROM_ROUTER_BLAME, SPAN_OF(blame),
                      culprit != NULL ? culprit->meta : NO_SPAN);
    if (culprit != NULL && is_poison(culprit))
        quarantine_strike(core, culprit, worker->exit_info.incident);
}

static void pass_verdict(struct request *request, enum mw_code verdict)
{
    struct core *core = worker_core(request->attempt.worker);
    struct request *member;

    request->attempt.verdict = verdict;
    request->attempt.aborted_ns = core->now_ns;
    if (request->class == CLASS_BATCH) {
        FOR_EACH_MEMBER (member, as_batch(request))
            pass_verdict(member, verdict);
    } else if (!may_run_again(request)) {
        blame_answer(request);
    }
    deadline_update(core, request);
}

void loss_aborted(struct worker *worker, const struct worker_exit *exit_info)
{
    struct request *request;

    if (worker->state == WORKER_DYING)
        return;
    /* Its last answers count, and what it had not started goes elsewhere unseen. */
    records_read(worker);
    worker->state = WORKER_DYING;
    worker->exit_info = *exit_info;
    worker_refresh(worker);
    if (worker->channel == NULL) {
        report_blame(worker, NULL); /* awaited if the channel came, but could not be opened */
        return;
    }
    recall_offers(worker);
    cancel_connection(&worker->connection);

    const struct request *culprit = find_culprit(worker);
    report_blame(worker, culprit);
    TAILQ_FOREACH (request, &worker->started, entry)
        pass_verdict(request, verdict_on(worker, request == culprit));
}

/* To be tried in a smaller batch costs a request none of its retries, and a job none of its
 * attempts. `half` is the size of that batch. */
static void settle(struct core *core, struct request *request, size_t half)
{
    if (!may_run_again(request)) {
        blame_answer(request);
    } else if (is_one_suspect_of_many(request)) {
        request->batch_limit = (uint16_t)half;
        offer_void(core, request);
    } else {
        request->retries++;
    }
    if (!answer_end_attempt(request))
        return;
    /* A job that went back to its service would come again in a full batch, with the poison. */
    request->queue_deadline_ns =
        request->class == CLASS_JOB
            ? NEVER
            : request->attempt.aborted_ns + request->pool->spec.queue_timeout_ns;
    if (!quarantine_refuses(core, request))
        enqueue(request);
}

static void settle_batch(struct core *core, struct batch_request *batch)
{
    const size_t half = howmany(batch->unanswered, 2);
    struct request *member;

    FOR_EACH_MEMBER (member, batch)
        settle(core, member, half);
    answer_end_attempt(&batch->request);
}

void loss_gone(struct worker *worker, const struct worker_exit *exit_info)
{
    struct core *core = worker_core(worker);
    struct pool *pool = worker->pool;
    struct request *request;

    loss_aborted(worker, exit_info);
    /* Only now is it certain that the old attempt does nothing more. */
    while ((request = TAILQ_FIRST(&worker->started)) != NULL) {
        if (request->class == CLASS_BATCH)
            settle_batch(core, as_batch(request));
        else
            settle(core, request, 0);
    }
    if (worker->channel != NULL)
        events_fire_worker(worker, "mwpool/worker/gone", worker->exit_info.account);
    workers_destroy(worker);
    if (pool->health.backing_off)
        enqueue_review(pool);
    routes_sweep(core);
}
