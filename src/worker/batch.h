/* batch.h: the members of a batch. */
#ifndef MW_WORKER_BATCH_H
#define MW_WORKER_BATCH_H

#include "worker/request.h"

/* Under the lock. Makes a request of each member in a batch's offer. A member whose argument its
 * handler cannot be given is refused, and left out. False if that has ended the batch. */
bool batch_unpack(struct request *batch);

#endif
