/* gate.c: hold back one method or label for max_in_flight, rate, throttling or batch_wait, while
 * the rest of the pool's work goes past it. */
#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "router/core/state/state.h"

#define BACKOFF_FIRST_NS (250 * MILLISECOND)
#define BACKOFF_MAX_NS (30 * SECOND)

/* Timers fire a little late. A start that late does not push back the next, or rates would sag. */
#define TIMER_SLACK_NS (2 * MILLISECOND)

/* How much closer together two starts may come, because the first was a job's and was stored. */
#define LATE_SLACK_NS (20 * MILLISECOND)

static void fire(struct core *core, struct timer *timer)
{
    gate_update(core, CONTAINER_OF(timer, struct gate, timer));
}

void gate_init(struct gate *gate)
{
    queue_init(&gate->queue);
    gate->timer.fire = fire;
}

bool gate_is_full(const struct gate *gate)
{
    return gate->limit != 0 && gate->in_flight >= gate->limit;
}

static int64_t gap_ns(const struct gate *gate)
{
    return MAX(gate->interval_ns, gate->backoff_ns);
}

/* Jobs that are being stored may all start in the same moment, and so may whatever follows them. */
static bool awaits_jobs(const struct gate *gate)
{
    return gate->reserved * gap_ns(gate) > LATE_SLACK_NS;
}

void gate_update(struct core *core, struct gate *gate)
{
    const int64_t busy_fill_ns = gate->in_flight >= gate->busy_count ? gate->busy_fill_ns : 0;
    const int64_t fill_ns = MAX(gate->fill_ns, busy_fill_ns);
    const int64_t opens_ns = MAX(gate->next_start_ns, fill_ns);
    const bool too_soon = opens_ns > core->now_ns;

    if (too_soon)
        timer_set(&core->timers, &gate->timer, opens_ns);
    queue_set_shut(&gate->queue, too_soon || gate_is_full(gate) || awaits_jobs(gate));
}

/* Newcomers join those who wait at an open gate, or they would overtake them. */
static bool stops(const struct gate *gate, const struct request *request)
{
    return gate->queue.shut || (request->state == REQUEST_UNPLACED && gate->queue.count > 0);
}

struct gate *gate_in_the_way(const struct request *request)
{
    const bool has_batches = request->method->spec.batch > 0;

    if (request->label != NULL && stops(&request->label->gate, request))
        return &request->label->gate;
    /* A batch is gathered from its method's own queue. */
    if (stops(&request->method->gate, request) ||
        (has_batches && request->state == REQUEST_UNPLACED))
        return &request->method->gate;
    if (has_batches && request->class == CLASS_JOB)
        return NULL; /* its reservation has passed the next, and it waits there for its party */
    return request_is_for_job(request) && request->pool->jobs.queue.shut ? &request->pool->jobs
                                                                         : NULL;
}

bool gate_is_paced(const struct gate *gate)
{
    return gap_ns(gate) > 0;
}

void gate_pass(struct core *core, struct gate *gate)
{
    if (!gate_is_paced(gate))
        return;
    const bool on_time = core->now_ns - gate->next_start_ns < TIMER_SLACK_NS;
    gate->next_start_ns = (on_time ? gate->next_start_ns : core->now_ns) + gap_ns(gate);
    gate_update(core, gate);
}

void gate_start_late(struct core *core, struct gate *gate)
{
    gate->next_start_ns = MAX(gate->next_start_ns, core->now_ns + gap_ns(gate) - LATE_SLACK_NS);
    gate_update(core, gate);
}

void gate_reopen(struct core *core, struct gate *gate, int64_t next_start_ns)
{
    if (gate->next_start_ns != next_start_ns)
        return;
    gate->next_start_ns = MIN(gate->next_start_ns, core->now_ns);
    gate_update(core, gate);
}

/* No request spends more than half of its time waiting for company, and none waits twice. */
static int64_t fill_due_ns(const struct request *request, int64_t wait_ns)
{
    const int64_t deadline_ns = MIN(request->caller_deadline_ns, request->queue_deadline_ns);

    if (request->class == CLASS_JOB || request->attempts > 0 || request->moves > 0)
        return 0;
    return request->arrived_ns + MIN(wait_ns, (deadline_ns - request->arrived_ns) / 2);
}

/* Or a worker, which has many slots for such a method, would start each call as a batch of one. */
static bool fills_while_busy(const struct method_spec *spec)
{
    return spec->batch > 0 && spec->deferred && spec->max_in_flight == 0;
}

static bool waits_to_fill(const struct method_spec *spec)
{
    return spec->batch_wait_ns > 0 || fills_while_busy(spec);
}

static bool can_fill(const struct method *method)
{
    return method->gate.queue.count >= method->spec.batch;
}

void gate_set_fill(struct gate *gate, int64_t until_ns)
{
    gate->fill_ns = gate->busy_fill_ns = until_ns;
}

/* A nested call may be what the running batches wait for. */
static void shorten_fill(struct gate *gate, const struct request *request)
{
    const struct method_spec *spec = &request->method->spec;
    const bool may_wait = fills_while_busy(spec) && request->class != CLASS_NESTED;

    gate->fill_ns = MIN(gate->fill_ns, fill_due_ns(request, spec->batch_wait_ns));
    gate->busy_fill_ns = MIN(gate->busy_fill_ns, may_wait ? fill_due_ns(request, NEVER) : 0);
    gate->busy_count = (uint32_t)MAX(request->pool->responsive, 1);
}

void gate_note_arrival(struct core *core, const struct request *request)
{
    struct gate *gate = &request->method->gate;

    if (!waits_to_fill(&request->method->spec))
        return;
    if (can_fill(request->method))
        gate_set_fill(gate, 0);
    else if (gate->queue.count <= 1)
        gate_set_fill(gate, NEVER);
    shorten_fill(gate, request);
    gate_update(core, gate);
}

void gate_note_batch(struct core *core, struct method *method)
{
    struct gate *gate = &method->gate;
    const struct flow *flow;
    const struct request *request;

    if (!waits_to_fill(&method->spec) || can_fill(method))
        return;
    gate_set_fill(gate, TAILQ_EMPTY(&gate->queue.turns) ? 0 : NEVER);
    TAILQ_FOREACH (flow, &gate->queue.turns, turn_entry)
        TAILQ_FOREACH (request, &flow->requests, entry)
            shorten_fill(gate, request);
    gate_update(core, gate);
}

/* It counts in places for deferred work; a blocking attempt takes all that a worker has. */
uint32_t gate_job_places(const struct pool *pool, bool deferred)
{
    return deferred ? 1 : pool->spec.concurrency;
}

void gate_count(struct core *core, struct gate *gate, int change)
{
    gate->in_flight += (uint32_t)change;
    gate_update(core, gate);
}

void gate_enter(struct core *core, struct request *request)
{
    gate_count(core, &request->method->gate, 1);
    if (request_runs_jobs(request)) {
        struct attempt *attempt = &request->attempt;

        attempt->job_places = gate_job_places(attempt->worker->pool, attempt->deferred);
        gate_count(core, &attempt->worker->pool->jobs, (int)attempt->job_places);
    }
    if (request->label != NULL)
        gate_count(core, &request->label->gate, 1);
}

void gate_leave(struct core *core, struct request *request)
{
    gate_count(core, &request->method->gate, -1);
    if (request_runs_jobs(request))
        gate_count(core, &request->attempt.worker->pool->jobs, -(int)request->attempt.job_places);
    if (request->label != NULL)
        gate_count(core, &request->label->gate, -1);
}

void gate_throttle(struct core *core, struct gate *gate, int64_t started_ns)
{
    /* Attempts that were already running met the same trouble: they count as one. */
    if (gate->backoff_ns == 0 || started_ns >= gate->backed_off_ns) {
        gate->backoff_ns = CLAMP(2 * gate->backoff_ns, BACKOFF_FIRST_NS, BACKOFF_MAX_NS);
        gate->backed_off_ns = core->now_ns;
    }
    gate->next_start_ns = MAX(gate->next_start_ns, core->now_ns + gate->backoff_ns);
    gate_update(core, gate);
}

void gate_ease(struct core *core, struct gate *gate)
{
    if (gate->backoff_ns == 0)
        return;
    gate->backoff_ns = gate->backoff_ns > BACKOFF_FIRST_NS ? gate->backoff_ns / 2 : 0;
    gate->next_start_ns =
        MIN(gate->next_start_ns, core->now_ns + MAX(gate->backoff_ns, gate->interval_ns));
    gate_update(core, gate);
}

static struct label *use_label(struct method *method, struct span name)
{
    struct label *label;

    HASH_FIND(hh, method->labels, name.data, name.size, label);
    if (label == NULL) {
        label = xcalloc(1, sizeof(*label));
        memcpy(label->name, name.data, name.size);
        gate_init(&label->gate);
        HASH_ADD(hh, method->labels, name, name.size, label);
    }
    label->users++;
    return label;
}

void gate_drop_label(struct core *core, struct request *request)
{
    struct label *label = request->label;

    request->label = NULL;
    free(request->sublabel);
    request->sublabel = NULL;
    if (label == NULL || --label->users > 0)
        return;
    timer_stop(&core->timers, &label->gate.timer);
    HASH_DELETE(hh, request->method->labels, label);
    free(label);
}

bool gate_label(struct core *core, struct request *request, struct span name, uint32_t limit)
{
    if (limit == 0 && request->label != NULL && request->label->gate.limit != 0) {
        char *sublabel = xcalloc(1, LABEL_MAX + 1);

        memcpy(sublabel, name.data, name.size);
        free(request->sublabel);
        request->sublabel = sublabel;
        return true;
    }
    struct label *label = use_label(request->method, name);
    assert(label != NULL);
    /* One that was let through this label's gate has its place already. */
    bool has_place = label == request->label && limit == label->gate.limit;

    if (request->label != NULL)
        gate_count(core, &request->label->gate, -1);
    gate_drop_label(core, request);
    request->label = label;
    if (limit != 0)
        label->gate.limit = limit;
    bool fits = limit == 0 || has_place || !gate_is_full(&label->gate);
    gate_count(core, &label->gate, 1);
    return fits;
}

const char *gate_label_name(const struct request *request)
{
    if (request->sublabel != NULL)
        return request->sublabel;
    return request->label != NULL ? request->label->name : NULL;
}
