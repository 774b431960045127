/* status.h: the page that `mwpool status` prints once and `mwpool top` keeps up to date. */
#ifndef MW_CLI_STATUS_H
#define MW_CLI_STATUS_H

#include "channel/awaited.h"

/* `status` is the encoded result of pool.status. */
void status_view(struct buf *out, struct span status);

/* What a stop waits for, with `due_ns` counted from now. False if there is nothing. */
bool status_awaited(struct span status, struct awaited *awaited);

/* The `unserved_jobs` of a status or of a reload's result, a line for each method. */
void status_view_unserved(struct buf *out, struct span result);

#endif
