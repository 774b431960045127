/* status.h: the page that `mwpool status` prints once and `mwpool top` keeps up to date. */
#ifndef MW_CLI_STATUS_H
#define MW_CLI_STATUS_H

#include "base/buf.h"

/* `status` is the encoded result of pool.status. */
void status_view(struct buf *out, struct span status);

#endif
