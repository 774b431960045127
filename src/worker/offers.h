/* offers.h: take the router's offers and run their handlers. All under the lock. */
#ifndef MW_WORKER_OFFERS_H
#define MW_WORKER_OFFERS_H

#include <stdbool.h>

/* Whether this worker may start a request now. */
bool offers_are_welcome(void);

/* Whether an offer has been read from the ring and not yet decided. */
bool offers_have_one_in_hand(void);

/* Runs a bounded batch. False if it stopped at a blocking request that it may not run. */
bool offers_run(bool may_block);

#endif
