/* verdict.c: decide whether a job runs, runs again, or has ended. It is pure: a driver may ask
 * again about the same event after a conflict, and stores the record before it acts on it. */
#include "services/jobs/engine/verdict.h"

#include <stdio.h>

#include "wire/read.h"

#define BACKOFF_MAX_MS (3600 * SECOND_MS)

enum {
    AFTER_HELD_MS = 100,
    AFTER_OVERLOAD_MS = 200,
    AFTER_RIVAL_MS = 1000,
    AFTER_QUARANTINE_MS = 5000,
    AFTER_TOO_LARGE_MS = 5000,
    PAUSE_MS = 20,
    UNAVAILABLE_PAUSE_MS = 500,
};

struct ruling {
    struct job *job;
    const struct job_event *event;
    int64_t now_ms;
    struct buf *space;
};

static void set_error(const struct ruling *ruling, enum mw_code code, bool started,
                      const char *message)
{
    buf_clear(ruling->space);
    error_pack(ruling->space, &(struct wire_error){code, started, span_of(message)});
    ruling->job->error = buf_span(ruling->space);
}

static void end(const struct ruling *ruling, enum job_state state)
{
    ruling->job->state = state;
    ruling->job->due = 0;
    ruling->job->ended = ruling->now_ms;
}

static void queue(const struct ruling *ruling, int64_t delay_ms)
{
    ruling->job->state = JOB_QUEUED;
    ruling->job->due = delay_ms > 0 ? ruling->now_ms + delay_ms : 0;
    ruling->job->ended = 0;
}

/* Only a handler's own error lets a job run again whatever its method says by then. */
static bool was_cut_short(const struct job *job)
{
    return member_is_true(job->error, "started") &&
           !span_is(member_text(job->error, "code"), "handler");
}

static bool start(const struct ruling *ruling)
{
    struct job *job = ruling->job;

    if (job->state != JOB_QUEUED || job->due > ruling->now_ms || ruling->event->is_unserved)
        return false;
    if (was_cut_short(job) && !ruling->event->idempotent) {
        end(ruling, JOB_FAILED);
        return true;
    }
    if (ruling->event->is_held) {
        queue(ruling, AFTER_HELD_MS);
        return true;
    }
    /* Jobs that lost their servers together run apart at the last, so that only the guilty fails.
     */
    if (ruling->event->has_rival && job_is_on_last_chance(job)) {
        queue(ruling, AFTER_RIVAL_MS);
        return true;
    }
    job->state = JOB_RUNNING;
    job->attempts++;
    job->started = ruling->now_ms;
    job->due = 0;
    job->progress = (struct span){0};
    return true;
}

/* The call could not be made, because max_message is now lower than at the submit. */
static bool is_too_large_to_send(const struct job_event *event)
{
    return event->code == MW_TOO_LARGE && event->error.size == 0;
}

/* Only a handler can find fault with a job itself. Whatever else keeps it from starting may pass.
 */
static bool is_refusal_for_now(const struct job_event *event)
{
    return event->kind == JOB_ANSWER && !event->started &&
           (event->code == MW_OVERLOADED || event->code == MW_UNAVAILABLE ||
            event->code == MW_QUARANTINED || event->code == MW_TIMEOUT ||
            (event->code == MW_NOT_FOUND && event->starts == 0) || is_too_large_to_send(event));
}

/* A job that timed out after its handler was entered has waited at its label's limit. */
int64_t job_pause_ms(const struct job_event *event)
{
    if (!is_refusal_for_now(event) || (event->code == MW_TIMEOUT && event->starts == 0))
        return 0;
    return event->code == MW_UNAVAILABLE || event->code == MW_NOT_FOUND ? UNAVAILABLE_PAUSE_MS
                                                                        : PAUSE_MS;
}

/* A job that found no worker keeps its place; but one job's own trouble must not hold up those
 * behind it. */
static int64_t put_back_delay_ms(const struct job_event *event)
{
    if (event->code == MW_QUARANTINED)
        return AFTER_QUARANTINE_MS;
    if (event->code == MW_TOO_LARGE)
        return AFTER_TOO_LARGE_MS;
    return event->code == MW_OVERLOADED || event->starts > 0 ? AFTER_OVERLOAD_MS : 0;
}

/* It counts as an attempt only if its handler was entered, and in no case as a failure. */
static void put_back(const struct ruling *ruling)
{
    struct job *job = ruling->job;

    job->attempts += ruling->event->starts - 1;
    if (job->attempts == 0)
        job->started = 0;
    if (is_too_large_to_send(ruling->event) && !was_cut_short(job))
        set_error(ruling, MW_TOO_LARGE, false, "the job waits until max_message is raised again");
    queue(ruling, put_back_delay_ms(ruling->event));
}

static int64_t backoff_ms(const struct job *job)
{
    return MIN(job->backoff_ms << MIN(job->failures, 24), MAX(BACKOFF_MAX_MS, job->backoff_ms));
}

static void judge_failure(const struct ruling *ruling)
{
    const struct job_event *event = ruling->event;
    const enum mw_code code = event->code;
    const bool may_repeat =
        event->started && !event->result_is_lost && (event->idempotent || code == MW_HANDLER);
    const bool met_stop = event->stopping && (code == MW_WORKER_LOST || code == MW_UNAVAILABLE);
    const bool lost_worker = code == MW_WORKER_LOST || code == MW_CRASHED || code == MW_WEDGED;
    struct job *job = ruling->job;

    job->error = event->error;
    if (event->error.size == 0)
        set_error(ruling, code, false, "the stored job cannot be sent");

    if (may_repeat && met_stop) {
        queue(ruling, 0); /* the job is not to blame */
    } else if (may_repeat && lost_worker && job->lost_workers < event->pool_retries) {
        job->lost_workers++;
        queue(ruling, 0);
    } else if (may_repeat && job->failures < job->retries) {
        queue(ruling, backoff_ms(job));
        job->failures++;
    } else {
        end(ruling, JOB_FAILED);
    }
}

/* The job may be what takes its servers down, so only an orderly stop is free. Whether the job of a
 * method that is missing may run again is decided when it is about to. */
static void judge_loss(const struct ruling *ruling)
{
    const struct job_event *event = ruling->event;
    const bool may_repeat = event->idempotent || event->is_unserved;
    const bool runs_again =
        may_repeat && (event->stopping || ++ruling->job->lost_servers < LOST_SERVERS_MAX);

    set_error(ruling, MW_WORKER_LOST, true,
              may_repeat && !runs_again
                  ? "the job may have run: it has lost its server too often"
                  : "the job may have run: it was in flight when the server, its router or its "
                    "store went down");
    if (runs_again)
        queue(ruling, 0);
    else
        end(ruling, JOB_FAILED);
}

/* Progress is the first thing to go where there is no room. Returns whether the job fits. */
static bool keep_progress(const struct ruling *ruling)
{
    if (ruling->event->progress.size > 0)
        ruling->job->progress = ruling->event->progress;
    if (ruling->event->fits(ruling->job))
        return true;
    ruling->job->progress = (struct span){0};
    return ruling->event->fits(ruling->job);
}

static void fail_as_too_large(const struct ruling *ruling)
{
    char message[160];

    (void)snprintf(message, sizeof(message),
                   "the job ran, but its answer is too large to be stored; see %s",
                   ruling->event->size_limit);
    ruling->job->result = (struct span){0};
    set_error(ruling, MW_TOO_LARGE, true, message);
    end(ruling, JOB_FAILED);
}

/* The cancel came too late to stop the work, and its result may be all that shows what was done. */
static bool keep_late_result(const struct ruling *ruling)
{
    const struct job_event *event = ruling->event;
    struct job *job = ruling->job;

    if (event->kind != JOB_ANSWER || event->code != MW_OK || job->result.size > 0)
        return false;
    job->result = event->result;
    if (!keep_progress(ruling))
        job->result = (struct span){0};
    return job->result.size > 0;
}

static bool end_attempt(const struct ruling *ruling)
{
    const struct job_event *event = ruling->event;
    struct job *job = ruling->job;

    if (job->state == JOB_CANCELLED && job->attempts == event->attempt)
        return keep_late_result(ruling);
    /* It was cancelled and retried; or this has been stored already. */
    if (job->state != JOB_RUNNING || job->attempts != event->attempt)
        return false;
    if (is_refusal_for_now(event)) {
        put_back(ruling);
        return true;
    }
    if (event->kind == JOB_LOSS) {
        judge_loss(ruling);
    } else if (event->code != MW_OK) {
        judge_failure(ruling);
    } else {
        job->result = event->result;
        job->error = (struct span){0};
        end(ruling, JOB_DONE);
    }
    if (!keep_progress(ruling) && event->started)
        fail_as_too_large(ruling);
    return true;
}

static bool cancel(const struct ruling *ruling)
{
    if (job_has_ended(ruling->job))
        return false;
    set_error(ruling, MW_CANCELLED, ruling->job->attempts > 0, "the job was cancelled");
    end(ruling, JOB_CANCELLED);
    (void)keep_progress(ruling);
    return true;
}

static bool retry(const struct ruling *ruling)
{
    struct job *job = ruling->job;

    if (job->state != JOB_FAILED && job->state != JOB_CANCELLED)
        return false;
    job->failures = job->lost_workers = job->lost_servers = 0;
    job->progress = job->result = job->error = (struct span){0};
    queue(ruling, 0);
    return true;
}

bool job_verdict(struct job *job, const struct job_event *event, int64_t now_ms, struct buf *space)
{
    static bool (*const rules[])(const struct ruling *ruling) = {
        [JOB_START] = start,   [JOB_ANSWER] = end_attempt, [JOB_LOSS] = end_attempt,
        [JOB_CANCEL] = cancel, [JOB_RETRY] = retry,
    };

    return rules[event->kind](&(struct ruling){job, event, now_ms, space});
}
