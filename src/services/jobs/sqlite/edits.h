/* edits.h: the driver's `add` and `edit`. Each is made in the next batch, and is done once that is
 * on disk. */
#ifndef MW_SERVICES_JOBS_SQLITE_EDITS_H
#define MW_SERVICES_JOBS_SQLITE_EDITS_H

#include "services/jobs/engine/driver.h"

void edits_add_job(const struct job *job, job_change *found, job_callback *done, void *context);
void edits_change_job(const char *id, job_change *change, job_callback *done, void *context);

void edits_write(void);
void edits_settle(bool committed);

#endif
