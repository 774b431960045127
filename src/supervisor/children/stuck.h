/* stuck.h: record a request that passes its limit, or loses its worker, without holding the loop.
 */
#ifndef MW_SUPERVISOR_CHILDREN_STUCK_H
#define MW_SUPERVISOR_CHILDREN_STUCK_H

#include "supervisor/model.h"

/* FROM_WORKER_STUCK. The worker carries on. */
void stuck_take_report(struct child *worker, const struct link_message *message);

/* A deferred request has not let go in time, and its worker has begun to drain; and has done so. */
void stuck_take_forgotten(struct child *worker, const struct retirement *retirement,
                          struct span meta);
void stuck_take_drained(struct child *worker);

#endif
