/* sweep.h: reaps children, and kills the processes that dead ones leave behind. */
#ifndef MW_SUPERVISOR_CHILDREN_SWEEP_H
#define MW_SUPERVISOR_CHILDREN_SWEEP_H

#include "supervisor/model.h"

void sweep_start(void);

/* Stops a child now, and kills it with its descendants before the loop next sleeps. Finding them
 * means reading all of /proc, so children that are killed together share one reading. */
void sweep_kill(pid_t pid);

/* On SIGCHLD. Reaps strangers too. */
void sweep_reap(void);

/* Soon, kills the orphans of a dead worker or template, and then removes its $TMPDIR. */
void sweep_after(struct child *dead);

/* At exit, outside the loop: kills and reaps all that is left, until the deadline at most. */
void sweep_finish(int64_t deadline_ns);

#endif
