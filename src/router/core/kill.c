/* kill.c: end a request by having its worker killed, at the cost of no other request. */
#include "router/core/core.h"

static bool runs_alone(const struct request *request)
{
    const struct request *other;

    if (request->batch != NULL && request->batch->unanswered > 1)
        return false;
    TAILQ_FOREACH (other, &request->attempt.worker->started, entry)
        if (other != request_runner(request) && !request_is_answered(other))
            return false;
    return true;
}

static void kill_started(struct request *request)
{
    struct attempt *attempt = &request_runner(request)->attempt;

    request->attempt.killed = attempt->killed = true;
    if (attempt->worker->state == WORKER_DYING) { /* it was waiting to be tried again */
        blame_answer(request);
        return;
    }
    recall_and_drain(attempt->worker);
    worker_suspect(attempt->worker, OVERDUE_KILL, attempt->id, 0);
}

bool kill_request(struct connection *connection, int64_t msgid, struct span envelope)
{
    struct request *request = connection_find_request(connection, msgid, envelope);

    /* In this order: once the worker can start nothing more, its ring shows all that it has ended.
     * Either step may answer the request, and free it. */
    if (request != NULL && (request->state == REQUEST_OFFERED || request_is_running(request))) {
        struct worker *worker = request->attempt.worker;

        recall_offers(worker);
        records_read(worker);
        request = connection_find_request(connection, msgid, envelope);
    }
    if (request == NULL || !request_is_running(request) || !runs_alone(request))
        return cancel_request(connection, msgid, envelope);
    if (!request->attempt.killed)
        kill_started(request);
    return true;
}
