/* wait.h: the one way in which a worker blocks. A wait reads only the control ring, runs no
 * callback, and has a deadline. */
#ifndef MW_WORKER_WAIT_H
#define MW_WORKER_WAIT_H

#include "worker/request.h"

/* How long past a deadline to wait for the router, whose job it is to answer by then. */
#define ROUTER_GRACE_NS (250 * MILLISECOND)

struct wait {
    bool (*is_over)(void *context); /* under the lock; may be NULL */
    void *context;
    int64_t deadline_ns;
    struct mw_request *request; /* if given, its cancellation ends the wait */
    struct pollfd *fds;         /* one of these being ready ends it too */
    size_t fd_count;
    bool is_deaf; /* it leaves the control ring unread, so no credit or cancel comes */
};

/* Under the lock, which it drops while it sleeps. Only the main thread may give descriptors. */
enum mw_code wait_for(const struct wait *wait);

/* Before an exit, outside the lock: waits for the outbox to empty, within the close_timeout. */
void wait_until_sent(void);

/* Under the lock: when a wait that begins now must end. That is after `timeout_ms`, if given, and
 * in time for `request` to be answered; with neither, in time not to be taken for a wedge. */
int64_t wait_deadline_ns(const struct request *request, int64_t timeout_ms);

#endif
