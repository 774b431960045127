/* orders.h: the methods that change a job. Each is answered once its batch is on disk. */
#ifndef MW_SERVICES_JOBS_ORDERS_H
#define MW_SERVICES_JOBS_ORDERS_H

#include <mwpool/worker.h>

void job_submit(struct mw_request *request);
void job_cancel(struct mw_request *request);
void job_retry(struct mw_request *request);

void orders_write(void);

/* Tells the handlers of cancelled jobs to let go. It comes before new attempts are sent. */
void orders_stop_attempts(bool committed);
void orders_settle(bool committed);

#endif
