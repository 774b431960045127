/* yield.h: a handler's credit for items. */
#ifndef MW_WORKER_YIELD_H
#define MW_WORKER_YIELD_H

#include "worker/runtime.h"

/* Under the lock: takes a RECORD_CREDIT. */
void yield_note_credit(uint64_t attempt, struct span body);

#endif
