/* rescue.h: keep the jobs when a file is taken from under the store. SQLite would go on writing to
 * it, where the next store will not look. */
#ifndef MW_SERVICES_JOBS_SQLITE_RESCUE_H
#define MW_SERVICES_JOBS_SQLITE_RESCUE_H

/* Before each batch. */
void rescue_if_displaced(void);

/* Why a new job would not outlast this store, or NULL. Those that it has still run. */
const char *rescue_trouble(void);

/* After the last batch: tries once more, and logs what is lost. */
void rescue_close(void);

#endif
