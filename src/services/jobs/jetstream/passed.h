/* passed.h: the jobs that keep coming back to this server, which lacks their method. That no other
 * server takes them is all that it can know of the others. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_PASSED_H
#define MW_SERVICES_JOBS_JETSTREAM_PASSED_H

#include "services/jobs/engine/job.h"

void passed_open(void);

/* Counts the job as waiting, until it fails to come back after `delay_ms`. */
void passed_note(const struct job *job, int64_t delay_ms);

/* Now and then. */
void passed_tend(void);

#endif
