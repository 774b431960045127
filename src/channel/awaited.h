/* awaited.h: what a stop waits for, in the words of the log, of systemd and of the commands. */
#ifndef MW_CHANNEL_AWAITED_H
#define MW_CHANNEL_AWAITED_H

#include "channel/router_link.h"

/* Appends one line, with no end: "waiting for 2 calls and 1 job, for at most 9.5m (app.report)" */
void awaited_describe(struct buf *out, const struct awaited *awaited, int64_t now_ns);

#endif
