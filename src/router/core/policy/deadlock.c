/* deadlock.c: find nested calls that could never be served, because every worker that could take
 * them waits on them. Starting from "nothing can progress", it marks what can until nothing
 * changes. What is left unmarked is deadlocked, and refusing one queued call frees the rest.
 * Streams can also wait for each other with none queued, and then one of those is ended. */
#include "router/core/policy/policy.h"
#include "wire/ack.h"

#define LOOK_AFTER_NS MILLISECOND

static bool loop_can_turn(const struct worker *worker)
{
    return (worker->blocked_on == NULL || worker->blocked_on->can_progress) &&
           (worker->yielding == NULL || worker->yielding->can_be_read);
}

/* A reader that is held itself is taken to read no more until it is let go. One that waits still
 * empties its ring, so only a full window needs its loop. */
static bool reader_can_go_on(const struct nested_request *stream)
{
    const struct request *reader = stream->parent;
    const struct items *items = stream->request.items;

    if (items == NULL || items->unacked.bytes < ACK_WINDOW_BYTES)
        return true;
    return loop_can_turn(worker_of(stream->request.connection)) &&
           (reader == NULL || reader->class != CLASS_NESTED || !request_is_held(reader) ||
            as_nested(reader)->can_be_read);
}

static bool calls_can_progress(const struct request *request)
{
    const struct nested_request *child;

    TAILQ_FOREACH (child, &request->attempt.children, child_entry)
        if (!child->can_progress)
            return false;
    return true;
}

/* A deferred attempt is taken to need the answers to all its calls. */
static bool attempt_can_end(const struct request *request)
{
    const struct request *member;

    if (request->class == CLASS_NESTED && request_is_held(request) &&
        !as_nested(request)->can_be_read)
        return false;
    if (request->class == CLASS_BATCH) {
        FOR_EACH_MEMBER (member, as_batch(request))
            if (!calls_can_progress(member))
                return false;
    }
    return calls_can_progress(request) && calls_can_progress(request_runner(request)) &&
           loop_can_turn(request->attempt.worker);
}

static void mark_gates(struct request *request)
{
    request->method->gate.can_progress = true;
    if (request->label != NULL)
        request->label->gate.can_progress = true;
}

/* Whether the worker can come to take a request. Marks the gates that its attempts can leave. */
static bool survey_worker(struct worker *worker)
{
    bool frees_slot = !TAILQ_EMPTY(&worker->offers) || !LIST_EMPTY(&worker->reservations);
    struct reservation *reservation;
    struct request *request;

    LIST_FOREACH (reservation, &worker->reservations, entry)
        reservation->method->gate.can_progress = true;
    TAILQ_FOREACH (request, &worker->offers, entry)
        mark_gates(request);
    FOR_EACH_ACTIVE (request, worker) {
        if (attempt_can_end(request)) {
            frees_slot = true;
            mark_gates(request);
        }
    }
    return loop_can_turn(worker) &&
           (frees_slot || (worker->holding_count == 0 && !worker->has_split_batch &&
                           worker_has_free_slot(worker)));
}

static void survey_pool(struct pool *pool)
{
    struct worker *worker;
    size_t serving = 0;

    TAILQ_FOREACH (worker, &pool->workers, pool_entry) {
        bool can_take = survey_worker(worker);

        serving += worker_serves(worker);
        pool->can_progress |= can_take && worker_serves(worker);
    }
    /* Otherwise another worker is on its way, or will be when it is needed. */
    pool->can_progress |= serving < pool->health.max_workers || serving == 0;
}

static bool gate_can_open(const struct gate *gate)
{
    return !gate_is_full(gate) || gate->can_progress;
}

static bool call_can_progress(const struct request *call)
{
    if (call->state == REQUEST_STARTED)
        return attempt_can_end(call);
    if (call->state != REQUEST_QUEUED || call->method == NULL)
        return true;
    return call->pool->can_progress && gate_can_open(&call->method->gate) &&
           (call->label == NULL || gate_can_open(&call->label->gate));
}

/* Returns whether any call is queued at all. */
static bool unmark(struct core *core)
{
    bool any_queued = false;
    struct nested_request *nested;
    struct pool *pool;

    TAILQ_FOREACH (pool, &core->pools, entry)
        pool->can_progress = pool->awaited = false;
    TAILQ_FOREACH (nested, &core->nested, core_entry) {
        const struct request *call = &nested->request;

        any_queued |= call->state == REQUEST_QUEUED;
        nested->can_progress = nested->can_be_read = false;
        if (call->method != NULL)
            call->method->gate.can_progress = false;
        if (call->label != NULL)
            call->label->gate.can_progress = false;
    }
    return any_queued;
}

static void mark(struct core *core)
{
    struct nested_request *nested;
    struct pool *pool;
    bool changed;

    do {
        changed = false;
        TAILQ_FOREACH (pool, &core->pools, entry)
            survey_pool(pool);
        TAILQ_FOREACH (nested, &core->nested, core_entry) {
            if (!nested->can_progress && call_can_progress(&nested->request))
                changed = nested->can_progress = true;
            if (!nested->can_be_read && reader_can_go_on(nested))
                changed = nested->can_be_read = true;
        }
    } while (changed);
}

/* The newest stuck call from a pool that is itself waited for: others only stand behind the knot.
 */
static struct request *pick_victim(struct core *core)
{
    struct request *victim = NULL;
    struct nested_request *nested;

    TAILQ_FOREACH (nested, &core->nested, core_entry)
        if (!nested->can_progress)
            nested->request.pool->awaited = true;
    TAILQ_FOREACH (nested, &core->nested, core_entry)
        if (!nested->can_progress && nested->request.state == REQUEST_QUEUED &&
            worker_of(nested->request.connection)->pool->awaited)
            victim = &nested->request;
    return victim;
}

/* Whether a worker's loop stands still for this stream: its source's, or its reader's. */
static bool stops_a_loop(const struct nested_request *nested)
{
    const struct request *stream = &nested->request;

    return stream->to.stream && stream->state == REQUEST_STARTED &&
           (stream->attempt.worker->yielding == nested ||
            worker_of(stream->connection)->blocked_on == nested);
}

/* The newest stream that would stay stuck even if all that is queued were served; or NULL. */
static struct nested_request *find_stuck_stream(struct core *core)
{
    struct nested_request *nested, *stuck = NULL;
    bool any = false;

    TAILQ_FOREACH (nested, &core->nested, core_entry)
        any |= stops_a_loop(nested);
    if (!any)
        return NULL;
    (void)unmark(core);
    TAILQ_FOREACH (nested, &core->nested, core_entry)
        nested->can_progress = nested->request.state == REQUEST_QUEUED;
    mark(core);
    TAILQ_FOREACH (nested, &core->nested, core_entry)
        if (stops_a_loop(nested) &&
            !(request_is_held(&nested->request) ? nested->can_be_read : nested->can_progress))
            stuck = nested;
    return stuck;
}

static void end_stuck_stream(struct nested_request *nested)
{
    struct request *stream = &nested->request;

    answer_error(stream, MW_DEADLOCK,
                 stream->attempt.worker->yielding == nested
                     ? "\"%s\" waits in mw_yield, on the loop that its reader needs; use mw_on_room"
                     : "the reader of \"%s\" blocks a loop that the next item needs",
                 stream->method->spec.name);
}

void deadlock_look_soon(struct core *core)
{
    timer_hasten(&core->timers, &core->deadlock_timer, core->now_ns + LOOK_AFTER_NS);
}

void deadlock_break(struct core *core, struct timer *timer)
{
    struct nested_request *stuck = find_stuck_stream(core);

    if (stuck != NULL) {
        end_stuck_stream(stuck);
        timer_set(&core->timers, timer, core->now_ns + 1); /* there may be another knot */
        return;
    }
    if (!unmark(core))
        return;
    mark(core);

    struct request *victim = pick_victim(core);
    if (victim == NULL)
        return;
    answer_error(victim, MW_DEADLOCK,
                 "every worker of pool \"%s\" that could take \"%s\" is waiting for a call",
                 victim->pool->spec.name, victim->method->spec.name);
    timer_set(&core->timers, timer, core->now_ns + 1); /* there may be another knot */
}
