/* protocol.h: the subjects and headers on which the bridge and its clients agree. */
#ifndef MW_SERVICES_NATS_PROTOCOL_H
#define MW_SERVICES_NATS_PROTOCOL_H

#include <nats/nats.h>

#include "base/buf.h"
#include "base/clock.h"

#define QUEUE_GROUP "mwpool"

/* Every server refuses this, however busy it is, which shows that one is there. */
#define PROBE_METHOD "pool.cancel"

/* Each follows the prefix. None starts with a dot, since all under "PREFIX." is a call. */
#define EVENTS_SUFFIX "-events"
#define JOBS_SUFFIX "-jobs"
#define INDEX_SUFFIX "-jobs-index"
#define NOTICES_SUFFIX "-notices"

#define HEADER_CONTENT_TYPE "Content-Type"
#define HEADER_TIMEOUT "X-Timeout-Ms"
#define HEADER_META "Mwpool-Meta"
#define HEADER_PULSE "Mwpool-Pulse"
#define HEADER_KWARGS "Mwpool-Kwargs"
#define HEADER_TYPED "Mwpool-Typed"

/* A caller that asks for pulses gets an empty message this often until its reply. */
#define PULSE_NS SECOND

enum {
    HEADER_ALLOWANCE = 128, /* what the bridge's own headers may take of the largest payload */
};

static inline struct span payload_of(const natsMsg *message)
{
    return (struct span){natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message)};
}

#endif
