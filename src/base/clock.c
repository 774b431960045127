/* clock.c: read the clocks. */
#include "base/clock.h"

#include <limits.h>
#include <time.h>

static int64_t read_ns(clockid_t clock)
{
    struct timespec now = {0};

    (void)clock_gettime(clock, &now); /* fails only for a bad clock or pointer */
    return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t clock_now_ns(void)
{
    return read_ns(CLOCK_MONOTONIC);
}

int64_t clock_since_boot_ns(void)
{
    return read_ns(CLOCK_BOOTTIME);
}

int64_t clock_wall_ns(void)
{
    return read_ns(CLOCK_REALTIME);
}

int64_t clock_worked_ns(void)
{
    return read_ns(CLOCK_THREAD_CPUTIME_ID);
}

int clock_poll_ms(int64_t deadline_ns)
{
    int64_t left_ns = deadline_ns - clock_now_ns();

    if (left_ns <= 0)
        return 0;
    return left_ns / MILLISECOND >= INT_MAX ? INT_MAX : (int)((left_ns - 1) / MILLISECOND) + 1;
}
