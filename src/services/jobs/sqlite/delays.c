/* delays.c: queue delayed jobs as they fall due. When the date is set, each `due` moves with it, so
 * that it names the same moment, to this store and to the next. Runs in the store's worker. */
#include "services/jobs/sqlite/delays.h"

#include "services/jobs/engine/engine.h"
#include "services/jobs/engine/scheduler.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/rows.h"

enum {
    RELEASED_PER_BATCH = 1024
};

#define DUE_JOBS "FROM jobs WHERE due <= ? ORDER BY due, seq LIMIT ?"

/* The steps that the file has followed: in this batch, and as committed. */
static int64_t followed_ms, committed_ms;

void delays_open(void)
{
    (void)job_now_ms();
    followed_ms = committed_ms = job_steps_ms();
}

int64_t delays_lag_ms(void)
{
    return job_steps_ms() - followed_ms;
}

void delays_release(void)
{
    const msgpack_object now = mw_int(job_now_ms()), most = mw_int(RELEASED_PER_BATCH);
    bool found = false;

    if (delays_lag_ms() != 0)
        DB_RUN("UPDATE jobs SET due = due + ? WHERE due IS NOT NULL", mw_int(delays_lag_ms()));
    followed_ms = job_steps_ms();
    if (engine_has_stopped())
        return;
    for (sqlite3_stmt *due = DB_QUERY("SELECT method, seq " DUE_JOBS, now, most); db_next(due);
         found = true)
        scheduler_note_queued(db_text(due, 0), sqlite3_column_int64(due, 1));
    if (found)
        DB_RUN("UPDATE jobs SET state = ?, due = NULL WHERE seq IN (SELECT seq " DUE_JOBS ")",
               mw_int(ROW_QUEUED), now, most);
}

void delays_plan(void)
{
    const int64_t now_ms = job_now_ms();
    const int64_t due_ms =
        db_number(db_query("SELECT min(due) FROM jobs WHERE due IS NOT NULL", NULL, 0), NEVER);

    if (due_ms != NEVER && !engine_has_stopped())
        batch_again_in(due_ms + delays_lag_ms() - now_ms);
}

void delays_settle(bool committed)
{
    if (committed)
        committed_ms = followed_ms;
    followed_ms = committed_ms;
}
