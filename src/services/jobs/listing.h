/* listing.h: job.list and job.counts. */
#ifndef MW_SERVICES_JOBS_LISTING_H
#define MW_SERVICES_JOBS_LISTING_H

#include <mwpool/worker.h>

void job_list(struct mw_request *request);
void job_counts(struct mw_request *request);

#endif
