/* delays.h: the jobs that wait for their `due`, after `delay_ms` or before a retry. */
#ifndef MW_SERVICES_JOBS_SQLITE_DELAYS_H
#define MW_SERVICES_JOBS_SQLITE_DELAYS_H

/* In a batch, before jobs are claimed: queues those that are due. */
void delays_release(void);

/* At its end: asks for a batch when the next is due. */
void delays_plan(void);

#endif
