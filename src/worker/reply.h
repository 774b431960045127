/* reply.h: end an attempt with an error. */
#ifndef MW_WORKER_REPLY_H
#define MW_WORKER_REPLY_H

#include "worker/request.h"

/* Under the lock. Not MW_OK if the failure's data had to be left out. */
enum mw_code reply_failure(struct request *request, const struct mw_failure *failure);

#endif
