/* job_list.h: job.list, which takes over its call. */
#ifndef MW_NATS_JOB_LIST_H
#define MW_NATS_JOB_LIST_H

#include "nats/calls.h"

void job_list(struct call *call, struct body params, msgpack_object meta);

#endif
