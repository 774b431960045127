/* nested.c: take a call from a worker, and give it what it inherits from the request behind it. */
#include "base/text.h"
#include "router/doors/front.h"
#include "wire/message.h"
#include "wire/scan.h"

/* A nested call ends this much before its parent, so that the parent can still answer. */
#define MARGIN_MAX_NS (100 * MILLISECOND)
#define CALL_TIMEOUT_MAX_NS (SECOND * 3600 * 24 * 365)

static bool is_name(struct span name, size_t size_max)
{
    return name.size > 0 && name.size <= size_max && memchr(name.data, '\0', name.size) == NULL &&
           text_is_utf8(name);
}

static bool settle_arguments(struct call *call)
{
    return message_check_params(call->params) == MW_OK &&
           (call->kwargs.size == 0 || scan_whole(call->kwargs, AROUND_KWARGS) == SCAN_DONE) &&
           message_settle_arguments(&call->params, &call->kwargs) == NULL;
}

/* False if the call has been refused. */
static bool inherit(struct call *call, struct request *parent)
{
    if (parent == NULL || request_is_called_off(parent)) {
        admit_refusal(call, MW_CANCELLED, "the request that made this call has ended");
        return false;
    }
    if (request_depth(parent) >= CALL_DEPTH_MAX) {
        admit_refusal(call, MW_TOO_LARGE, "calls may nest %d deep at most", CALL_DEPTH_MAX);
        return false;
    }
    int64_t left_ns = deadline_of_attempt(parent) - call->connection->core->now_ns;
    left_ns -= MIN(left_ns / 5, MARGIN_MAX_NS);
    if (left_ns <= 0) {
        admit_refusal(call, MW_TIMEOUT, "the request that made this call has no time left");
        return false;
    }
    call->nested.parent = parent;
    /* A stream may outlast many of its reader's timeouts, if that streams too. */
    if (!call->to.stream)
        call->timeout_ns = call->timeout_ns > 0 ? MIN(call->timeout_ns, left_ns) : left_ns;
    if (call->meta.size == 0)
        call->meta = parent->meta;
    return true;
}

/* False if the record is not valid. */
static bool read_call(struct call *call, struct call_head *head, struct span body)
{
    struct span job;

    call->params = body;
    if (!records_take_head(&call->params, head, sizeof(*head)) ||
        !records_take(&call->params, head->job_size, &job) ||
        !records_take(&call->params, head->method_size, &call->method) ||
        !records_take(&call->params, head->meta_size, &call->meta) ||
        !records_take(&call->params, head->kwargs_size, &call->kwargs) ||
        !is_name(call->method, METHOD_NAME_MAX) ||
        (call->meta.size > 0 && !message_meta_is_valid(call->meta)) || !settle_arguments(call))
        return false;
    call->timeout_ns = CLAMP(head->timeout_ns, 0, CALL_TIMEOUT_MAX_NS);
    call->to.typed = (head->flags & CALL_TYPED) != 0;
    if ((head->flags & CALL_RESERVES) != 0) {
        call->class = CLASS_RESERVE;
        call->reserve.hold_ns = call->timeout_ns;
        call->reserve.paced = (head->flags & CALL_PACED) != 0;
        call->timeout_ns = 0;
    } else if (job.size == 0) {
        call->class = CLASS_NESTED;
        call->to.stream = call->to.acks = (head->flags & CALL_STREAMS) != 0;
        call->nested.parent = NULL;
        call->nested.blocks = (head->flags & CALL_BLOCKS) != 0;
        return true;
    } else {
        call->class = CLASS_JOB;
        call->job.id = job;
        call->job.earlier_attempts = head->earlier_attempts;
        call->job.word = head->job_word;
        call->job.reservation = head->reservation;
    }
    return (call->class != CLASS_JOB || is_name(job, JOB_ID_MAX)) &&
           (head->flags & CALL_BLOCKS) == 0 && head->parent == 0;
}

bool nested_take_record(struct worker *worker, const struct record *record)
{
    struct call call = {.connection = &worker->connection, .to.msgid = (int64_t)record->id};
    struct call_head head;

    if (!read_call(&call, &head, record->body))
        return false;
    if (worker->connection.request_count >= CALLS_PER_WORKER_MAX) {
        admit_refusal(&call, MW_OVERLOADED, "this worker has %d calls unanswered",
                      CALLS_PER_WORKER_MAX);
        return true;
    }
    if (head.parent != 0 && !inherit(&call, offer_find_started(worker, head.parent)))
        return true;
    front_take(&call);
    if (worker->blocked_on != NULL)
        recall_offers(worker);
    return true;
}
