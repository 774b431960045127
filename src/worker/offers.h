/* offers.h: take the router's offers and run their handlers. All under the lock. */
#ifndef MW_WORKER_OFFERS_H
#define MW_WORKER_OFFERS_H

#include <stdbool.h>

/* Whether this worker may start a request now. */
bool offers_are_welcome(void);

/* Runs a bounded batch. */
void offers_run(void);

#endif
