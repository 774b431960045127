/* rows.c: read and write the rows of `jobs` and `inputs`. */
#include "services/jobs/sqlite/rows.h"

#include "base/text.h"
#include "services/jobs/engine/scheduler.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/delays.h"
#include "wire/read.h"

#define ALL_COLUMNS                                                                                \
    ROW_BRIEF_COLUMNS ", retries, backoff, failures, losses, lost_servers, progress, result, "     \
                      "error"

enum job_state row_job_state(int64_t row_state)
{
    if (row_state < ROW_QUEUED || row_state >= ROW_STATE_COUNT)
        return JOB_STATE_COUNT;
    return row_state == ROW_QUEUED ? JOB_QUEUED : (enum job_state)(row_state - 1);
}

static enum row_state state_of(const struct job *job)
{
    return job->state == JOB_QUEUED && job->due == 0 ? ROW_QUEUED
                                                     : (enum row_state)(job->state + 1);
}

bool row_next_brief(sqlite3_stmt *columns, struct row *row)
{
    if (!db_next(columns))
        return false;
    row->seq = sqlite3_column_int64(columns, 0);
    row->job = (struct job){
        .state = row_job_state(sqlite3_column_int64(columns, 3)),
        .attempts = sqlite3_column_int64(columns, 4),
        .submitted = sqlite3_column_int64(columns, 5),
        .due = sqlite3_column_int64(columns, 6),
        .started = sqlite3_column_int64(columns, 7),
        .ended = sqlite3_column_int64(columns, 8),
    };
    if (row->job.due != 0)
        row->job.due += delays_lag_ms();
    text_copy(row->job.id, sizeof(row->job.id), span_of(db_text(columns, 1)));
    text_copy(row->job.method, sizeof(row->job.method), span_of(db_text(columns, 2)));
    return true;
}

static bool take_all(sqlite3_stmt *columns, struct row *row)
{
    if (!row_next_brief(columns, row))
        return false;
    row->job.retries = sqlite3_column_int64(columns, 9);
    row->job.backoff_ms = sqlite3_column_int64(columns, 10);
    row->job.failures = sqlite3_column_int64(columns, 11);
    row->job.lost_workers = sqlite3_column_int64(columns, 12);
    row->job.lost_servers = sqlite3_column_int64(columns, 13);
    row->job.progress = db_bytes(columns, 14);
    row->job.result = db_bytes(columns, 15);
    row->job.error = db_bytes(columns, 16);
    return true;
}

bool row_read(const char *id, struct row *row)
{
    return take_all(DB_QUERY("SELECT " ALL_COLUMNS " FROM jobs WHERE id = ?", mw_text(id)), row);
}

bool row_read_at(int64_t seq, struct row *row)
{
    return take_all(DB_QUERY("SELECT " ALL_COLUMNS " FROM jobs WHERE seq = ?", mw_int(seq)), row);
}

bool row_read_inputs(struct row *row)
{
    sqlite3_stmt *inputs =
        DB_QUERY("SELECT meta, params FROM inputs WHERE seq = ?", mw_int(row->seq));

    if (!db_next(inputs))
        return false;
    row->job.meta = db_bytes(inputs, 0);
    row->job.kwargs = db_bytes(inputs, 1);
    return read_value(&row->job.kwargs, &row->job.params);
}

static msgpack_object time_or_null(int64_t time_ms)
{
    return time_ms != 0 ? mw_int(time_ms) : mw_nil();
}

static msgpack_object due_of(const struct job *job)
{
    return job->due != 0 ? mw_int(job->due - delays_lag_ms()) : mw_nil();
}

void row_insert(const struct job *job)
{
    DB_RUN("INSERT INTO jobs (id, method, state, submitted, due, retries, backoff)"
           " VALUES (?, ?, ?, ?, ?, ?, ?)",
           mw_text(job->id), mw_text(job->method), mw_int(state_of(job)), mw_int(job->submitted),
           due_of(job), mw_int(job->retries), mw_int(job->backoff_ms));

    const int64_t seq = db_last_row();
    DB_RUN("INSERT INTO inputs VALUES (?1, coalesce(?2, x'80'),"
           " coalesce(CAST(?3 || ?4 AS BLOB), ?3))",
           mw_int(seq), db_blob(job->meta), db_blob(job->params), db_blob(job->kwargs));
    if (seq != 0 && state_of(job) == ROW_QUEUED)
        scheduler_note_queued(job->method, seq);
}

void row_update(const struct row *row)
{
    const struct job *job = &row->job;

    DB_RUN("UPDATE jobs SET state = ?, attempts = ?, due = ?, started = ?, ended = ?, failures = ?,"
           " losses = ?, lost_servers = ?, progress = ?, result = ?, error = ? WHERE seq = ?",
           mw_int(state_of(job)), mw_int(job->attempts), due_of(job), time_or_null(job->started),
           time_or_null(job->ended), mw_int(job->failures), mw_int(job->lost_workers),
           mw_int(job->lost_servers), db_blob(job->progress), db_blob(job->result),
           db_blob(job->error), mw_int(row->seq));
    if (state_of(job) == ROW_QUEUED)
        scheduler_note_queued(job->method, row->seq);
}
