/* checker.c: decide whether an outcome was allowed. */
#include "checker.h"

#include "base/text.h"
#include "scenario.h"
#include "setup.h"
#include "violations.h"

/* How long a harmed worker may still be offered work, on a busy machine. */
#define DETECTION_TIME SECOND

enum {
    SIGNALS_KEPT = 256,
    LOST_TO_A_SCRIBBLE = 256, /* no worker holds more offers */
};

/* One hop's failure, as its caller heard it. */
struct failure {
    const struct request *request;
    unsigned hop;
    enum mw_code code;
    bool started;
};

static int64_t signals_ns[SIGNALS_KEPT]; /* 0 once one has excused a failure */
static uint64_t signal_count, scribble_losses;
static int64_t crowded_ns, abandoned_ns, last_signal_ns;
static uint64_t abandoned;

void checker_note_load(uint32_t in_flight)
{
    /* The server may not have noticed yet that a request's caller has left. */
    if (abandoned > 0 && run.now_ns - abandoned_ns > run.queue_timeout_ns)
        abandoned = 0;
    if (in_flight + abandoned >= run.queue_limit)
        crowded_ns = run.now_ns;
}

void checker_note_abandoned(uint32_t count)
{
    abandoned += count;
    abandoned_ns = run.now_ns;
}

void checker_note_signal(void)
{
    signals_ns[signal_count++ % SIGNALS_KEPT] = last_signal_ns = run.now_ns;
}

int64_t checker_last_signal_ns(void)
{
    return last_signal_ns;
}

static const struct witness_hop *hop_of(const struct request *request, unsigned hop)
{
    return &witness_slot(run.witness, request->serial)->hops[hop];
}

bool checker_has_run(const struct request *request)
{
    return run.witness != NULL && hop_of(request, 0)->runs > 0;
}

unsigned checker_most_runs(const struct method *method)
{
    if (!method->idempotent)
        return 1;
    return 1 + RETRIES + (method->batches ? BATCH_HALVINGS : 0);
}

static bool has_harm(uint32_t worker, unsigned harm)
{
    return (witness_worker(run.witness, worker)->harm & harm) != 0;
}

/* A blocking request has been answered before the next one starts, so a fault cannot touch it. */
static bool was_harmed(const struct witness_hop *hop, uint32_t worker)
{
    return has_harm(worker, HARM_SIGNAL | HARM_SCRIBBLE | (hop->exposed ? HARM_FAULT : 0));
}

/* A signal can land between the start of an attempt and its record, but of only one attempt. */
static bool spend_signal(const struct request *request)
{
    for (uint64_t i = 0; i < SIGNALS_KEPT; i++) {
        int64_t *signal_ns = &signals_ns[(signal_count + i) % SIGNALS_KEPT];

        if (*signal_ns != 0 && *signal_ns + DETECTION_TIME >= request->sent_ns) {
            *signal_ns = 0;
            return true;
        }
    }
    return false;
}

/* An overwritten channel no longer proves that its offers were not started. */
static bool spend_scribble(const struct request *request)
{
    return run.witness->scribbled_ns + DETECTION_TIME >= request->sent_ns &&
           ++scribble_losses <= run.witness->scribbles * LOST_TO_A_SCRIBBLE;
}

static bool is_loss(enum mw_code code)
{
    return code == MW_WORKER_LOST || code == MW_CRASHED || code == MW_WEDGED;
}

/* A member of an idempotent batch, blamed for another's poison. `timeout` blames nobody. */
static bool is_scapegoat(const struct failure *failure)
{
    const struct witness_hop *hop = hop_of(failure->request, failure->hop);

    return failure->request->spec.method->idempotent && hop->beside_poison &&
           is_loss(failure->code) && !has_harm(hop->last_worker, HARM_SIGNAL | HARM_SCRIBBLE);
}

static bool loss_explains(const struct failure *failure)
{
    const struct witness_hop *hop = hop_of(failure->request, failure->hop);
    const enum mw_code code = failure->code;

    if (!failure->started || (!is_loss(code) && code != MW_TIMEOUT))
        return false;
    if (is_scapegoat(failure))
        return spend_signal(failure->request);
    if (hop->runs > 0)
        return was_harmed(hop, hop->last_worker) ||
               (failure->request->spec.method->idempotent && was_harmed(hop, hop->first_worker));
    return (code == MW_WORKER_LOST && spend_scribble(failure->request)) ||
           spend_signal(failure->request);
}

/* Its reader took nothing for send_timeout: on purpose, or because the runner was held up. */
static bool was_left_unread(const struct request *request)
{
    return request->spec.reader != READER_NONE &&
           run.now_ns - request->sent_ns >= run.send_timeout_ns &&
           (request->spec.reader == READER_STALLED ||
            run.lost_ns - request->lost_ns >= run.send_timeout_ns / 2);
}

/* After a reload, an old worker's streams have one more timeout. */
static bool has_outlasted_a_reload(const struct failure *failure)
{
    const struct request *request = failure->request;
    const struct witness_hop *hop = hop_of(request, failure->hop);
    const int64_t timeout_ns =
        request->spec.plan.ending == END_HANGS ? FAULT_TIMEOUT : run.options.timeout_ns;

    return request->spec.reader != READER_NONE && failure->started && hop->runs > 0 &&
           witness_worker(run.witness, hop->last_worker)->edition < setup.edition &&
           run.now_ns - request->sent_ns >= timeout_ns;
}

static bool limit_explains(const struct failure *failure)
{
    const struct request *request = failure->request;
    const int64_t age_ns = run.now_ns - request->sent_ns, deadline_ns = request->spec.deadline_ns;
    const bool is_nested = failure->hop > 0, is_stopping = run.stop_ns != NEVER;

    switch (failure->code) {
    case MW_OVERLOADED:
        return age_ns >= run.queue_timeout_ns || crowded_ns >= request->sent_ns;
    case MW_TIMEOUT: /* a nested call's deadline is a little before its parent's */
        return (deadline_ns > 0 && (age_ns >= deadline_ns || is_nested)) ||
               (request->spec.method->fault == FAULT_HANGS && age_ns >= FAULT_TIMEOUT);
    case MW_CANCELLED:
        return request->cancelled || (is_nested && deadline_ns > 0) || was_left_unread(request);
    case MW_DEADLOCK:
        return is_nested;
    case MW_UNAVAILABLE:
        return is_stopping || has_outlasted_a_reload(failure);
    case MW_WORKER_LOST:
        return is_stopping &&
               (run.stop_hurried || run.now_ns - run.stop_ns >= run.shutdown_timeout_ns);
    default:
        return false;
    }
}

static bool plan_explains(const struct failure *failure)
{
    const struct witness_hop *hop = hop_of(failure->request, failure->hop);

    return failure->code == MW_HANDLER && failure->started && hop->runs > 0 &&
           (hop->miscounted || failure->request->spec.plan.ending == END_FAILS);
}

/* The error that a plan asks for names its request. */
static bool is_anothers_error(const struct request *request, const struct mw_answer *error)
{
    const char *type = mw_answer_type(error);
    const msgpack_object *data = mw_answer_data(error);

    return type != NULL && strcmp(type, "planned") == 0 &&
           (data == NULL || data->type != MSGPACK_OBJECT_POSITIVE_INTEGER ||
            data->via.u64 != request->serial);
}

static bool asks_for_stream(const struct request *request, unsigned hop)
{
    const struct request_spec *spec = &request->spec;

    return hop == 0 ? spec->reader != READER_NONE
                    : spec->method->streams && spec->plan.stages[hop - 1] != STAGE_COLLECTOR;
}

/* Whether the handler can have sent no item after the server's verdict. A thread goes on until the
 * kill, and so does any handler that a stop cuts short. */
static bool has_fallen_silent(const struct failure *failure)
{
    const struct witness_hop *hop = hop_of(failure->request, failure->hop);

    if (has_harm(hop->last_worker, HARM_SCRIBBLE))
        return false;
    return failure->code == MW_HANDLER || failure->code == MW_CRASHED ||
           (is_loss(failure->code) && run.stop_ns == NEVER &&
            failure->request->spec.plan.stages[failure->hop] != STAGE_SOURCE_THREAD);
}

/* The items that were sent before an error or a death must have come before it. */
static void check_items_sent(const struct failure *failure)
{
    const struct request *request = failure->request;
    const struct witness_hop *hop = hop_of(request, failure->hop);
    const uint32_t taken = failure->hop == 0 ? request->items.count : hop->items_taken;
    const uint32_t sent = hop->items_sent;

    if (asks_for_stream(request, failure->hop) && taken < sent && has_fallen_silent(failure))
        violations_add(VIOLATION_LOST_ITEM, request, "hop %u sent %u items, and %u came before %s",
                       failure->hop, sent, taken, mw_code_name(failure->code));
}

void checker_check_failure(const struct request *request, const struct mw_answer *error)
{
    struct failure failure = {request, 0, mw_answer_code(error), mw_answer_started(error)};

    if (is_anothers_error(request, error)) {
        violations_add(VIOLATION_WRONG, request, "the error is not this request's");
        return;
    }
    check_items_sent(&failure);
    /* A handler fails when its own call does, so follow the chain to the first cause. */
    while (failure.code == MW_HANDLER && failure.hop + 1 < WITNESS_HOPS) {
        const struct witness_hop *next = hop_of(request, failure.hop + 1);

        if (next->answers == 0)
            break;
        failure = (struct failure){request, failure.hop + 1, next->code, next->started};
        check_items_sent(&failure);
    }
    if (run.stop_killed || plan_explains(&failure) || limit_explains(&failure) ||
        loss_explains(&failure))
        return;

    const struct witness_hop *hop = hop_of(request, failure.hop);
    violations_add(
        VIOLATION_UNEXPLAINED, request,
        "hop %u failed with %s (\"%s\") after %u runs, the last in process %d; no fault or "
        "limit explains that",
        failure.hop, mw_code_name(failure.code), mw_answer_message(error), (unsigned)hop->runs,
        (int)witness_worker(run.witness, hop->last_worker)->pid);
}

void checker_check_success(const struct request *request)
{
    const struct witness_hop *hop = hop_of(request, 0);

    if (hop->runs == 0)
        violations_add(VIOLATION_WRONG, request, "it succeeded, but no handler ran");
    else if (request->spec.method->fault > FAULT_MILD)
        violations_add(VIOLATION_WRONG, request, "it succeeded, but its handler never answers");
    else if (request->spec.plan.ending >= END_FAILS || hop->miscounted)
        violations_add(VIOLATION_WRONG, request, "it succeeded, but its handler had failed");
    else if (run.options.scenario->inspect != NULL)
        run.options.scenario->inspect(request, witness_worker(run.witness, hop->last_worker));
}

/* A handler hears of a cancel when its loop turns, which another's reader can put off. */
static void check_stop(const struct request *request)
{
    const int64_t late_ns =
        witness_slot(run.witness, request->serial)->stopped_ns - request->settled_ns;

    if (late_ns > 2 * run.options.timeout_ns + ROUND_TRIP)
        violations_add(VIOLATION_OVERRUN, request, "its handler went on for %s with no reader",
                       text_duration(late_ns).text);
}

void checker_check_runs(const struct request *request)
{
    check_stop(request);
    for (unsigned i = 0; i < WITNESS_HOPS; i++) {
        const struct witness_hop *hop = hop_of(request, i);
        const unsigned runs = hop->runs;
        const bool said_unstarted = i == 0
                                        ? request->said_unstarted
                                        : hop->answers > 0 && hop->code != MW_OK && !hop->started;

        if (runs > 0 && said_unstarted)
            violations_add(VIOLATION_FALSE_UNSTARTED, request,
                           "hop %u ran, despite `started: false`", i);
        if (runs > checker_most_runs(request->spec.method))
            violations_add(VIOLATION_RAN_TWICE, request, "hop %u ran %u times", i, runs);
        else if (runs > 1 && !was_harmed(hop, hop->first_worker))
            violations_add(VIOLATION_RAN_TWICE, request,
                           "it was retried, but its worker was unharmed");
        else if (hop->rerun_after_item && asks_for_stream(request, i) &&
                 !has_harm(hop->first_worker, HARM_SCRIBBLE))
            violations_add(VIOLATION_RAN_TWICE, request,
                           "it was retried after it had sent an item");
        if (hop->answers > 1)
            violations_add(VIOLATION_REPEATED, request, "hop %u was answered a second time", i);
    }
}

void checker_check_closes(uint32_t after)
{
    const uint32_t last = run.witness->worker_count;

    if (last - after > WITNESS_WORKERS)
        after = last - WITNESS_WORKERS;
    for (uint32_t number = after + 1; number <= last; number++) {
        const struct witness_worker *worker = witness_worker(run.witness, number);

        if (worker->closes > 1 || (worker->closes == 0 && worker->served && worker->harm == 0))
            violations_add(VIOLATION_RESOURCE, NULL, "worker %d closed its resource %u times",
                           (int)worker->pid, (unsigned)worker->closes);
    }
    if (atomic_exchange(&run.witness->foreign_closes, 0) > 0)
        violations_add(VIOLATION_RESOURCE, NULL, "a process closed a resource that another opened");
}
