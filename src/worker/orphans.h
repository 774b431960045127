/* orphans.h: reap the processes that a worker adopts as a subreaper. */
#ifndef MW_WORKER_ORPHANS_H
#define MW_WORKER_ORPHANS_H

#include <stdbool.h>

/* The children that exist now belong to resources, and are never reaped here. */
void orphans_note_own_children(void);

/* Returns whether any children remain. One system call if there are no children at all. */
bool orphans_reap(void);

#endif
