/* modules.h: load the pool's code, and call its hooks. */
#ifndef MW_WORKER_MODULES_H
#define MW_WORKER_MODULES_H

#include <stdbool.h>

/* The C modules, then the host's code, which is told `may_fork`. False after mw_boot_error. */
bool modules_load(bool may_fork);

/* Whether the public `function`, which declares something, may be used now. */
bool modules_admit(const char *function);

/* Calls the `draining` hooks, the first time only. */
void modules_tell_draining(void);
bool modules_are_drained(void);

#endif
