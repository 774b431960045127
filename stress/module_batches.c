/* module_batches.c: the handlers that take batches. Each member has a plan of its own. */
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "module.h"

struct batch {
    struct mw_request *request;
    struct call members[BATCH_LIMIT]; /* the `request` of one that has been answered is NULL */
    size_t size;
    uint64_t pause_us;
    const struct call *poison, *miscounter; /* the first member of each kind, or NULL */
    ev_timer timer;
};

/* A job's padding is an empty string, which is laid out as binary is. */
static bool read_member(msgpack_object value, struct call *call)
{
    if (value.type != MSGPACK_OBJECT_ARRAY || value.via.array.size != 4)
        return false;

    const msgpack_object *parts = value.via.array.ptr;
    *call =
        (struct call){NULL, parts[0].via.u64, parts[1].via.u64, parts[2].via.u64, parts[3].via.bin};
    return parts[3].type == MSGPACK_OBJECT_BIN || parts[3].type == MSGPACK_OBJECT_STR;
}

static bool read_members(struct mw_request *request, struct batch *batch)
{
    msgpack_object_array values;

    if (!MW_ARGS(request, MW_ARG(values)))
        return false;
    *batch = (struct batch){request, .size = values.size};

    bool ok =
        values.size > 0 && values.size <= BATCH_LIMIT && values.size == mw_batch_size(request);
    for (size_t i = 0; ok && i < batch->size; i++)
        ok = read_member(values.ptr[i], &batch->members[i]);
    if (!ok)
        mw_fail(request, "bad_batch", "a malformed batch of %zu", batch->size);
    return ok;
}

/* False if the batch has been answered. */
static bool begin(struct mw_request *request, struct batch *batch, bool deferred)
{
    if (!read_members(request, batch))
        return false;
    for (size_t i = 0; i < batch->size; i++) {
        struct call *member = &batch->members[i];

        call_record_run(member, deferred);
        member->request = mw_batch_member(request, i);
        batch->pause_us = MAX(batch->pause_us, member->argument);
        if (batch->poison == NULL && witness_ending_is_fatal(member->plan.ending))
            batch->poison = member;
        if (batch->miscounter == NULL && member->plan.ending == END_MISCOUNTS)
            batch->miscounter = member;
    }
    return true;
}

/* Those who are answered here keep their answers, whatever becomes of the batch. */
static void answer_early(struct call *member)
{
    if (member->plan.ending == END_OTHERWISE)
        mw_return(member->request, CALL_RESULT(member));
    else if (member->plan.ending == END_FAILS)
        call_fail_as_planned(member);
    else
        return;
    member->request = NULL;
}

static void work(struct batch *batch)
{
    for (size_t i = 0; i < batch->size; i++) {
        struct call *member = &batch->members[i];
        struct witness_hop *hop = call_hop(member);

        hop->batch_size = (uint8_t)batch->size;
        answer_early(member);
        hop->miscounted = batch->miscounter != NULL && member->request != NULL;
        hop->beside_poison = batch->poison != NULL && !witness_ending_is_fatal(member->plan.ending);
        if (batch->poison != NULL && member->request != NULL)
            hop->exposed = true;
    }
    if (batch->poison != NULL)
        call_end_worker(batch->request, batch->poison->plan.ending);
}

static void finish(const struct batch *batch)
{
    msgpack_object parts[BATCH_LIMIT][2], results[BATCH_LIMIT + 1];
    size_t count = batch->size;

    for (size_t i = 0; i < count; i++) {
        const struct call *member = &batch->members[i];

        parts[i][0] = mw_int((int64_t)member->serial);
        parts[i][1] = mw_bytes(member->padding.ptr, member->padding.size);
        results[i] = member->request != NULL ? mw_array(parts[i], 2) : mw_nil();
    }
    results[count] = mw_nil();
    if (batch->miscounter != NULL)
        count = batch->miscounter->serial % 2 ? count + 1 : count - 1;
    mw_return(batch->request, mw_array(results, count));
}

static void stress_batch(struct mw_request *request)
{
    struct batch batch;

    if (!begin(request, &batch, false))
        return;
    work(&batch);
    if (batch.pause_us > 0)
        usleep((useconds_t)batch.pause_us);
    finish(&batch);
}

static void on_timer(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    finish(timer->data);
    free(timer->data);
}

static void stress_batch_defer(struct mw_request *request)
{
    struct batch *batch = malloc(sizeof(*batch));

    if (batch == NULL)
        mw_fail(request, "no_memory", "out of memory");
    if (batch == NULL || !begin(request, batch, true)) {
        free(batch);
        return;
    }
    work(batch);
    ev_timer_init(&batch->timer, on_timer, (double)batch->pause_us / 1e6, 0);
    batch->timer.data = batch;
    ev_timer_start(mw_loop(), &batch->timer);
}

/* Of each kind, one takes what waits, and one waits for more. */
const struct mw_method batch_methods[] = {
    {"stress.batch", stress_batch, "Holds its worker for a batch.", .batch = BATCH_LIMIT},
    {"stress.batch_again", stress_batch, "The same, and idempotent.", .idempotent = true,
     .batch = BATCH_LIMIT, .batch_wait_us = 2000},
    {"stress.batch_defer", stress_batch_defer, "Answers a batch from a timer.", .deferred = true,
     .batch = BATCH_LIMIT, .batch_wait_us = 2000},
    {"stress.batch_defer_again", stress_batch_defer, "The same, and idempotent.", .deferred = true,
     .idempotent = true, .batch = BATCH_LIMIT},
    {NULL},
};
