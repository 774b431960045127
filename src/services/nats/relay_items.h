/* relay_items.h: put a stream's messages in order, and answer them for its reader. Runs in
 * mwpool-nats, under its lock. */
#ifndef MW_SERVICES_NATS_RELAY_ITEMS_H
#define MW_SERVICES_NATS_RELAY_ITEMS_H

#include <nats/nats.h>

#include "base/buf.h"

/* A zeroed one is that of a new stream. */
struct relay_items {
    struct early *early; /* a table of those that wait for an earlier one */
    size_t early_bytes;
    int64_t gap_since_ns;
    uint64_t count;     /* of the items handed over */
    uint64_t forgotten; /* the first so many have no subject below */
    struct buf replies; /* the others' reply subjects, each with a NUL */
};

enum relay_items_outcome {
    ITEMS_GO_ON,
    ITEMS_ENDED,
    ITEMS_BROKEN,
};

/* Gets each message's payload in order, and says whether it could be read. */
typedef bool relay_items_receiver(void *context, struct span payload, bool is_last);

enum relay_items_outcome relay_items_take(struct relay_items *items, natsMsg *message,
                                          relay_items_receiver *receive, void *context);

/* Whether a message has been missing for too long. */
bool relay_items_have_gap(const struct relay_items *items, int64_t now_ns);

void relay_items_ack(struct relay_items *items, uint64_t taken);
void relay_items_cancel(const struct relay_items *items);
void relay_items_release(struct relay_items *items);

/* For a message that belongs to no call: cancels the stream, if it is the first item of one. */
void relay_items_refuse(natsMsg *message);

#endif
