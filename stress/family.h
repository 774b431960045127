/* family.h: the processes that descend from the runner. It is a subreaper, so none can leave the
 * family, and it signals no process outside it. */
#ifndef MW_STRESS_FAMILY_H
#define MW_STRESS_FAMILY_H

#include "base/proc.h"

/* Those that are alive. Release the table with proc_table_release. */
void family_read(struct proc_table *family);

/* Whether the process shows "mwpool: ROLE" as its title. */
bool family_has_role(pid_t pid, const char *role);

/* The newest with that role, or 0. */
pid_t family_find(const char *role);

/* A pidfd, if the process is alive and of the family; otherwise -1. */
int family_open(pid_t pid);

bool family_signal(int pidfd, int signal_number);

void family_kill_all(void);

#endif
