/* job_list.h: job.list, which takes over its call. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_JOB_LIST_H
#define MW_SERVICES_JOBS_JETSTREAM_JOB_LIST_H

#include "services/nats/calls.h"

void job_list(struct call *call, struct body params, msgpack_object meta);

#endif
