/* delays.h: the jobs that wait for their `due`, after `delay_ms` or before a retry. */
#ifndef MW_SERVICES_JOBS_SQLITE_DELAYS_H
#define MW_SERVICES_JOBS_SQLITE_DELAYS_H

#include <stdbool.h>
#include <stdint.h>

void delays_open(void);

/* What to add to a `due` in the file: the steps of the date that it has yet to follow. */
int64_t delays_lag_ms(void);

/* In a batch, before jobs are claimed: queues those that are due. */
void delays_release(void);

/* At its end: asks for a batch when the next is due. */
void delays_plan(void);

void delays_settle(bool committed);

#endif
