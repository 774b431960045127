/* loss.c: settle the requests of a worker that is condemned or dead: which one is to blame, what
 * each caller hears, and which may run again. */
#include <stdio.h>

#include "base/text.h"
#include "router/core/internal.h"

struct blame loss_blame(const struct worker *worker, const struct request *culprit)
{
    struct blame blame = {.worker = worker->spec.worker, .had_work = worker->had_work};

    if (culprit == NULL)
        return blame;
    memcpy(blame.request, request_id_text(culprit->id).text, sizeof(blame.request));
    text_copy(blame.method, sizeof(blame.method), culprit->name);
    if (culprit->label != NULL)
        memcpy(blame.label, gate_label_name(culprit), sizeof(blame.label));
    blame.ran_ns = worker_core(worker)->now_ns - culprit->attempt.started_ns;
    return blame;
}

/* A blocking attempt holds the loop for as long as it lasts, whatever the page says. */
static struct request *find_holder(struct worker *worker)
{
    struct request *request;

    TAILQ_FOREACH (request, &worker->started, entry)
        if (!request->attempt.deferred)
            return request;
    return attempt_find(worker, channel_page(worker->channel)->holder);
}

static struct request *find_culprit(struct worker *worker)
{
    if (worker->fate.kind == FATE_WEDGED)
        return attempt_find(worker, worker->fate.attempt);
    return worker->fate.kind == FATE_CLOSED ? NULL : find_holder(worker);
}

static enum mw_code verdict_on(const struct worker *worker, bool is_culprit)
{
    if (!is_culprit || worker->fate.kind == FATE_CORRUPT)
        return MW_WORKER_LOST;
    return worker->fate.kind == FATE_WEDGED ? MW_WEDGED : MW_CRASHED;
}

static bool may_run_again(const struct request *request)
{
    const struct worker *worker = request->attempt.worker;

    return request->client != NULL && request->attempt.idempotent && !is_background(request) &&
           request->retries < worker->pool->spec.retries &&
           !(worker_core(worker)->stopping && request->parent == NULL);
}

void loss_answer(struct request *request)
{
    const struct worker *worker = request->attempt.worker;
    char message[REASON_SIZE + 128];

    if (request->client == NULL)
        return;
    (void)snprintf(message, sizeof(message), "%sworker %d %s",
                   request->attempt.verdict == MW_WORKER_LOST
                       ? "the request had started when its worker was lost: "
                       : "",
                   (int)worker->spec.pid, worker->fate.account);
    struct wire_error error = {
        .code = request->attempt.verdict,
        .started = true,
        .message = span_of(message),
        .incident = worker->fate.incident[0] != '\0' ? worker->fate.incident : NULL,
    };
    request_answer(request, &error, NO_SPAN);
}

/* A request that was killed only because its caller had left is no poison. */
static void report_blame(struct worker *worker, const struct request *culprit)
{
    struct core *core = worker_core(worker);
    const struct blame blame = loss_blame(worker, culprit);

    core->tell(core, FROM_ROUTER_BLAME, SPAN_OF(blame), culprit != NULL ? culprit->meta : NO_SPAN);
    if (culprit != NULL &&
        (culprit->client != NULL || culprit->method->spec.kill_on_cancel_ns == 0))
        quarantine_strike(core, culprit, worker->fate.incident);
}

void loss_condemned(struct worker *worker, const struct worker_fate *fate)
{
    struct request *request;

    if (worker->state == WORKER_DYING)
        return;
    /* Its last answers count, and what it had not started goes elsewhere unseen. */
    records_read(worker);
    worker->state = WORKER_DYING;
    worker->fate = *fate;
    worker_refresh(worker);
    if (worker->channel == NULL) {
        report_blame(worker, NULL); /* awaited if the channel came, but could not be opened */
        return;
    }
    offer_withdraw_all(worker);
    client_close(&worker->client);

    const struct request *culprit = find_culprit(worker);
    report_blame(worker, culprit);
    TAILQ_FOREACH (request, &worker->started, entry) {
        request->attempt.verdict = verdict_on(worker, request == culprit);
        request->attempt.doomed_ns = worker_core(worker)->now_ns;
        if (!may_run_again(request))
            loss_answer(request);
        deadline_update(worker_core(worker), request);
    }
}

static void retry(struct core *core, struct request *request)
{
    request->retries++;
    request->queue_deadline_ns = request->attempt.doomed_ns + request->pool->spec.queue_timeout_ns;
    if (!quarantine_refuses(core, request))
        admit_request(request);
}

void loss_gone(struct worker *worker, const struct worker_fate *fate)
{
    struct core *core = worker_core(worker);
    struct pool *pool = worker->pool;
    struct request *request;

    loss_condemned(worker, fate);
    /* Only now is it certain that the old attempt does nothing more. */
    while ((request = TAILQ_FIRST(&worker->started)) != NULL) {
        if (!may_run_again(request))
            loss_answer(request);
        if (attempt_end(request))
            retry(core, request);
    }
    if (worker->channel != NULL)
        events_fire_worker(worker, "mwpool/worker/gone", worker->fate.account);
    worker_destroy(worker);
    if (pool->health.backing_off)
        admit_review(core, pool);
    routes_sweep(core);
}
