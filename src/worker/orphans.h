/* orphans.h: reap the processes that a worker adopts as a subreaper. */
#ifndef MW_WORKER_ORPHANS_H
#define MW_WORKER_ORPHANS_H

#include <stdbool.h>

/* The children that exist now are the boot's, and no reason to replace the worker. */
void orphans_note_own_children(void);

/* Returns whether any children remain. One system call if there are no children at all. */
bool orphans_reap(void);

#endif
