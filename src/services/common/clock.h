/* clock.h: the time, for services. Safe from any thread. */
#ifndef MW_SERVICES_COMMON_CLOCK_H
#define MW_SERVICES_COMMON_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline int64_t read_clock_us(clockid_t clock)
{
    struct timespec now = {0};

    (void)clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Since 1970, for what is stored. */
static inline int64_t wall_ms(void)
{
    return read_clock_us(CLOCK_REALTIME) / 1000;
}

/* For what is not, in libev's unit. */
static inline double steady_s(void)
{
    return (double)read_clock_us(CLOCK_MONOTONIC) / 1e6;
}

#endif
