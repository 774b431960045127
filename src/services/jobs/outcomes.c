/* outcomes.c: judge each attempt that has ended: its job is over, or is queued again. The first
 * batch in a file also judges the attempts that an earlier store left running there. */
#include "outcomes.h"

#include <sys/param.h>

#include "clock.h"
#include "db.h"
#include "feeder.h"
#include "retention.h"
#include "services/common/results.h"
#include "services/common/util.h"
#include "waiters.h"

#define BACKOFF_MAX_MS (3600 * SECOND_MS)
#define AFTER_QUARANTINE_MS 5000
#define AFTER_OVERLOAD_MS 200
#define PAUSE_US 20000
#define UNAVAILABLE_PAUSE_US 500000

/* What a job has used of its further chances. */
struct chances {
    int64_t retries, backoff_ms, failures, losses;
};

static struct attempt_list ended = STAILQ_HEAD_INITIALIZER(ended);
static struct attempt_list written = STAILQ_HEAD_INITIALIZER(written);
static uint64_t recovered_opening; /* of the file */

void outcomes_add(struct attempt *attempt)
{
    STAILQ_INSERT_TAIL(&ended, attempt, entry);
}

void outcomes_encode_error(msgpack_sbuffer *out, enum mw_code code, const char *message,
                           bool started)
{
    encode(out,
           MW_MAP({mw_text("code"), mw_text(mw_code_name(code))},
                  {mw_text("message"), mw_text(message)}, {mw_text("started"), mw_bool(started)}));
}

/* Nothing is fed before this, so a job that is running but not in flight is an earlier store's. */
static void recover(void)
{
    sqlite3_stmt *running =
        DB_QUERY("SELECT seq, id, method FROM jobs WHERE state = ?", mw_int(JOB_RUNNING));

    while (db_next(running)) {
        if (attempt_find(db_text(running, 1)) == NULL)
            outcomes_add(attempt_create(sqlite3_column_int64(running, 0), db_text(running, 1),
                                        catalog_get(db_text(running, 2))));
    }
    if (!db_has_failed())
        recovered_opening = db_opening();
}

static bool has_too_large_an_answer(const struct attempt *attempt)
{
    size_t result_size = 0, error_size = 0;

    if (attempt->answer == NULL)
        return false;
    mw_answer_result_bytes(attempt->answer, &result_size);
    mw_answer_error_bytes(attempt->answer, &error_size);
    return !retention_could_fit(result_size + error_size);
}

static enum mw_code code_of(const struct attempt *attempt)
{
    if (has_too_large_an_answer(attempt))
        return MW_TOO_LARGE;
    if (attempt->answer != NULL)
        return mw_answer_code(attempt->answer);
    return attempt->refusal != MW_OK ? attempt->refusal : MW_WORKER_LOST;
}

static bool was_refused_for_now(const struct attempt *attempt)
{
    enum mw_code code = code_of(attempt);

    return (attempt->answer == NULL || !mw_answer_started(attempt->answer)) &&
           (code == MW_OVERLOADED || code == MW_UNAVAILABLE || code == MW_QUARANTINED);
}

/* The attempt does not count. One job's own trouble must not hold up those behind it. */
static void put_back(struct attempt *attempt)
{
    enum mw_code code = code_of(attempt);
    int64_t due_ms = wall_ms() + (code == MW_QUARANTINED ? AFTER_QUARANTINE_MS : AFTER_OVERLOAD_MS);
    bool is_general = code == MW_UNAVAILABLE;

    attempt->method->resume_us = steady_us() + (is_general ? UNAVAILABLE_PAUSE_US : PAUSE_US);
    attempt->verdict = is_general ? JOB_QUEUED : JOB_DELAYED;
    DB_RUN("UPDATE jobs SET state = ?, due = ?, attempts = attempts - 1,"
           " started = iif(attempts > 1, started, NULL) WHERE seq = ?",
           mw_int(attempt->verdict), is_general ? mw_nil() : mw_int(due_ms), mw_int(attempt->seq));
}

static int64_t backoff_ms(const struct chances *chances)
{
    int64_t most_ms = MAX(BACKOFF_MAX_MS, chances->backoff_ms);

    return MIN(chances->backoff_ms << MIN(chances->failures, 24), most_ms);
}

/* An answer with no error is here because the store cannot keep it. */
static bool has_returned(const struct mw_answer *answer)
{
    return mw_answer_code(answer) == MW_OK ||
           says_result_is_lost(mw_answer_code(answer), mw_text(mw_answer_type(answer)),
                               mw_text(mw_answer_request(answer)));
}

/* How long until the job's next attempt, or NEVER. Takes that from its chances. */
static int64_t next_attempt_ms(const struct attempt *attempt, struct chances *chances)
{
    const enum mw_code code = code_of(attempt);
    const bool lost_worker = code == MW_WORKER_LOST || code == MW_CRASHED || code == MW_WEDGED;
    const bool met_stop =
        feeder_has_stopped() && (code == MW_WORKER_LOST || code == MW_UNAVAILABLE);
    const bool idempotent = attempt->method->idempotent;

    if (attempt->refusal != MW_OK ||
        (attempt->answer != NULL &&
         (!mw_answer_started(attempt->answer) || has_returned(attempt->answer))))
        return NEVER;
    /* The job is not to blame for a crash or a stop of the server. */
    if (idempotent && (attempt->answer == NULL || met_stop))
        return 0;
    if (idempotent && lost_worker && chances->losses < attempt->method->retries) {
        chances->losses++;
        return 0;
    }
    if ((!idempotent && code != MW_HANDLER) || chances->failures >= chances->retries)
        return NEVER;

    int64_t delay_ms = backoff_ms(chances);
    chances->failures++;
    return delay_ms;
}

static msgpack_object error_of(const struct attempt *attempt, msgpack_sbuffer *space)
{
    size_t size = 0;

    if (attempt->answer != NULL && !has_too_large_an_answer(attempt)) {
        const void *error = mw_answer_error_bytes(attempt->answer, &size);

        return mw_bytes(error, size);
    }
    if (attempt->answer != NULL)
        outcomes_encode_error(space, MW_TOO_LARGE,
                              "the job ran, but its answer is too large for the store; see "
                              "jobs.max_size",
                              true);
    else if (attempt->refusal != MW_OK)
        outcomes_encode_error(space, attempt->refusal,
                              "the stored job cannot be sent; has max_message been lowered?",
                              false);
    else
        outcomes_encode_error(space, MW_WORKER_LOST,
                              "the job may have run: it was in flight when the server, its router "
                              "or its store went down",
                              true);
    return mw_bytes(space->data, space->size);
}

static msgpack_object progress_of(const struct attempt *attempt)
{
    return mw_bytes(attempt->progress.data, attempt->progress.size);
}

static void write_failure(struct attempt *attempt)
{
    sqlite3_stmt *job = DB_QUERY(
        "SELECT retries, backoff, failures, losses FROM jobs WHERE seq = ?", mw_int(attempt->seq));
    msgpack_sbuffer space = {0};

    if (!db_next(job))
        return;

    struct chances chances = {sqlite3_column_int64(job, 0), sqlite3_column_int64(job, 1),
                              sqlite3_column_int64(job, 2), sqlite3_column_int64(job, 3)};
    int64_t delay_ms = next_attempt_ms(attempt, &chances);
    attempt->verdict = delay_ms == NEVER ? JOB_FAILED : JOB_DELAYED;
    DB_RUN("UPDATE jobs SET state = ?, due = ?, ended = ?, failures = ?, losses = ?, progress = ?,"
           " error = ? WHERE seq = ?",
           mw_int(attempt->verdict), delay_ms != NEVER ? mw_int(wall_ms() + delay_ms) : mw_nil(),
           delay_ms == NEVER ? mw_int(wall_ms()) : mw_nil(), mw_int(chances.failures),
           mw_int(chances.losses), progress_of(attempt), error_of(attempt, &space),
           mw_int(attempt->seq));
    msgpack_sbuffer_destroy(&space);
}

static void write_result(struct attempt *attempt)
{
    size_t size = 0;
    const void *result = mw_answer_result_bytes(attempt->answer, &size);

    attempt->verdict = JOB_DONE;
    DB_RUN("UPDATE jobs SET state = ?, ended = ?, progress = ?, error = NULL, result = ?"
           " WHERE seq = ?",
           mw_int(JOB_DONE), mw_int(wall_ms()), progress_of(attempt), mw_bytes(result, size),
           mw_int(attempt->seq));
}

/* Not if it was cancelled, or if the file is no longer the one that the attempt came from. */
static bool is_job_running(const struct attempt *attempt)
{
    return db_number(DB_QUERY("SELECT state = ? FROM jobs WHERE seq = ? AND id = ?",
                              mw_int(JOB_RUNNING), mw_int(attempt->seq), mw_text(attempt->id)),
                     false);
}

static void write_one(struct attempt *attempt)
{
    attempt->verdict = JOB_QUEUED; /* nothing to announce */
    if (!is_job_running(attempt))
        return;
    if (code_of(attempt) == MW_OK)
        write_result(attempt);
    else if (was_refused_for_now(attempt))
        put_back(attempt);
    else
        write_failure(attempt);
}

static void write_ended(void)
{
    struct attempt *attempt;

    STAILQ_FOREACH (attempt, &ended, entry)
        write_one(attempt);
    STAILQ_CONCAT(&written, &ended);
}

void outcomes_write(void)
{
    write_ended();
    /* Without the catalog, an idempotent job would be failed. */
    if (!outcomes_have_recovered() && !feeder_has_stopped() && catalog_refresh()) {
        recover();
        write_ended();
    }
}

bool outcomes_have_recovered(void)
{
    return recovered_opening == db_opening();
}

void outcomes_settle(bool committed)
{
    struct attempt *attempt;

    if (!committed)
        STAILQ_CONCAT(&ended, &written);
    while ((attempt = STAILQ_FIRST(&written)) != NULL) {
        STAILQ_REMOVE_HEAD(&written, entry);
        if (attempt->verdict >= JOB_DONE)
            waiters_announce_end(attempt->id);
        attempt_destroy(attempt);
    }
    if (feeder_has_stopped())
        waiters_dismiss_idle();
}
