/* jobs.h: the paths under /jobs, which are the job.* methods in HTTP's shape. */
#ifndef MW_SERVICES_GATEWAY_JOBS_H
#define MW_SERVICES_GATEWAY_JOBS_H

#include "services/gateway/exchange.h"

void jobs_serve_submit(struct exchange *exchange);
void jobs_serve_list(struct exchange *exchange);

/* Calls the route's method for the job in the path. */
void jobs_serve_one(struct exchange *exchange);

/* For /call/job.submit: false, and refused, unless the client may call the job's method. */
bool jobs_check_submission(struct exchange *exchange);

#endif
