/* runs.h: the jobs whose tickets this server holds. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_RUNS_H
#define MW_SERVICES_JOBS_JETSTREAM_RUNS_H

#include <stdbool.h>

/* Before link_open. False after mw_boot_error. */
bool runs_open(void);

/* Some server has changed the job's record. */
void runs_notice(const char *id);

/* After a new connection, when our tickets may be overdue. */
void runs_renew(void);

bool runs_are_pending(void);

#endif
