/* attempts.c: send a job to its pool, and follow it until its answer. The router gives that only
 * once the handler has let go or died, so attempts at one job never overlap. */
#include "services/jobs/engine/attempts.h"

#include <mwpool/service.h>

#include "services/jobs/engine/driver.h"
#include "services/jobs/engine/engine.h"
#include "services/jobs/engine/waiters.h"
#include "wire/read.h"

#define QUICK_NS                                                                                   \
    (20 * MILLISECOND) /* a sync may fall between a call and the reading of its answer */
#define PROGRESS_MAX (64 * KIB)

static struct attempt *in_hand; /* a table */
static const struct attempt *on_last_chance;
static size_t calling_count, awaited_count;
static int64_t last_sent_ns;

struct attempt *attempt_find(const char *id)
{
    struct attempt *attempt;

    HASH_FIND_STR(in_hand, id, attempt);
    return attempt;
}

bool attempt_start(const struct attempt *attempt, struct job *job)
{
    const struct attempt *earlier = attempt_find(job->id);
    const struct method *method = catalog_method(job->method);
    const struct job_event event = {
        JOB_START,
        .is_held = earlier != NULL && earlier->is_calling,
        .has_rival = on_last_chance != NULL && on_last_chance != attempt,
        .idempotent = method != NULL && method->idempotent,
        .is_unserved = method == NULL,
    };
    const bool has_changed = job_verdict(job, &event, job_now_ms(), NULL);

    if (has_changed && job->state == JOB_RUNNING && job_is_on_last_chance(job))
        on_last_chance = attempt;
    return has_changed;
}

void attempt_init(struct attempt *attempt, const struct job *job)
{
    const struct method *method = catalog_method(job->method);

    memcpy(attempt->id, job->id, sizeof(attempt->id));
    attempt->number = job->attempts;
    attempt->ending = (struct job_event){
        JOB_LOSS,
        .attempt = job->attempts,
        .idempotent = method != NULL && method->idempotent,
        .is_unserved = method == NULL,
        .pool_retries = method != NULL ? method->retries : 0,
        .fits = job_driver.fits,
        .size_limit = job_driver.size_limit,
    };
}

static void end(struct attempt *attempt, bool was_quick)
{
    const int64_t pause_ms = job_pause_ms(&attempt->ending);

    attempt->ending.progress = buf_span(&attempt->progress);
    scheduler_report(attempt->reservation.slot, was_quick,
                     pause_ms > 0 ? clock_now_ns() + pause_ms * MILLISECOND : 0);
    reservation_release(&attempt->reservation);
    job_driver.end_attempt(attempt);
}

void attempt_refuse(struct attempt *attempt, enum mw_code code)
{
    attempt->ending.kind = JOB_ANSWER;
    attempt->ending.code = code;
    end(attempt, false);
}

/* Our own runtime says so, naming no request, when the router has gone or this worker closes. */
static bool says_all_is_lost(const struct mw_answer *answer)
{
    const enum mw_code code = mw_answer_code(answer);

    return (code == MW_UNAVAILABLE || code == MW_CANCELLED) && mw_answer_started(answer) &&
           mw_answer_request(answer) == NULL;
}

/* Workers that close, and a router on its way out, say so when the router is being replaced. */
static bool says_router_is_lost(const struct mw_answer *answer)
{
    return mw_answer_code(answer) == MW_WORKER_LOST && mw_answer_incident(answer) == NULL &&
           !engine_server_stops();
}

static bool says_result_is_lost(const struct mw_answer *answer)
{
    const enum mw_code code = mw_answer_code(answer);
    const char *type = mw_answer_type(answer);

    /* The router says so, naming no request, when it cannot pass an answer on to a service. */
    if (code == MW_OVERLOADED)
        return mw_answer_request(answer) == NULL;
    return code == MW_TOO_LARGE ||
           (code == MW_HANDLER && type != NULL && strcmp(type, "bad_result") == 0);
}

static void take_answer(struct attempt *attempt, const struct mw_answer *answer)
{
    struct job_event *ending = &attempt->ending;

    attempt->answer = mw_answer_copy(answer);
    ending->kind = JOB_ANSWER;
    ending->stopping = engine_has_stopped();
    ending->started = mw_answer_started(answer);
    ending->starts = mw_answer_attempts(answer);
    ending->code = mw_answer_code(attempt->answer);
    ending->result_is_lost = says_result_is_lost(attempt->answer);
    ending->result.data = mw_answer_result_bytes(attempt->answer, &ending->result.size);
    ending->error.data = mw_answer_error_bytes(attempt->answer, &ending->error.size);
    if (ending->started || ending->starts > 0)
        reservation_note_start(&attempt->reservation);
    else if (ending->code == MW_TIMEOUT)
        reservation_note_miss(&attempt->reservation);
}

static void on_answer(void *context, const struct mw_answer *answer)
{
    struct attempt *attempt = context;

    attempt->is_calling = false;
    calling_count--;
    awaited_count -= attempt->is_awaited;
    if (says_all_is_lost(answer)) {
        attempt->ending.stopping = engine_server_stops();
        engine_stop();
    } else if (!says_router_is_lost(answer)) {
        take_answer(attempt, answer);
    }
    end(attempt, mw_answer_started(answer) && clock_now_ns() - attempt->sent_ns < QUICK_NS);
}

static void put_down(struct attempt *attempt)
{
    if (attempt != NULL && attempt->is_in_hand) {
        HASH_DELETE(hh, in_hand, attempt);
        attempt->is_in_hand = false;
    }
}

static msgpack_object value_of(struct span encoded)
{
    return encoded.size > 0 ? mw_encoded(encoded.data, encoded.size) : mw_nil();
}

void attempt_send(struct attempt *attempt, const struct job *job)
{
    const struct mw_service_call call = {
        .method = job->method,
        .params = value_of(job->params),
        .kwargs = {(uint32_t)job->kwargs.size, job->kwargs.data},
        .meta = value_of(job->meta),
        .typed = true,
        .job = job->id,
        .earlier_attempts = (uint32_t)attempt->number - 1,
        .reservation = reservation_use(&attempt->reservation),
    };
    const enum mw_code code = mw_service_call_start(&call, on_answer, attempt, &attempt->call);

    if (code != MW_OK) {
        attempt_refuse(attempt, code);
        return;
    }
    put_down(attempt_find(attempt->id)); /* the one whose outcome was stored with this claim */
    HASH_ADD_STR(in_hand, id, attempt);
    attempt->is_in_hand = attempt->is_calling = true;
    attempt->was_sent_ahead = call.reservation == 0;
    attempt->is_awaited = scheduler_is_quick(attempt->reservation.slot);
    attempt->sent_ns = last_sent_ns = clock_now_ns();
    calling_count++;
    awaited_count += attempt->is_awaited;
}

bool attempt_judge(struct attempt *attempt, struct job *job)
{
    const struct method *method = catalog_method(job->method);

    /* A reload may have taken it back while the attempt ran. */
    attempt->ending.idempotent &= method == NULL || method->idempotent;
    return job_verdict(job, &attempt->ending, job_now_ms(), &attempt->space);
}

void attempt_release(struct attempt *attempt)
{
    if (on_last_chance == attempt)
        on_last_chance = NULL;
    put_down(attempt);
    reservation_release(&attempt->reservation);
    if (engine_has_stopped())
        waiters_dismiss(attempt->id);
    mw_answer_free(attempt->answer);
    buf_release(&attempt->progress);
    buf_release(&attempt->space);
}

void attempt_cancel(const struct attempt *attempt)
{
    if (attempt->is_calling)
        (void)mw_call_cancel(attempt->call);
}

void attempts_note_progress(void *context UNUSED, const struct mw_event *event)
{
    struct span report, value, id, data;
    struct attempt *attempt;

    report.data = mw_event_data_bytes(event, &report.size);
    if (report.size > PROGRESS_MAX || !read_member(report, "job", &value) ||
        !read_str(&value, &id) || !read_member(report, "data", &data) || read_nil(&data))
        return;
    HASH_FIND(hh, in_hand, id.data, id.size, attempt);
    if (attempt == NULL || !attempt->is_calling)
        return;
    buf_clear(&attempt->progress);
    buf_append(&attempt->progress, data.data, data.size);
    attempt->has_new_progress = true;
}

struct span attempts_progress(const struct job *job)
{
    const struct attempt *attempt = job->state == JOB_RUNNING ? attempt_find(job->id) : NULL;

    if (attempt == NULL || attempt->number != job->attempts || attempt->progress.size == 0)
        return job->progress;
    return buf_span(&attempt->progress);
}

bool attempts_end_shortly(void)
{
    return reservations_come_shortly() ||
           (awaited_count > 0 && clock_now_ns() - last_sent_ns < QUICK_NS);
}

bool attempts_are_answered(void)
{
    return calling_count == 0;
}
