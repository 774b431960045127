/* clock.h: time, as signed nanoseconds. Every deadline is on the monotonic clock, which all
 * processes share and which neither a stepped wall clock nor a suspend moves. */
#ifndef MW_BASE_CLOCK_H
#define MW_BASE_CLOCK_H

#include <stdint.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER INT64_MAX

int64_t clock_now_ns(void);

/* The same, but it goes on through a suspend, as the date does. */
int64_t clock_since_boot_ns(void);

/* For dates that people read; never for deadlines. */
int64_t clock_wall_ns(void);

/* The CPU time that this thread has used. Unlike the others, it costs a system call. */
int64_t clock_worked_ns(void);

/* The time left until a deadline as poll(2) wants it: rounded up, and never negative. */
int clock_poll_ms(int64_t deadline_ns);

/* A span as libev wants it. */
static inline double clock_seconds(int64_t span_ns)
{
    return (double)span_ns / (double)SECOND;
}

#endif
