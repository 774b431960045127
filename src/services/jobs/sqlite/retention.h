/* retention.h: keep the file bounded, by dropping the oldest of what has ended. */
#ifndef MW_SERVICES_JOBS_SQLITE_RETENTION_H
#define MW_SERVICES_JOBS_SQLITE_RETENTION_H

#include <mwpool/worker.h>

/* At the start of a batch: drops what is too old or too much. */
void retention_write(void);

/* Whether a value of so many bytes can be kept at all. Ask first, or all is dropped in vain. */
bool retention_could_fit(size_t bytes);

/* False if so many bytes more would pass max_size, with nothing left to drop. */
bool retention_make_room(size_t bytes);

/* At its end: asks for a batch when the next thing expires. */
void retention_plan(void);

#endif
