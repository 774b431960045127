/* gather.c: choose the members of a batch. Callers take turns within it as they do for workers. */
#include "router/core/policy/policy.h"

struct gathering {
    struct core *core;
    struct method *method;
    struct request_list *members;
    size_t count;
    size_t bytes;
    size_t limit;
};

/* A call that is known to have killed a worker takes no others with it again. */
static size_t limit_of(struct core *core, const struct request *request)
{
    const size_t batch = request->method->spec.batch;

    if (quarantine_suspects(core, request))
        return 1;
    return request->batch_limit != 0 ? MIN(request->batch_limit, batch) : batch;
}

static bool has_space(const struct gathering *gathering)
{
    return gathering->count < gathering->limit;
}

/* Those that are under suspicion do not mix with those that are not. */
static bool fits(const struct gathering *gathering, const struct request *request)
{
    struct core *core = gathering->core;

    return has_space(gathering) && limit_of(core, request) == gathering->limit &&
           gathering->bytes + request->params.size <= core->settings.max_message &&
           core->now_ns < MIN(request->caller_deadline_ns, request->queue_deadline_ns);
}

static void take(struct gathering *gathering, struct request *request)
{
    queue_pop(request);
    TAILQ_INSERT_TAIL(gathering->members, request, entry);
    gathering->count++;
    gathering->bytes += request->params.size;
}

/* Jobs wait among reservations, and perhaps among those of other methods. */
static void take_its_kind(struct gathering *gathering, const struct request *first,
                          struct request *each)
{
    for (struct request *next; each != NULL && has_space(gathering); each = next) {
        next = TAILQ_NEXT(each, entry);
        if (each->class == first->class && each->method == first->method && fits(gathering, each))
            take(gathering, each);
    }
}

/* They are at the front of their flows, which need not be next in turn. */
static void take_fellow_suspects(struct gathering *gathering)
{
    struct flow *flow = TAILQ_FIRST(&gathering->method->gate.queue.turns);

    for (struct flow *next_flow; flow != NULL && has_space(gathering); flow = next_flow) {
        struct request *each = TAILQ_FIRST(&flow->requests);

        next_flow = TAILQ_NEXT(flow, turn_entry);
        for (struct request *next;
             each != NULL && each->batch_limit >= gathering->limit && has_space(gathering);
             each = next) {
            next = TAILQ_NEXT(each, entry);
            if (fits(gathering, each))
                take(gathering, each);
        }
    }
}

static void take_calls(struct gathering *gathering)
{
    struct request *call;

    while ((call = queue_peek_call(&gathering->method->gate.queue)) != NULL &&
           fits(gathering, call))
        take(gathering, call);
}

size_t gather_batch(struct request *first, struct request_list *members)
{
    struct core *core = first->connection->core;
    struct gathering gathering = {core, first->method, members, .limit = limit_of(core, first)};
    struct request *other = TAILQ_FIRST(&first->flow->requests);

    if (other == first)
        other = TAILQ_NEXT(first, entry);
    take(&gathering, first);
    if (first->batch_limit != 0) {
        take_fellow_suspects(&gathering);
    } else {
        if (request_is_for_job(first))
            take_its_kind(&gathering, first, other);
        if (first->class != CLASS_RESERVE)
            take_calls(&gathering);
    }
    gate_note_batch(core, gathering.method);
    return gathering.count;
}
