/* batch.c: make and free a batch. */
#include <stdlib.h>

#include "base/alloc.h"
#include "router/core/state/state.h"
#include "wire/read.h"

_Static_assert(BATCH_MAX <= UINT16_MAX, "a member's place and limit are short");

struct span batch_argument(const struct request *request)
{
    struct span rest = request->params;
    struct span name;
    uint32_t count = 0;

    if (request->kwargs_size > 0)
        return NO_SPAN;
    if (read_array(&rest, &count))
        return count == 1 ? rest : NO_SPAN;
    return read_map(&rest, &count) && count == 1 && read_value(&rest, &name) ? rest : NO_SPAN;
}

static void admit(struct batch_request *batch, struct request *member)
{
    member->batch = batch;
    member->place = (uint16_t)batch->size;
    batch->members[batch->size++] = member;
    batch->is_all_jobs &= member->class == CLASS_JOB;
    batch->is_split |= member->batch_limit != 0;
    batch->depth = MAX(batch->depth, request_depth(member));
}

struct request *batch_create(struct request_list *members, size_t count)
{
    struct request *first = TAILQ_FIRST(members);
    struct batch_request *batch = xmalloc(sizeof(*batch) + count * sizeof(struct request *));
    struct request *member;

    *batch = (struct batch_request){.is_all_jobs = true, .present = count, .unanswered = count};
    batch->request = (struct request){
        .id = count == 1 ? first->id : ++first->connection->core->last_request,
        .class = CLASS_BATCH,
        .name = span_of(first->method->spec.name),
        .pool = first->pool,
        .moves = first->moves,
        .arrived_ns = first->arrived_ns,
        .caller_deadline_ns = NEVER,
        .queue_deadline_ns = NEVER,
        .timer.fire = first->timer.fire,
    };
    request_set_method(&batch->request, first->method);
    TAILQ_FOREACH (member, members, entry)
        admit(batch, member);
    TAILQ_INIT(members);
    return &batch->request;
}

void batch_dissolve(struct request *batch, struct request_list *members)
{
    struct core *core = as_batch(batch)->members[0]->connection->core;
    struct request *member;

    FOR_EACH_MEMBER (member, as_batch(batch)) {
        member->batch = NULL;
        TAILQ_INSERT_TAIL(members, member, entry);
    }
    request_move(batch, MOVE_ANSWER);
    request_destroy(core, batch);
}
