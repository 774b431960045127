/* shared_jobs.h: the bridge's part in the jobs that servers share through JetStream. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_SHARED_JOBS_H
#define MW_SERVICES_JOBS_JETSTREAM_SHARED_JOBS_H

#include <stdbool.h>

/* Before link_open. False after mw_boot_error. */
bool shared_jobs_open(void);

/* After each look at the pools. */
void shared_jobs_tend(void);

/* After a new connection, or new settings. */
void shared_jobs_reconnect(void);

#endif
