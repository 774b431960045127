/* zeromq_meter.c: the estimate of a peer's unread input. */
#include "router/doors/zeromq_meter.h"

#include "base/clock.h"
#include "base/util.h"

enum {
    /* What a frame takes on the wire beyond its contents. */
    SHORT_HEADER_BYTES = 2,
    LONG_HEADER_BYTES = 9,
    CURVE_BYTES = 33,

    /* Handshakes and heartbeats never come out. This much is put down to them, for each reading or
     * each second. */
    COMMAND_BYTES = 4096,

    LARGE_BYTES = 65536,

    /* The most memory for one byte: a small frame can keep a whole read buffer alive. */
    OVERHEAD_FACTOR = 512,
    EMPTY_FRAME_FACTOR = 32,
};

static uint64_t less(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

void meter_take(struct meter *meter, size_t size, bool encrypted)
{
    meter->has_large_frames |= size >= LARGE_BYTES;
    size += encrypted ? CURVE_BYTES : 0;
    meter->taken += size + (size > UINT8_MAX ? LONG_HEADER_BYTES : SHORT_HEADER_BYTES);
    meter->slack += size > UINT8_MAX ? 0 : LONG_HEADER_BYTES - SHORT_HEADER_BYTES;
}

/* Any sooner, the slack could hide a flood of tiny messages. */
void meter_catch_up(struct meter *meter, uint64_t drains)
{
    if (drains == meter->drains)
        return;
    meter->drains = drains;
    meter->taken += meter->slack;
    meter->slack = 0;
}

void meter_read(struct meter *meter, uint64_t arrived, int64_t now_ns)
{
    const uint64_t seconds = (uint64_t)((now_ns - meter->read_ns) / SECOND);

    meter->unread =
        less(meter->unread + less(arrived, COMMAND_BYTES * MAX(seconds, 1)), meter->taken);
    meter->gained += less(arrived, meter->taken);
    /* A message has ended, and all frames before it have been freed. */
    if (meter->taken > 0) {
        meter->overhead = MIN(meter->overhead, meter->unread * EMPTY_FRAME_FACTOR);
        meter->taken_ns = now_ns;
    }
    if (arrived > 0 || meter->taken > 0)
        meter->moved_ns = now_ns;
    meter->taken = 0;
    meter->read_ns = now_ns;
}

void meter_blame(struct meter *meter, uint64_t growth)
{
    meter->has_large_frames |= meter->gained >= LARGE_BYTES && growth < meter->gained;
    meter->overhead += MIN(growth, meter->gained * OVERHEAD_FACTOR);
    meter->gained = 0;
}

uint64_t meter_likely_overhead(const struct meter *meter)
{
    return meter->unread > 0 ? MIN(meter->overhead, meter->unread * EMPTY_FRAME_FACTOR)
                             : meter->overhead;
}
