/* ack.h: when the reader of a stream says how many items it has taken. One that asks with the
 * option `ack` is sent no more than a window beyond that, so it can go on reading its connection,
 * for the sake of its other calls, in bounded memory. */
#ifndef MW_WIRE_ACK_H
#define MW_WIRE_ACK_H

#include <stdbool.h>

#include "base/clock.h"
#include "base/util.h"

#define ACK_WINDOW_BYTES MIB

/* Often enough that the window never closes on a quick reader, and that send_timeout sees a slow
 * one's every item. */
#define ACK_STEP_BYTES (ACK_WINDOW_BYTES / 8)
#define ACK_STEP_NS (20 * MILLISECOND)

/* What an item counts for: its reader keeps more than its bytes. */
static inline size_t item_cost(size_t size)
{
    return size + 64;
}

/* A zeroed one is that of a new stream. */
struct ack_pace {
    uint64_t taken; /* the count to send */
    size_t unacked_bytes;
    int64_t acked_ns;
};

/* The reader has taken an item of this encoded size. True if it should say so now. */
static inline bool ack_pace_take(struct ack_pace *pace, size_t size, int64_t now_ns)
{
    pace->taken++;
    pace->unacked_bytes += item_cost(size);
    if (pace->unacked_bytes < ACK_STEP_BYTES && now_ns - pace->acked_ns < ACK_STEP_NS)
        return false;
    pace->unacked_bytes = 0;
    pace->acked_ns = now_ns;
    return true;
}

#endif
