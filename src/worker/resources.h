/* resources.h: open what the code declared, in order, and close it in reverse. */
#ifndef MW_WORKER_RESOURCES_H
#define MW_WORKER_RESOURCES_H

#include <stdbool.h>

bool resources_are_shared(void); /* any of them */

/* Each is false after mw_boot_error; what had opened stays open for resources_close. */
bool resources_open_shared(void);
bool resources_open_per_worker(void);

/* Closes those that this very process opened, each once. */
void resources_close(void);

#endif
