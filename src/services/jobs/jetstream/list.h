/* list.h: the driver's `list`. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_LIST_H
#define MW_SERVICES_JOBS_JETSTREAM_LIST_H

#include "services/jobs/engine/listing.h"

void list_jobs(struct listing *listing);

#endif
