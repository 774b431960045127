/* claims.c: mark jobs as running once they have workers, and write down how each attempt has ended.
 * The first batch in a file also judges the attempts that an earlier store left running there. */
#include "services/jobs/sqlite/claims.h"

#include <sys/queue.h>

#include "base/alloc.h"
#include "base/text.h"
#include "services/jobs/engine/engine.h"
#include "services/jobs/engine/waiters.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/driver.h"
#include "services/jobs/sqlite/rows.h"

/* Of parameters in one batch: what a worker's channel takes at once without complaint. */
#define BATCH_BYTES_MAX (4 * MIB)
#define LOOK_AGAIN_MS 1000 /* while jobs wait: a change of scale is not announced */

enum {
    BATCH_JOBS_MAX = 1024
};

struct claim {
    struct attempt attempt;
    struct row row;
    char *inputs; /* what the job points to, until it is sent */
    bool has_ended_job;
    STAILQ_ENTRY(claim) entry;
};

STAILQ_HEAD(claims, claim);

static struct claims granted = STAILQ_HEAD_INITIALIZER(granted); /* a worker, but no job yet */
static struct claims unsent = STAILQ_HEAD_INITIALIZER(unsent);
static struct claims ended = STAILQ_HEAD_INITIALIZER(ended);
static struct claims written = STAILQ_HEAD_INITIALIZER(written);

/* The openings of the file for which each has been done. */
static uint64_t recovered_opening, scheduled_opening;

static struct claim *create(const struct row *row)
{
    struct claim *claim = xcalloc(1, sizeof(*claim));

    claim->row = *row;
    attempt_init(&claim->attempt, &row->job);
    return claim;
}

static void destroy(struct claim *claim)
{
    attempt_release(&claim->attempt);
    free(claim->inputs);
    free(claim);
}

static void write_outcome(struct claim *claim)
{
    struct row *row = &claim->row;

    claim->has_ended_job = false;
    /* The file may no longer be the one that the attempt came from. */
    if (!row_read_at(row->seq, row) || strcmp(row->job.id, claim->attempt.id) != 0)
        return;

    const bool was_running = row->job.state == JOB_RUNNING;
    /* A running job has neither. So one that ends points only into the attempt, which lasts. */
    if (was_running)
        row->job.progress = row->job.result = (struct span){0};
    if (attempt_judge(&claim->attempt, &row->job)) {
        row_update(row);
        claim->has_ended_job = was_running && job_has_ended(&row->job);
    }
}

static void write_ended(void)
{
    struct claim *claim;

    STAILQ_FOREACH (claim, &ended, entry)
        write_outcome(claim);
    STAILQ_CONCAT(&written, &ended);
}

/* Nothing is claimed before this, so a job that is running but not in hand is an earlier store's.
 */
static void recover(void)
{
    sqlite3_stmt *running =
        DB_QUERY("SELECT " ROW_BRIEF_COLUMNS " FROM jobs WHERE state = ?", mw_int(ROW_RUNNING));
    struct row row;

    while (row_next_brief(running, &row)) {
        struct claim *lost = attempt_find(row.job.id) == NULL ? create(&row) : NULL;

        if (lost != NULL)
            STAILQ_INSERT_TAIL(&ended, lost, entry);
    }
    if (!db_has_failed())
        recovered_opening = db_opening();
}

void claims_write_outcomes(void)
{
    write_ended();
    /* Without the catalog, an idempotent job would be failed. */
    if (recovered_opening != db_opening() && !engine_has_stopped() &&
        driver_refresh_catalog(false)) {
        recover();
        write_ended();
    }
}

/* From then on the scheduler hears of each row as it is written. */
static void schedule_whole_file(void)
{
    sqlite3_stmt *oldest =
        DB_QUERY("SELECT method, (SELECT min(seq) FROM jobs WHERE state = ?1"
                 " AND method = counts.method) FROM counts WHERE state = ?1 AND jobs > 0",
                 mw_int(ROW_QUEUED));

    while (db_next(oldest))
        scheduler_note_queued(db_text(oldest, 0), sqlite3_column_int64(oldest, 1));
    scheduled_opening = db_opening();
}

static char *move_span(char *place, struct span *span)
{
    const struct span from = *span;

    span->data = place;
    return from.size > 0 ? mempcpy(place, from.data, from.size) : place;
}

/* 0 if there is none. */
static int64_t first_queued(const char *method, int64_t from)
{
    return db_number(
        DB_QUERY("SELECT min(seq) FROM jobs WHERE state = ? AND method = ? AND seq >= ?",
                 mw_int(ROW_QUEUED), mw_text(method), mw_int(from)),
        0);
}

/* A worker is reserved for a method, and goes to whichever of its jobs is oldest by then. */
static void on_reserved(struct reservation *reservation, bool is_granted)
{
    struct claim *claim = CONTAINER_OF(reservation, struct claim, attempt.reservation);

    if (is_granted) {
        STAILQ_INSERT_TAIL(&granted, claim, entry);
    } else {
        scheduler_note_queued(claim->row.job.method, claim->row.seq);
        destroy(claim);
    }
    if (!batch_is_failing())
        batch_soon();
}

static void reserve(const char *method, int64_t seq)
{
    struct claim *claim = xcalloc(1, sizeof(*claim));
    struct reservation *reservation = &claim->attempt.reservation;

    claim->row.seq = seq;
    text_copy(claim->row.job.method, sizeof(claim->row.job.method), span_of(method));
    reservation->slot = scheduler_take(method, NULL);
    if (scheduler_sends_ahead(reservation->slot))
        STAILQ_INSERT_TAIL(&granted, claim, entry);
    else
        reservation_ask(reservation, on_reserved);
}

/* False if there are more. */
static bool reserve_some(int most)
{
    const int64_t now_ns = clock_now_ns();
    const char *method;
    int64_t seq;

    for (int count = 0; (method = scheduler_next(now_ns, &seq)) != NULL; count++) {
        if (count == most)
            return false;

        const int64_t first = first_queued(method, seq);
        scheduler_set_oldest(method, first == seq ? first_queued(method, seq + 1) : first);
        if (first == seq)
            reserve(method, seq);
    }
    return true;
}

/* The next job asks for its worker now, so that one sync can serve both. */
void claims_end_attempt(struct attempt *attempt)
{
    STAILQ_INSERT_TAIL(&ended, CONTAINER_OF(attempt, struct claim, attempt), entry);
    if (attempt->answer != NULL && !attempt->was_sent_ahead && scheduler_has_queued() &&
        !engine_has_stopped() && !batch_is_failing()) {
        db_open();
        (void)reserve_some(1);
        if (!db_finish())
            scheduled_opening = 0;
    }
    batch_soon();
}

static size_t keep_inputs(struct claim *claim)
{
    struct job *job = &claim->row.job;

    (void)row_read_inputs(&claim->row);

    const size_t size = job->params.size + job->kwargs.size + job->meta.size;
    claim->inputs = xmalloc(size + 1);
    (void)move_span(move_span(move_span(claim->inputs, &job->params), &job->kwargs), &job->meta);
    return size;
}

/* Its job has ended unrun, and the announcement must not point into SQLite's memory. */
static void keep_for_announcing(struct claim *claim)
{
    struct job *job = &claim->row.job;

    claim->inputs = xmalloc(job->progress.size + job->error.size + 1);
    (void)move_span(move_span(claim->inputs, &job->progress), &job->error);
    claim->has_ended_job = true;
    reservation_release(&claim->attempt.reservation);
}

/* Gives the claim a job, or ends it. Returns the size of the job's inputs. */
static size_t fill(struct claim *claim)
{
    const char *method = scheduler_method(claim->attempt.reservation.slot);
    struct row *row = &claim->row;
    const int64_t seq = first_queued(method, 0);

    if (seq == 0 || !row_read_at(seq, row) || !attempt_start(&claim->attempt, &row->job)) {
        if (seq != 0)
            scheduler_note_queued(method, seq);
        destroy(claim);
        return 0;
    }
    if (job_has_ended(&row->job))
        keep_for_announcing(claim);
    row_update(row);
    if (row->job.state == JOB_QUEUED) {
        destroy(claim);
        return 0;
    }
    attempt_init(&claim->attempt, &row->job);
    STAILQ_INSERT_TAIL(&unsent, claim, entry);
    return claim->has_ended_job ? 0 : keep_inputs(claim);
}

/* False if there are more. */
static bool fill_some(size_t *bytes)
{
    struct claim *claim;

    while (*bytes <= BATCH_BYTES_MAX && (claim = STAILQ_FIRST(&granted)) != NULL) {
        STAILQ_REMOVE_HEAD(&granted, entry);
        *bytes += fill(claim) + BATCH_BYTES_MAX / BATCH_JOBS_MAX;
    }
    return STAILQ_EMPTY(&granted);
}

static void claim_all(void)
{
    size_t bytes = 0;

    if (!fill_some(&bytes) || !reserve_some(BATCH_JOBS_MAX) || !fill_some(&bytes))
        batch_again_in(0);
    else if (scheduler_resume_ns() != NEVER)
        batch_again_in((scheduler_resume_ns() - clock_now_ns()) / MILLISECOND + 1);
}

static void release_granted(void)
{
    struct claim *claim;

    while ((claim = STAILQ_FIRST(&granted)) != NULL) {
        STAILQ_REMOVE_HEAD(&granted, entry);
        destroy(claim);
    }
}

void claims_write_next(void)
{
    const bool has_recovered = recovered_opening == db_opening();

    if (engine_has_stopped()) {
        release_granted();
        return;
    }
    if (scheduled_opening != db_opening())
        schedule_whole_file();
    if ((scheduler_has_queued() || !STAILQ_EMPTY(&granted)) && has_recovered && !db_has_failed() &&
        driver_refresh_catalog(false))
        claim_all();
    if (scheduler_has_queued() || !STAILQ_EMPTY(&granted) || !has_recovered)
        batch_again_in(LOOK_AGAIN_MS);
}

static void send_claimed(struct claim *claim)
{
    if (claim->row.job.params.size > 0)
        attempt_send(&claim->attempt, &claim->row.job);
    else
        attempt_refuse(&claim->attempt, MW_UNAVAILABLE); /* its inputs could not be read */
}

static void settle_claimed(struct claim *claim, bool committed)
{
    if (claim->has_ended_job) {
        if (committed)
            waiters_announce_end(&claim->row.job);
        destroy(claim);
        return;
    }
    if (committed)
        send_claimed(claim);
    else
        STAILQ_INSERT_TAIL(&granted, claim, entry); /* to ask anew would fail again at once */
    free(claim->inputs);
    claim->inputs = NULL;
}

/* Workers first, so that they run while callers are answered. */
void claims_settle(bool committed)
{
    struct claim *claim;

    while ((claim = STAILQ_FIRST(&unsent)) != NULL) {
        STAILQ_REMOVE_HEAD(&unsent, entry);
        settle_claimed(claim, committed);
    }
    if (!committed) {
        STAILQ_CONCAT(&ended, &written);
        scheduled_opening = 0;
    }
    while ((claim = STAILQ_FIRST(&written)) != NULL) {
        STAILQ_REMOVE_HEAD(&written, entry);
        if (claim->has_ended_job)
            waiters_announce_end(&claim->row.job);
        destroy(claim);
    }
}
