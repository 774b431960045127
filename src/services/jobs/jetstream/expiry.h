/* expiry.h: remove the jobs that ended more than job_keep ago. The streams have no max_age, which
 * would take jobs that are still waiting too. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_EXPIRY_H
#define MW_SERVICES_JOBS_JETSTREAM_EXPIRY_H

/* Begins a sweep, if it is time to. */
void expiry_tend(void);

#endif
