/* jobs.h: the paths under /jobs, which are the job.* methods in HTTP's shape. */
#ifndef MW_SERVICES_GATEWAY_JOBS_H
#define MW_SERVICES_GATEWAY_JOBS_H

#include "services/gateway/exchange.h"

void jobs_serve_submit(struct exchange *exchange);
void jobs_serve_list(struct exchange *exchange);
void jobs_serve_get(struct exchange *exchange);

/* For /jobs/ID/VERB, calls job.VERB. */
void jobs_serve_verb(struct exchange *exchange);

#endif
