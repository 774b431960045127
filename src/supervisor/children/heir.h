/* heir.h: a small process that does nothing until the supervisor is killed outright. The kernel
 * then kills the supervisor's children, but not the programs that they started; the heir does. */
#ifndef MW_SUPERVISOR_CHILDREN_HEIR_H
#define MW_SUPERVISOR_CHILDREN_HEIR_H

#include <stdbool.h>
#include <sys/types.h>

/* A failure is logged and stops nothing. PID 1 needs no heir: its namespace ends with it. */
void heir_start(void);

/* In a child of the supervisor: a mark that its descendants bear even with a session and an
 * environment of their own. */
void heir_mark_self(void);

/* Names a child that leads a session, from when its pid is known until it is forgotten. */
void heir_add_session(pid_t leader);
void heir_remove_session(pid_t leader);

bool heir_is(pid_t pid);

/* Whether `pid` was the heir, which is then replaced. */
bool heir_reaped(pid_t pid);

void heir_finish(void);

#endif
