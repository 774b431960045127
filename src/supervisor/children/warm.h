/* warm.h: the program that a worker keeps warm for `stdio`, as the supervisor sees it. Each
 * function takes any child, and one without such a program has nothing to add. */
#ifndef MW_SUPERVISOR_CHILDREN_WARM_H
#define MW_SUPERVISOR_CHILDREN_WARM_H

#include "supervisor/model.h"

/* The memory of the program and all that it has started; and that with the child's own. */
int64_t warm_bytes(const struct child *child, proc_measure *measure);
int64_t warm_total_bytes(const struct child *child, proc_measure *measure);

/* The process to diagnose: the child, unless that only waits for one that runs or is stopped. */
pid_t warm_suspect(const struct child *child);

/* If the program has ended, appends an account of that which follows "worker 123 ". */
bool warm_describe_end(struct buf *account, const struct child *child);

/* Appends to the account of a hang what the worker knows of its cause. */
void warm_describe_hang(struct buf *account, const struct child *child);

/* Appends the end of the program's standard error, from a new line. */
void warm_add_errors(struct buf *text, const struct child *child);

#endif
