/* rows.h: a job as the tables hold it. All of these work within a session. */
#ifndef MW_SERVICES_JOBS_SQLITE_ROWS_H
#define MW_SERVICES_JOBS_SQLITE_ROWS_H

#include "services/jobs/engine/job.h"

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
bool row_read_brief_at(int64_t seq, struct row *row); /* what job.list shows */
bool row_read_inputs(struct row *row);                /* adds its params, kwargs and meta */

/* Each tells the scheduler of a job that may start. */
void row_insert(const struct job *job);
void row_update(const struct row *row);

#endif
