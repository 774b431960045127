/* protocol.h: the subjects and headers on which the bridge and its clients agree. */
#ifndef MW_SERVICES_NATS_PROTOCOL_H
#define MW_SERVICES_NATS_PROTOCOL_H

#include <nats/nats.h>

#include "base/buf.h"
#include "base/clock.h"

#define QUEUE_GROUP "mwpool"

/* Every server refuses this, however busy it is, which shows that one is there. */
#define PROBE_METHOD "pool.cancel"

/* A request of this Content-Type never runs, and its answer shows that a server is there. */
#define PROBE_TYPE "mwpool/probe"
#define PROBE_LOAD_TYPE PROBE_TYPE "; load=" /* and a digit: a server's, as group.c explains */

/* The reply subjects of pulses and items start so. Any message to a pulse's cancels the call. One
 * to an item's acks it, unless it is STREAM_CANCEL. */
#define CANCEL_INBOX "_INBOX.mwpool-cancel."
#define STREAM_CANCEL "cancel"

/* Each follows the prefix. None starts with a dot, since all under "PREFIX." is a call. */
#define EVENTS_SUFFIX "-events"
#define JOBS_SUFFIX "-jobs"
#define INDEX_SUFFIX "-jobs-index"
#define NOTICES_SUFFIX "-notices"

#define HEADER_CONTENT_TYPE "Content-Type"
#define HEADER_TIMEOUT "X-Timeout-Ms"
#define HEADER_META "Mwpool-Meta"
#define HEADER_PULSE "Mwpool-Pulse"
#define HEADER_CANCEL "Mwpool-Cancel"
#define HEADER_RESEND "Mwpool-Resend"
#define HEADER_KWARGS "Mwpool-Kwargs"
#define HEADER_TYPED "Mwpool-Typed"
#define HEADER_STREAM "Mwpool-Stream"
#define HEADER_ITEM "Mwpool-Item" /* its number, from 1 */
#define HEADER_END "Mwpool-End"   /* on a stream's answer: how many items came before */

/* A caller that asks for pulses gets an empty message this often until its reply. */
#define PULSE_NS SECOND

/* For a cluster to learn of a new connection's subscriptions, before the old one gives up its own.
 */
#define MOVE_OVERLAP_NS (500 * MILLISECOND)
#define REDIAL_NS (500 * MILLISECOND)

enum {
    ROUND_TRIP_MS = 1000,   /* the patience for one */
    HEADER_ALLOWANCE = 128, /* what the bridge's own headers may take of the largest payload */
};

static inline struct span payload_of(const natsMsg *message)
{
    return (struct span){natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message)};
}

#endif
