/* loss.c: settle the requests of a worker that is aborted or dead: which one is to blame, what
 * each caller hears, and which may run again. */
#include "router/core/core.h"

/* A blocking attempt holds the loop for as long as it lasts, whatever the page says. */
static struct request *find_holder(struct worker *worker)
{
    struct request *request;

    TAILQ_FOREACH (request, &worker->started, entry)
        if (!request->attempt.deferred)
            return request;
    return offer_find_started(worker, channel_page(worker->channel)->holder);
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

static bool may_run_again(struct request *request)
{
    const struct worker *worker = request->attempt.worker;

    return !request_is_answered(request) && request->attempt.idempotent &&
           !request->attempt.killed && request->class != CLASS_JOB &&
           request->retries < worker->pool->spec.retries &&
           !request_meets_stop(worker_core(worker), request);
}

/* A request that was killed only because its caller had left, or asked for that, is no poison. */
static void report_blame(struct worker *worker, const struct request *culprit)
{
    struct core *core = worker_core(worker);
    const struct blame blame = blame_describe(worker, culprit);

    core->ops->report(core, FROM_ROUTER_BLAME, SPAN_OF(blame),
                      culprit != NULL ? culprit->meta : NO_SPAN);
    if (culprit != NULL && !culprit->attempt.killed &&
        (!request_is_answered(culprit) || culprit->method->spec.kill_on_cancel_ns == 0))
        quarantine_strike(core, culprit, worker->exit_info.incident);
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
    TAILQ_FOREACH (request, &worker->started, entry) {
        request->attempt.verdict = verdict_on(worker, request == culprit);
        request->attempt.aborted_ns = worker_core(worker)->now_ns;
        if (!may_run_again(request))
            blame_answer(request);
        deadline_update(worker_core(worker), request);
    }
}

static void retry(struct core *core, struct request *request)
{
    request->retries++;
    request->queue_deadline_ns = request->attempt.aborted_ns + request->pool->spec.queue_timeout_ns;
    if (!quarantine_refuses(core, request))
        enqueue(request);
}

void loss_gone(struct worker *worker, const struct worker_exit *exit_info)
{
    struct core *core = worker_core(worker);
    struct pool *pool = worker->pool;
    struct request *request;

    loss_aborted(worker, exit_info);
    /* Only now is it certain that the old attempt does nothing more. */
    while ((request = TAILQ_FIRST(&worker->started)) != NULL) {
        if (!may_run_again(request))
            blame_answer(request);
        if (answer_end_attempt(request))
            retry(core, request);
    }
    if (worker->channel != NULL)
        events_fire_worker(worker, "mwpool/worker/gone", worker->exit_info.account);
    workers_destroy(worker);
    if (pool->health.backing_off)
        enqueue_review(pool);
    routes_sweep(core);
}
