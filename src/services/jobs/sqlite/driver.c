/* driver.c: give the engine the jobs in the file. Reads show only what has been committed, and each
 * is a walk along indexes that ends with its page, so its cost does not grow with the file. */
#include "services/jobs/sqlite/driver.h"

#include "services/jobs/engine/listing.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/claims.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/edits.h"
#include "services/jobs/sqlite/retention.h"
#include "services/jobs/sqlite/rows.h"
#include "wire/pack.h"

#define CATALOG_LIFE_NS SECOND /* a reload is announced; a change of scale is not */
#define ASK_TIMEOUT_MS 5000

static int64_t catalog_expires_ns;

bool driver_refresh_catalog(bool afresh)
{
    const struct mw_call_options options = {.size = sizeof(options), .timeout_ms = ASK_TIMEOUT_MS};
    struct span result;

    if (!afresh && clock_now_ns() < catalog_expires_ns)
        return true;
    catalog_expires_ns = 0;

    struct mw_answer *answer = mw_call(NULL, "pool.methods", mw_nil(), &options);
    result.data = mw_answer_result_bytes(answer, &result.size);
    if (result.size > 0) {
        catalog_update(result);
        catalog_expires_ns = clock_now_ns() + CATALOG_LIFE_NS;
    }
    mw_answer_free(answer);
    return result.size > 0;
}

static void learn_methods(void (*done)(void *context, bool learned), void *context)
{
    done(context, driver_refresh_catalog(true));
}

static bool fits(const struct job *job)
{
    return retention_could_fit(job->progress.size + job->result.size + job->error.size);
}

/* Begins a session, unless there is no file: to read must not make one. */
static bool open_if_there(void)
{
    const uint64_t opening = db_opening();

    if (!db_exists())
        return false;
    (void)job_now_ms(); /* so that a `due` is shown by the date as it now is */
    db_open();
    if (db_opening() != opening && !db_has_failed())
        batch_soon(); /* it may have been put there just now, with jobs to run */
    return true;
}

static const struct job_fault *finish(void)
{
    static struct job_fault fault = {MW_UNAVAILABLE};

    fault.message = db_trouble();
    return batch_finish_read() ? NULL : &fault;
}

static void read_job(const char *id, job_callback *done, void *context)
{
    struct row row;

    if (!open_if_there()) {
        done(context, NULL, NULL);
    } else if (row_read(id, &row)) {
        done(context, &row.job, NULL);
        db_finish();
    } else {
        done(context, NULL, finish());
    }
}

/* One walk for each state, which SQLite merges as it goes. ?1 has a bit for each state wanted. */
/* clang-format off */
#define WALK(state, also) \
    "SELECT " ROW_BRIEF_COLUMNS " FROM jobs WHERE ?1 >> " #state " & 1 AND state = " #state \
    " AND seq >= ?2 AND seq < ?3" also
#define WALKS(also) \
    WALK(0, also) " UNION ALL " WALK(1, also) " UNION ALL " WALK(2, also) " UNION ALL " \
    WALK(3, also) " UNION ALL " WALK(4, also) " UNION ALL " WALK(5, also) " ORDER BY 1 DESC"
/* clang-format on */

static int64_t first_submitted_at(int64_t time_ms)
{
    if (time_ms == 0 || time_ms == NEVER)
        return time_ms;
    return db_number(
        DB_QUERY("SELECT seq FROM jobs WHERE submitted >= ? ORDER BY submitted, seq LIMIT 1",
                 mw_int(time_ms)),
        NEVER);
}

static sqlite3_stmt *walk(const struct job_filter *filter)
{
    const int64_t until = first_submitted_at(filter->until);
    int64_t states = 0;

    for (int state = 0; state < ROW_STATE_COUNT; state++)
        if (filter->state == JOB_STATE_COUNT || filter->state == row_job_state(state))
            states |= 1 << state;

    const msgpack_object values[] = {mw_int(states), mw_int(first_submitted_at(filter->since)),
                                     mw_int(MIN(filter->before, until)), mw_text(filter->method)};
    return filter->method[0] != '\0' ? db_query(WALKS(" AND method = ?4"), values, 4)
                                     : db_query(WALKS(""), values, 3);
}

static void list(struct listing *listing)
{
    struct row row;

    if (!open_if_there()) {
        listing_finish(listing, NULL);
        return;
    }

    sqlite3_stmt *rows = walk(listing_filter(listing));
    while (row_next_brief(rows, &row) && listing_offer(listing, row.seq, &row.job))
        continue;
    listing_finish(listing, finish());
}

static void count(struct listing *listing)
{
    if (!open_if_there()) {
        listing_finish(listing, NULL);
        return;
    }
    for (sqlite3_stmt *rows = db_query("SELECT * FROM counts WHERE jobs > 0", NULL, 0);
         db_next(rows);)
        listing_count(listing, db_text(rows, 0), row_job_state(sqlite3_column_int64(rows, 1)),
                      sqlite3_column_int64(rows, 2));
    listing_finish(listing, finish());
}

bool driver_count_waiting(struct buf *out)
{
    if (!open_if_there())
        return true;

    sqlite3_stmt *rows = DB_QUERY("SELECT method, sum(jobs) FROM counts"
                                  " WHERE state IN (?, ?) AND jobs > 0 GROUP BY method",
                                  mw_int(ROW_QUEUED), mw_int(ROW_DELAYED));
    while (db_next(rows))
        pack_key_uint(out, db_text(rows, 0), (uint64_t)sqlite3_column_int64(rows, 1));
    return finish() == NULL;
}

const struct job_driver job_driver = {
    .options = (const char *const[]){"id", "kwargs", "delay_ms", "retries", "backoff_ms", NULL},
    .size_limit = "jobs.max_size",
    .learn_methods = learn_methods,
    .fits = fits,
    .add = edits_add_job,
    .read = read_job,
    .edit = edits_change_job,
    .list = list,
    .count = count,
    .end_attempt = claims_end_attempt,
};
