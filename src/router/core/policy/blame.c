/* blame.c: tell the supervisor which request has cost a worker, and tell that request's caller. */
#include <stdio.h>

#include "base/text.h"
#include "router/core/policy/policy.h"

struct blame blame_describe(const struct worker *worker, const struct request *culprit)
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

void blame_answer(struct request *request)
{
    const struct worker *worker = request->attempt.worker;
    const enum mw_code code = request->attempt.killed ? MW_CANCELLED : request->attempt.verdict;
    char message[REASON_SIZE + 128];

    if (request_is_answered(request))
        return;
    (void)snprintf(message, sizeof(message), "%sworker %d %s",
                   code == MW_WORKER_LOST ? "the request had started when its worker was lost: "
                                          : "",
                   (int)worker->spec.pid, worker->exit_info.account);
    struct wire_error error = {
        .code = code,
        .started = true,
        .message = span_of(message),
        .incident = worker->exit_info.incident[0] != '\0' ? worker->exit_info.incident : NULL,
    };
    answer_request(request, &error, NO_SPAN);
}

void blame_and_retire(struct worker *worker, const struct request *culprit)
{
    struct core *core = worker_core(worker);
    const struct retirement retirement = {worker->spec.worker, culprit != NULL,
                                          blame_describe(worker, culprit),
                                          culprit != NULL ? deadline_let_go_ns(culprit) : 0};
    bool is_news = culprit != NULL ? worker->forgotten_count == 1 : worker->state == WORKER_SERVING;

    if (is_news && worker->state != WORKER_DYING)
        core->ops->report(core, FROM_ROUTER_RETIRE, SPAN_OF(retirement),
                          culprit != NULL ? culprit->meta : NO_SPAN);
    recall_and_drain(worker);
    worker_refresh(worker);
}
