/* service_reports.h: what a service tells the supervisor of itself. */
#ifndef MW_WORKER_SERVICE_REPORTS_H
#define MW_WORKER_SERVICE_REPORTS_H

/* For TO_SERVICE_COUNT_JOBS. */
void service_reports_answer_ask(void);

#endif
