/* clock.c: read the clocks, and convert their times. */
#include "clock.h"

#include <sys/param.h>

int64_t steady_us(void)
{
    return read_clock_us(CLOCK_MONOTONIC);
}

msgpack_object time_value(int64_t ms)
{
    return ms != 0 ? mw_double((double)ms / SECOND_MS) : mw_nil();
}

int64_t time_ms(double seconds)
{
    return (int64_t)(MIN(seconds, 1e15) * SECOND_MS + 0.5);
}
