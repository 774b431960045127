/* waiters.h: job.wait, and the news that a job has ended. */
#ifndef MW_SERVICES_JOBS_ENGINE_WAITERS_H
#define MW_SERVICES_JOBS_ENGINE_WAITERS_H

#include <mwpool/worker.h>

#include "services/jobs/engine/job.h"

#define WAIT_TIMEOUT_MS YEAR_MS /* the method's */

void job_wait(struct mw_request *request);

/* Once that is stored: fires the event, and answers all who wait. */
void waiters_announce_end(const struct job *job);

/* The job, or any job, may have changed behind the engine's back, so its waiters read it again. */
void waiters_notice(const char *id);
void waiters_notice_all(void);

/* During a stop, those whose job is not in hand would hold it up. */
void waiters_dismiss(const char *id);
void waiters_dismiss_idle(void);

#endif
