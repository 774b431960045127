/* job_calls.h: the methods that name one job, and do not wait for it. */
#ifndef MW_SERVICES_JOBS_ENGINE_JOB_CALLS_H
#define MW_SERVICES_JOBS_ENGINE_JOB_CALLS_H

#include <mwpool/worker.h>

void job_get(struct mw_request *request);
void job_cancel(struct mw_request *request);
void job_retry(struct mw_request *request);

#endif
