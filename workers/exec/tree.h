/* tree.h: end every process that a command started. */
#ifndef MW_EXEC_TREE_H
#define MW_EXEC_TREE_H

#include "base/proc.h"

/* Kills and reaps, within a bounded time, all but the worker's children from `before` the command.
 * `leader` is the command, which leads a process group and has not been reaped. */
void tree_end(const struct proc_table *before, pid_t leader);

#endif
