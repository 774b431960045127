/* deadlines.h: the dates in a record that stand for a span of time: when the job is due, and since
 * when its owner is doubted. Only the server that wrote one can tell that its own date has been set
 * since. Every other takes it as it is. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_DEADLINES_H
#define MW_SERVICES_JOBS_JETSTREAM_DEADLINES_H

#include "services/jobs/jetstream/record.h"

/* Of a record that is about to be written. */
void deadlines_note(const struct record *record);

/* In a record that has been read, moves those that this server wrote by the steps since. */
void deadlines_follow_steps(struct record *record);

#endif
