/* methods.h: the methods that the loaded code has declared. */
#ifndef MW_WORKER_METHODS_H
#define MW_WORKER_METHODS_H

#include <mwpool/worker.h>

#include "base/buf.h"

/* NULL if there is none. */
const struct mw_method *methods_find(struct span name);

/* Appends the METHODS of channel/child.h. */
void methods_pack(struct buf *out);

#endif
