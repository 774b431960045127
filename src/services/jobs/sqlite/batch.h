/* batch.h: every write goes into a batch, which is one transaction and one sync. Until it has been
 * committed, nothing that depends on it happens: no answer, no event, no call. */
#ifndef MW_SERVICES_JOBS_SQLITE_BATCH_H
#define MW_SERVICES_JOBS_SQLITE_BATCH_H

#include <mwpool/worker.h>

void batch_open(void);

/* There is something to write. */
void batch_soon(void);

/* While a batch is written: there will be, in this long. Each batch asks afresh. */
void batch_again_in(int64_t delay_ms);

/* As db_finish, for a session that reads. After a failure, batches find out when it has passed. */
bool batch_finish_read(void);

/* The last one could not be written, and will be tried again. */
bool batch_is_failing(void);

/* Writes what is left. */
void batch_close(void);

#endif
