/* tree.h: end every process that a command started. */
#ifndef MW_EXEC_TREE_H
#define MW_EXEC_TREE_H

#include <stddef.h>
#include <sys/types.h>

/* The worker's children from before the command, which are not the command's. */
struct tree {
    pid_t *others;
    size_t other_count;
};

/* Just before the command starts. */
void tree_begin(struct tree *tree);

/* Kills and reaps the rest, within a bounded time. `leader` is the command, which leads a process
 * group and has not been reaped; or 0 if it never started. */
void tree_end(struct tree *tree, pid_t leader);

#endif
