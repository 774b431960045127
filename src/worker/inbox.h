/* inbox.h: what comes down the control ring. Reading it only notes what happened, so any thread
 * and any blocking wait may do so; the callbacks that fall due wait here for the loop. */
#ifndef MW_WORKER_INBOX_H
#define MW_WORKER_INBOX_H

#include <sys/queue.h>

#include "worker/runtime.h"

/* Embedded in whatever has a callback due. */
struct delivery {
    /* Called and returns under the lock, which it drops around users' code. */
    void (*deliver)(struct delivery *delivery);
    bool is_posted;
    TAILQ_ENTRY(delivery) in_inbox;
};

/* All under the lock. */
void inbox_post(struct delivery *delivery);
void inbox_withdraw(struct delivery *delivery); /* if it is posted */
bool inbox_is_empty(void);

/* Reads a bounded number of records. No system call if there are none. */
void inbox_collect(void);

/* Call when the bell is readable. */
void inbox_hear_bell(void);

/* On the main thread: runs the oldest callback. False if there is none. */
bool inbox_deliver_one(void);

#endif
