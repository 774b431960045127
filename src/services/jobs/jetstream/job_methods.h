/* job_methods.h: job.* as called over NATS, where they mean the jobs that all servers share. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_JOB_METHODS_H
#define MW_SERVICES_JOBS_JETSTREAM_JOB_METHODS_H

#include "services/nats/calls.h"

/* Ends the call, now or later. It is only lent the rest. */
void job_methods_serve(struct call *call, const char *name, struct body params,
                       msgpack_object meta);

#endif
