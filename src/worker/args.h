/* args.h: what is done to a request's arguments before its handler sees them. */
#ifndef MW_WORKER_ARGS_H
#define MW_WORKER_ARGS_H

#include "worker/request.h"

/* Under the lock. Leaves the arguments as worker.h promises them: one array or map, with no typed
 * value in it. If that cannot be, it refuses the request and returns false. */
bool args_make_plain(struct request *request);

#endif
