/* zeromq_meter.h: work out how much of a peer's input libzmq holds, from the bytes that have come
 * on its socket and the messages that have come out. It reads no clock and no socket.
 *
 * Once the router has caught up, `unread` is never too high: a peer is not blamed for its
 * handshake, its heartbeats or its framing. It can be far under the cost, since libzmq spends 64
 * bytes or more on a frame of two. That shows only as growth of the router, which is laid to those
 * whose unread input grew at the time. */
#ifndef MW_ROUTER_DOORS_ZEROMQ_METER_H
#define MW_ROUTER_DOORS_ZEROMQ_METER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed one is empty. */
struct meter {
    uint64_t unread;   /* bytes, at the last reading */
    uint64_t overhead; /* the most memory that they may take beyond that */
    uint64_t taken;    /* bytes of the messages that have come out since the last reading */
    uint64_t gained;   /* more came than was taken, by this much, since meter_blame */
    uint64_t slack;    /* what more they took, if the peer gives short frames long headers */
    uint64_t drains;
    bool has_large_frames; /* one has come out, or much has come that cost no more than its size */
    int64_t read_ns;
    int64_t taken_ns; /* the last reading at which a message had come out */
    int64_t moved_ns; /* the last reading at which anything had come or been taken */
};

/* Counts a frame that has come out. */
void meter_take(struct meter *meter, size_t size, bool encrypted);

/* Comes before taking or reading. `drains` grows whenever no peer has a whole message waiting. */
void meter_catch_up(struct meter *meter, uint64_t drains);

/* `arrived` bytes have come since the last reading. */
void meter_read(struct meter *meter, uint64_t arrived, int64_t now_ns);

/* Lays the router's unexplained `growth` to it, as far as what it has gained could be the cause.
 * Every meter is given all of it: a share by bytes would go to the large frames, and not the tiny.
 */
void meter_blame(struct meter *meter, uint64_t growth);

/* What cutting it off would free of its overhead, if its frames were empty. */
uint64_t meter_likely_overhead(const struct meter *meter);

/* `unread`, less what has been taken since. */
static inline uint64_t meter_waiting(const struct meter *meter)
{
    return meter->unread > meter->taken ? meter->unread - meter->taken : 0;
}

#endif
