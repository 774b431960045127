/* claims.h: the jobs whose queue entries this server holds. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_CLAIMS_H
#define MW_SERVICES_JOBS_JETSTREAM_CLAIMS_H

#include "services/jobs/engine/attempts.h"
#include "services/jobs/jetstream/queue.h"

/* Takes over an entry that has been delivered. */
void claims_take(struct queue_entry *entry);
void claims_end_attempt(struct attempt *attempt);

/* Some server has changed the job's record. */
void claims_notice(const char *id);

/* After a new connection, when our leases may be overdue. */
void claims_renew(void);

bool claims_are_pending(void);

#endif
