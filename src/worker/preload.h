/* preload.h: make loaded code fit to be forked. Each function is false after mw_boot_error. */
#ifndef MW_WORKER_PRELOAD_H
#define MW_WORKER_PRELOAD_H

#include <stdbool.h>

/* Before any code that may be forked has loaded. */
bool preload_begin(void);

/* In the template, after it has: opens the shared resources, and refuses what must not cross. */
bool preload_finish(void);

/* In a new worker: gives it its own offset in each file that it has inherited, and its own locks.
 */
bool preload_separate_files(void);

#endif
