/* watchdog.h: finds children that have passed a limit, and judges them. */
#ifndef MW_SUPERVISOR_WATCHDOG_WATCHDOG_H
#define MW_SUPERVISOR_WATCHDOG_WATCHDOG_H

#include "supervisor/model.h"

/* Begins and ends the rounds. */
void watchdog_start(void);
void watchdog_stop(void);

/* On SIGCONT: the supervisor was stopped, and so perhaps was the whole tree. */
void watchdog_continued(void);

/* Prepares a new child's suspicion. */
void watchdog_enrol(struct child *child);

/* Opens an inquiry, unless there is one. */
void watchdog_suspect(struct child *child, enum charge charge, int64_t limit_ns);
void watchdog_acquit(struct child *child);

/* The life cycle's DO_SUSPECT. */
void watchdog_deadline_passed(struct child *child);

/* The router's OVERDUE and CLEARED. */
void watchdog_overdue(struct child *worker, const struct overdue *overdue);
void watchdog_cleared(struct child *worker);

#endif
