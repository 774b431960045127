/* descendants.h: the processes that descend from the runner. It is a subreaper, so an orphan
 * stays one of them, and it signals no other process. */
#ifndef MW_STRESS_DESCENDANTS_H
#define MW_STRESS_DESCENDANTS_H

#include "base/proc.h"

/* Those that are alive. Release the table with proc_table_release. */
void descendants_read(struct proc_table *descendants);

/* The newest with that role in its title, or 0. */
pid_t descendants_find(const char *role);

/* A pidfd, if the process is alive and a descendant; otherwise -1. */
int descendants_open(pid_t pid);

bool descendants_signal(int pidfd, int signal_number);

void descendants_kill_all(void);

#endif
