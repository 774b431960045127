/* submit.h: job.submit. */
#ifndef MW_SERVICES_JOBS_ENGINE_SUBMIT_H
#define MW_SERVICES_JOBS_ENGINE_SUBMIT_H

#include <mwpool/worker.h>

void job_submit(struct mw_request *request);

#endif
