/* stuck.h: record a request that passes its limit, or loses its worker, without holding the loop.
 */
#ifndef MW_SUPERVISOR_CHILDREN_STUCK_H
#define MW_SUPERVISOR_CHILDREN_STUCK_H

#include "supervisor/model.h"

/* FROM_WORKER_STUCK. The worker carries on. */
void stuck_take_report(struct child *worker, const struct link_message *message);

/* A deferred request has not ended by close_timeout, and its worker has begun to drain. */
void stuck_take_forgotten(struct child *worker, const struct blame *culprit, struct span meta);

#endif
