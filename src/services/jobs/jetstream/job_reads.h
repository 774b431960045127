/* job_reads.h: the methods that look at one job. Each takes over its call. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_JOB_READS_H
#define MW_SERVICES_JOBS_JETSTREAM_JOB_READS_H

#include "services/nats/calls.h"

void job_get(struct call *call, struct body params, msgpack_object meta);
void job_wait(struct call *call, struct body params, msgpack_object meta);

/* Some server has changed the job's record. */
void job_reads_notice(const char *id);

#endif
