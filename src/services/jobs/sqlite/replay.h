/* replay.h: event.history. */
#ifndef MW_SERVICES_JOBS_SQLITE_REPLAY_H
#define MW_SERVICES_JOBS_SQLITE_REPLAY_H

#include <mwpool/worker.h>

void event_history(struct mw_request *request);

#endif
