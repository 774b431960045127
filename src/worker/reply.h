/* reply.h: send an attempt's items, and end it with an error. All under the lock. */
#ifndef MW_WORKER_REPLY_H
#define MW_WORKER_REPLY_H

#include "worker/request.h"

/* Not MW_OK if the failure's data had to be left out. */
enum mw_code reply_failure(struct request *request, const struct mw_failure *failure);

/* Sends an item, or adds it to the list. If it cannot be, that has ended the attempt. */
enum mw_code reply_item(struct request *request, const msgpack_object *item);

/* After a handler or its callback has returned: ends a blocking attempt that nothing else will. */
void reply_if_silent(struct request *request);

#endif
