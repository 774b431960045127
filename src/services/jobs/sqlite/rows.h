/* rows.h: a job as the tables hold it. All of these work within a session. */
#ifndef MW_SERVICES_JOBS_SQLITE_ROWS_H
#define MW_SERVICES_JOBS_SQLITE_ROWS_H

#include <sqlite3.h>

#include "services/jobs/engine/job.h"

/* What job.list shows. */
#define ROW_BRIEF_COLUMNS "seq, id, method, state, attempts, submitted, due, started, ended"

/* These numbers are stored. A queued job that has a `due` is delayed. */
enum row_state {
    ROW_QUEUED,
    ROW_DELAYED,
    ROW_RUNNING,
    ROW_DONE,
    ROW_FAILED,
    ROW_CANCELLED,
    ROW_STATE_COUNT,
};

struct row {
    int64_t seq; /* its position */
    struct job job;
};

enum job_state row_job_state(int64_t row_state);

/* False if there is none such, or the session has failed. What the job points to lasts until the
 * next read of the same kind, or the end of the session. */
bool row_read(const char *id, struct row *row);
bool row_read_at(int64_t seq, struct row *row);
bool row_read_inputs(struct row *row); /* adds its params, kwargs and meta */

/* The next row of a query for ROW_BRIEF_COLUMNS, if there is one. */
bool row_next_brief(sqlite3_stmt *columns, struct row *row);

/* Each tells the scheduler of a job that may start. */
void row_insert(const struct job *job);
void row_update(const struct row *row);

#endif
