/* rollout.h: brings new generations into service: all pools at once for the first boot and for a
 * reload, and one pool when it has lost its template. */
#ifndef MW_SUPERVISOR_RELOAD_ROLLOUT_H
#define MW_SUPERVISOR_RELOAD_ROLLOUT_H

#include "supervisor/model.h"

void rollout_boot(void);

/* `ask` is 0 if nobody waits for the result. A reload that is under way may have read the old
 * code, so this one follows it. */
void rollout_reload(uint64_t ask);

/* Commits or rolls back what is ready for that, and starts what is due. */
void rollout_advance(void);

/* At stop: gives up every new generation, and answers those who wait. */
void rollout_cancel(void);

/* The router through which they asked has gone. */
void rollout_forget_asks(void);

#endif
