/* replay.h: event.history. */
#ifndef MW_STORE_REPLAY_H
#define MW_STORE_REPLAY_H

#include <mwpool/worker.h>

void event_history(struct mw_request *request);

#endif
