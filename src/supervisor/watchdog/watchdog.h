/* watchdog.h: finds children that have passed a limit, and decides whether to abort them. */
#ifndef MW_SUPERVISOR_WATCHDOG_WATCHDOG_H
#define MW_SUPERVISOR_WATCHDOG_WATCHDOG_H

#include "supervisor/model.h"

/* Begins and ends the scans. */
void watchdog_start(void);
void watchdog_stop(void);

/* On SIGCONT: the supervisor was stopped, and so perhaps was the whole tree. */
void watchdog_continued(void);

/* Prepares a new child's suspicion. */
void watchdog_add(struct child *child);

/* Begins to look at the child, unless it is suspected already. */
void watchdog_suspect(struct child *child, enum violation violation, int64_t limit_ns);
void watchdog_clear(struct child *child);

/* The life cycle's DO_SUSPECT. */
void watchdog_deadline_passed(struct child *child);

/* The router's OVERDUE and CLEARED. */
void watchdog_overdue(struct child *worker, const struct overdue *overdue);
void watchdog_overdue_ended(struct child *worker);

#endif
