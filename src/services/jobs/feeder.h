/* feeder.h: hand queued jobs to their pools, oldest first and no faster than there is room. */
#ifndef MW_SERVICES_JOBS_FEEDER_H
#define MW_SERVICES_JOBS_FEEDER_H

#include <mwpool/worker.h>

/* Marks jobs as running; they are sent only once that is on disk. */
void feeder_write(void);
void feeder_settle(bool committed);

/* No job is started from now on. */
void feeder_stop(void);
bool feeder_has_stopped(void);

#endif
