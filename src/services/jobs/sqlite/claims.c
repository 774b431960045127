/* claims.c: mark jobs as running, and write down how each attempt has ended. The first batch in a
 * file also judges the attempts that an earlier store left running there. */
#include "services/jobs/sqlite/claims.h"

#include <sys/queue.h>

#include "base/alloc.h"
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

void claims_end_attempt(struct attempt *attempt)
{
    STAILQ_INSERT_TAIL(&ended, CONTAINER_OF(attempt, struct claim, attempt), entry);
    batch_soon();
}

static void write_outcome(struct claim *claim)
{
    struct row *row = &claim->row;

    claim->has_ended_job = false;
    /* The file may no longer be the one that the attempt came from. */
    if (!row_read_at(row->seq, row) || strcmp(row->job.id, claim->attempt.id) != 0)
        return;
    /* A running job has neither. So one that ends points only into the attempt, which lasts. */
    row->job.progress = row->job.result = (struct span){0};
    if (attempt_judge(&claim->attempt, &row->job)) {
        row_update(row);
        claim->has_ended_job = job_has_ended(&row->job);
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

/* Returns the size of its inputs. */
static size_t claim_at(const char *method, int64_t seq)
{
    struct row row;

    if (!row_read_at(seq, &row) || strcmp(row.job.method, method) != 0 || !attempt_start(&row.job))
        return 0;
    row_update(&row);
    if (row.job.state != JOB_RUNNING)
        return 0;
    (void)row_read_inputs(&row);

    struct claim *claim = create(&row);
    struct job *job = &claim->row.job;
    const size_t size = job->params.size + job->kwargs.size + job->meta.size;
    claim->inputs = xmalloc(size + 1);
    (void)move_span(move_span(move_span(claim->inputs, &job->params), &job->kwargs), &job->meta);
    claim->attempt.slot = scheduler_take(method, NULL);
    STAILQ_INSERT_TAIL(&unsent, claim, entry);
    return size;
}

static void claim_all(void)
{
    const int64_t now_ns = clock_now_ns();
    const char *method;
    int64_t seq;
    size_t bytes = 0;

    for (int count = 0; (method = scheduler_next(now_ns, &seq)) != NULL; count++) {
        if (count == BATCH_JOBS_MAX || bytes > BATCH_BYTES_MAX) {
            batch_again_in(0);
            return;
        }
        bytes += claim_at(method, seq);
        scheduler_set_oldest(
            method, db_number(DB_QUERY("SELECT min(seq) FROM jobs WHERE state = ? AND method = ?",
                                       mw_int(ROW_QUEUED), mw_text(method)),
                              0));
    }
    if (scheduler_resume_ns() != NEVER)
        batch_again_in((scheduler_resume_ns() - now_ns) / MILLISECOND + 1);
}

void claims_write_next(void)
{
    const bool has_recovered = recovered_opening == db_opening();

    if (engine_has_stopped())
        return;
    if (scheduled_opening != db_opening())
        schedule_whole_file();
    if (scheduler_has_queued() && has_recovered && driver_refresh_catalog(false))
        claim_all();
    if (scheduler_has_queued() || !has_recovered)
        batch_again_in(LOOK_AGAIN_MS);
}

static void send_claimed(struct claim *claim)
{
    if (claim->row.job.params.size > 0)
        attempt_send(&claim->attempt, &claim->row.job);
    else
        attempt_refuse(&claim->attempt, MW_UNAVAILABLE); /* its inputs could not be read */
    free(claim->inputs);
    claim->inputs = NULL;
}

/* Workers first, so that they run while callers are answered. */
void claims_settle(bool committed)
{
    struct claim *claim;

    while ((claim = STAILQ_FIRST(&unsent)) != NULL) {
        STAILQ_REMOVE_HEAD(&unsent, entry);
        if (committed)
            send_claimed(claim);
        else
            destroy(claim);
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
