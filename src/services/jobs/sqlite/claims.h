/* claims.h: the jobs that are running. A batch stores the outcomes of those that have ended, and
 * claims the next; they are sent only once that is on disk. */
#ifndef MW_SERVICES_JOBS_SQLITE_CLAIMS_H
#define MW_SERVICES_JOBS_SQLITE_CLAIMS_H

#include "services/jobs/engine/attempts.h"

/* Keeps it until its outcome is on disk, however long the disk is full. */
void claims_end_attempt(struct attempt *attempt);

void claims_write_outcomes(void);
void claims_write_next(void);
void claims_settle(bool committed);

#endif
