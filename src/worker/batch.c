/* batch.c: give a handler the members of its batch. Runs in a worker. */
#include "worker/batch.h"

#include "worker/args.h"
#include "worker/reply.h"

static struct span take(struct span *rest, size_t size)
{
    const struct span part = {rest->data, size};

    if (size > rest->size)
        runtime_check_channel(CHANNEL_CORRUPT);
    *rest = span_after(*rest, size);
    return part;
}

static struct request *take_member(struct request *batch, struct span *rest)
{
    struct offer offer = {.method = batch->method, .head.timeout_ns = batch->head.timeout_ns};
    struct member_head head;

    memcpy(&head, take(rest, sizeof(head)).data, sizeof(head));
    if (head.job_size > JOB_ID_MAX)
        runtime_check_channel(CHANNEL_CORRUPT);
    offer.record.id = batch->attempt + 1 + batch->member_count;
    offer.head.request = head.request;
    offer.head.arrived_ns = head.arrived_ns;
    offer.head.caller_deadline_ns = head.caller_deadline_ns;
    offer.head.attempt_number = head.attempt_number;
    offer.head.flags = head.flags;
    offer.head.job_size = head.job_size;
    offer.job = take(rest, head.job_size);
    offer.meta = take(rest, head.meta_size);
    offer.params = take(rest, head.argument_size);
    return request_begin_member(batch, &offer);
}

bool batch_unpack(struct request *batch)
{
    struct span rest = batch->params;

    for (uint32_t i = 0; i < batch->head.member_count; i++) {
        struct request *member = take_member(batch, &rest);

        if (!batch->method->typed_)
            (void)args_make_plain(member);
    }
    request_close_ranks(batch);
    if (batch->member_count == 0)
        reply_failure(batch, &(struct mw_failure){0}); /* which nobody is left to hear */
    return !batch->ended;
}

size_t mw_batch_size(struct mw_request *handle)
{
    const struct request *request = request_lock(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return 0;

    const size_t count = request->member_count;
    runtime_unlock();
    return count;
}

struct mw_request *mw_batch_member(struct mw_request *handle, size_t index)
{
    const struct request *request = request_lock(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return NULL;

    const struct request *member = index < request->member_count ? request->members[index] : NULL;
    struct mw_request *found = member != NULL && !member->ended ? member->handle : NULL;
    runtime_unlock();
    return found;
}
