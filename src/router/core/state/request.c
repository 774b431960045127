/* request.c: make and free a request, and keep the lists that its class puts it in. */
#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/large.h"
#include "router/core/state/state.h"

static const size_t class_sizes[] = {
    [CLASS_OUTSIDE] = sizeof(struct outside_request),
    [CLASS_NESTED] = sizeof(struct nested_request),
    [CLASS_JOB] = sizeof(struct job_request),
    [CLASS_RESERVE] = sizeof(struct reserve_request),
};

static struct span keep(char **next, struct span bytes)
{
    struct span copy = {*next, bytes.size};

    if (bytes.size > 0)
        memcpy(*next, bytes.data, bytes.size);
    *next += bytes.size;
    return copy;
}

static void begin_nested(struct nested_request *nested, const struct call *call)
{
    struct worker *worker = worker_of(call->connection);

    nested->parent = call->nested.parent;
    nested->depth = nested->parent != NULL ? request_depth(nested->parent) + 1 : 0;
    nested->can_progress = false;
    TAILQ_INSERT_TAIL(&call->connection->core->nested, nested, core_entry);
    if (nested->parent != NULL)
        TAILQ_INSERT_TAIL(&nested->parent->attempt.children, nested, child_entry);
    if (call->nested.blocks) {
        worker->blocked_on = nested;
        worker_refresh(worker);
    }
}

static void end_nested(struct nested_request *nested)
{
    struct worker *worker = worker_of(nested->request.connection);

    TAILQ_REMOVE(&worker_core(worker)->nested, nested, core_entry);
    if (nested->parent != NULL)
        TAILQ_REMOVE(&nested->parent->attempt.children, nested, child_entry);
    nested->parent = NULL;
    if (worker->blocked_on == nested) {
        worker->blocked_on = NULL;
        worker_refresh(worker);
    }
}

static void begin_job(struct job_request *job, const struct call *call, struct span id)
{
    job->id = id;
    job->earlier_attempts = call->job.earlier_attempts;
    job->word = call->job.word;
    job->service = worker_of(call->connection)->spec.worker;
    job->withheld = (struct buf){0};
    job->withheld_code = MW_OK;
    HASH_ADD_KEYPTR(hh, call->connection->core->jobs, id.data, id.size, job);
}

static void end_job(struct core *core, struct job_request *job)
{
    struct worker *service = worker_find(core, job->service);
    const struct span answer = buf_span(&job->withheld);
    const bool is_result = job->withheld_code == MW_OK && !job->withheld.failed;

    HASH_DELETE(hh, core->jobs, job);
    if (service != NULL && (answer.size > 0 || job->withheld.failed))
        control_ring_send(service, is_result ? RECORD_CALL_RESULT : RECORD_CALL_ERROR,
                          (uint64_t)job->request.to.msgid, &answer, 1);
    buf_release(&job->withheld);
}

struct request *request_create(const struct call *call)
{
    struct core *core = call->connection->core;
    struct span job_id = call->class == CLASS_JOB ? call->job.id : NO_SPAN;
    struct request *request =
        xmalloc(class_sizes[call->class] + call->to.envelope.size + job_id.size +
                call->method.size + call->meta.size + call->kwargs.size + call->params.size);
    char *next = (char *)request + class_sizes[call->class];

    large_advise(next, call->kwargs.size + call->params.size);
    *request = (struct request){
        .id = ++core->last_request,
        .class = call->class,
        .to = call->to,
        .kwargs_size = (uint32_t)call->kwargs.size,
        .arrived_ns = core->now_ns,
        .caller_deadline_ns = call->timeout_ns > 0 ? core->now_ns + call->timeout_ns : NEVER,
    };
    request->to.envelope = keep(&next, call->to.envelope);
    job_id = keep(&next, job_id);
    request->name = keep(&next, call->method);
    request->meta = keep(&next, call->meta);
    request->params = keep(&next, call->kwargs);
    request->params.size += keep(&next, call->params).size;
    connection_add_request(call->connection, request,
                           call->class == CLASS_OUTSIDE ? call->outside.caller : NO_SPAN);
    if (call->class == CLASS_OUTSIDE)
        as_outside(request)->error_reply = NULL;
    else if (call->class == CLASS_NESTED)
        begin_nested(as_nested(request), call);
    else if (call->class == CLASS_JOB)
        begin_job(as_job(request), call, job_id);
    else
        as_reserve(request)->hold_ns = call->reserve.hold_ns;
    core->accepted++;
    core->unanswered++;
    return request;
}

void request_set_method(struct request *request, struct method *method)
{
    request->method = method;
    method->users++;
}

void request_leave_connection(struct request *request)
{
    if (request->items != NULL)
        items_end(request);
    if (request->class == CLASS_NESTED)
        end_nested(as_nested(request));
    request->connection->core->unanswered--;
    connection_remove_request(request);
}

void request_destroy(struct core *core, struct request *request)
{
    assert(request->state == REQUEST_DONE);
    timer_stop(&core->timers, &request->timer);
    if (request->method != NULL) {
        gate_drop_label(core, request);
        request->method->users--;
    }
    if (request->class == CLASS_OUTSIDE)
        free(as_outside(request)->error_reply);
    else if (request->class == CLASS_JOB)
        end_job(core, as_job(request));
    free(request);
}
