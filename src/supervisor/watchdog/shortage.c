/* shortage.c: the thresholds of a shortage of memory. Pure. */
#include "supervisor/watchdog/shortage.h"

#include "base/util.h"

#define RESERVE_MAX ((int64_t)(2048 * MIB))
#define GROWTH_MIN ((int64_t)(32 * MIB))

/* A process that does nothing else can take about a byte in a nanosecond. */
#define NS_PER_BYTE 1
#define MOVING_BYTES ((int64_t)MIB)
#define MOVING_GAP_NS (10 * MILLISECOND)
#define STILL_GAP_NS (100 * MILLISECOND)

int64_t shortage_margin(struct memory_room room)
{
    return room.available - MIN(room.limit / 10, RESERVE_MAX);
}

/* Growth is held against what is left, so that a shortage made by others costs no small worker. */
bool shortage_blames(struct memory_room room, int64_t boot_bytes, int64_t bytes)
{
    int64_t growth = bytes - boot_bytes;

    return shortage_margin(room) < 0 && growth >= GROWTH_MIN && growth >= boot_bytes / 2 &&
           growth >= room.available;
}

int64_t shortage_gap_ns(struct memory_room room, struct memory_room before)
{
    bool is_moving = before.available - room.available >= MOVING_BYTES;

    return MAX(shortage_margin(room) * NS_PER_BYTE, is_moving ? MOVING_GAP_NS : STILL_GAP_NS);
}
