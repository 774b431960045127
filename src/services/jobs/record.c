/* record.c: read one job. Only what has been committed is shown, and a running job's progress. */
#include "record.h"

#include "attempts.h"
#include "clock.h"
#include "refusal.h"

static msgpack_object time_at(sqlite3_stmt *row, int column)
{
    return time_value(sqlite3_column_int64(row, column));
}

void record_from_row(sqlite3_stmt *row, struct record *record)
{
    const enum job_state state = (enum job_state)sqlite3_column_int(row, 2);
    const msgpack_object method = mw_text(db_text(row, 1));
    const msgpack_object attempts = mw_int(sqlite3_column_int64(row, 3));

    *record = (struct record){state,
                              method,
                              attempts,
                              {
                                  {mw_text("id"), mw_text(db_text(row, 0))},
                                  {mw_text("method"), method},
                                  {mw_text("state"), mw_text(job_state_name(state))},
                                  {mw_text("attempts"), attempts},
                                  {mw_text("submitted"), time_at(row, 4)},
                                  {mw_text("due"), time_at(row, 5)},
                                  {mw_text("started"), time_at(row, 6)},
                                  {mw_text("ended"), time_at(row, 7)},
                              }};
}

bool record_read(const char *id, struct record *record)
{
    db_open();

    sqlite3_stmt *row =
        DB_QUERY("SELECT " RECORD_BRIEF_COLUMNS ", progress, result, error FROM jobs WHERE id = ?",
                 mw_text(id));
    if (!db_next(row))
        return false;
    record_from_row(row, record);

    const struct attempt *attempt = record->state == JOB_RUNNING ? attempt_find(id) : NULL;
    msgpack_object_kv *rest = record->members + RECORD_BRIEF_MEMBERS;
    rest[0] = (msgpack_object_kv){mw_text("progress"), db_encoded(row, RECORD_BRIEF_MEMBERS)};
    rest[1] = (msgpack_object_kv){mw_text("result"), db_encoded(row, RECORD_BRIEF_MEMBERS + 1)};
    rest[2] = (msgpack_object_kv){mw_text("error"), db_encoded(row, RECORD_BRIEF_MEMBERS + 2)};
    if (attempt != NULL && attempt->progress.size > 0)
        rest[0].val = mw_encoded(attempt->progress.data, attempt->progress.size);
    return true;
}

bool record_read_for(struct mw_request *request, const char *id, struct record *record)
{
    bool has_file = db_exists();

    if (has_file && record_read(id, record))
        return true;
    if (!has_file || db_finish_for(request))
        refuse(request, MW_NOT_FOUND, "there is no job \"%.255s\"", id);
    return false;
}

msgpack_object record_value(const struct record *record)
{
    return mw_map(record->members, RECORD_MEMBERS);
}

void record_answer(struct mw_request *request, const char *id)
{
    struct record record;

    if (record_read_for(request, id, &record)) {
        mw_return(request, record_value(&record));
        db_finish();
    }
}

void job_get(struct mw_request *request)
{
    const char *id = NULL;

    if (MW_ARGS(request, MW_ARG(id)))
        record_answer(request, id);
}
