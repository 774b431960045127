/* unserved.h: the methods for which jobs wait, and that no pool serves. */
#ifndef MW_SUPERVISOR_RELOAD_UNSERVED_H
#define MW_SUPERVISOR_RELOAD_UNSERVED_H

#include "supervisor/model.h"

/* The body of FROM_SERVICE_JOBS. */
void unserved_take_report(struct pool *service, struct span waiting);

/* After a change of routes, or of router: logs what is new, and tells the router. */
void unserved_review(void);

/* Asks the services to count afresh. One that is slow is not waited for long: its last report
 * stands. */
void unserved_ask(void);
bool unserved_is_awaited(void);

/* An array of {method, jobs, service}. */
void unserved_pack(struct buf *out);

void unserved_release(void);

#endif
