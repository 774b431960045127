/* resources.h: open what the code declared, in order, and close it in reverse. */
#ifndef MW_WORKER_RESOURCES_H
#define MW_WORKER_RESOURCES_H

#include <stdbool.h>

bool resources_are_shared(void); /* any of them */

/* The shared ones, or the others. False after mw_boot_error; what had opened stays open. */
bool resources_open(bool shared);

/* Closes those that this very process opened, each once. */
void resources_close(void);

#endif
