/* delays.c: queue delayed jobs as they fall due. Runs in the store's worker. */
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

void delays_release(void)
{
    const msgpack_object now = mw_int(job_now_ms()), most = mw_int(RELEASED_PER_BATCH);
    bool found = false;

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
    const int64_t due_ms =
        db_number(db_query("SELECT min(due) FROM jobs WHERE due IS NOT NULL", NULL, 0), NEVER);

    if (due_ms != NEVER && !engine_has_stopped())
        batch_again_in(due_ms - job_now_ms());
}
