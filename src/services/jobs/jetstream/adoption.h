/* adoption.h: take up the jobs that were queued for a pool which this server does not have, such as
 * one that has been renamed, if it has their method in another. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_ADOPTION_H
#define MW_SERVICES_JOBS_JETSTREAM_ADOPTION_H

#include "services/jobs/jetstream/queue.h"

/* Begins a survey, if it is time to. */
void adoption_tend(void);

/* This entry has been delivered, and its job is not one that this server can run. Returns
 * how many milliseconds it should stay away. */
int64_t adoption_pass(const struct queue_entry *entry, const struct record *record);

#endif
