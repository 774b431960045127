/* waiters.h: job.wait, and the news that a job has ended. */
#ifndef MW_SERVICES_JOBS_WAITERS_H
#define MW_SERVICES_JOBS_WAITERS_H

#include <mwpool/worker.h>

void job_wait(struct mw_request *request);

/* Once it is on disk: fires the event, and answers all who wait. */
void waiters_announce_end(const char *id);

/* After a batch: in a file that has taken another's place, a job may be missing, or be over. */
void waiters_settle(bool committed);

/* During a stop: answers those whose job is not in flight, or they would hold it up. */
void waiters_dismiss_idle(void);

#endif
