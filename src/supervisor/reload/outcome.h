/* outcome.h: tells the log and subscribers how a boot or a reload came out. */
#ifndef MW_SUPERVISOR_RELOAD_OUTCOME_H
#define MW_SUPERVISOR_RELOAD_OUTCOME_H

#include "base/buf.h"

void outcome_ready(void);

/* Logs all the lines of `why`, such as a traceback, the first after the headline. */
void outcome_failure(const char *headline, const char *why);

/* After a reload has committed. Appends the encoded result of pool.reload. */
void outcome_reload(struct buf *result);
void outcome_rollback_event(const char *why);

#endif
