/* payload.h: what the benchmarks' payloads hold, and the work that they ask for. */
#ifndef MW_BENCH_PAYLOAD_H
#define MW_BENCH_PAYLOAD_H

#include <endian.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"

struct payload_head {
    uint64_t number;
    uint32_t slot;
    uint32_t work_us;
};

/* An item of a stream, as large as an echo: its number, least byte first, and zeros. */
struct payload_item {
    uint64_t words[8];
};

static inline struct payload_item payload_item(uint64_t number)
{
    return (struct payload_item){{htole64(number)}};
}

/* Short work computes; long work blocks, as a slow query would. */
static inline void payload_work(const char *payload)
{
    struct payload_head head;

    memcpy(&head, payload, sizeof(head));
    if (head.work_us >= 1000) {
        (void)nanosleep(&(struct timespec){0, head.work_us * 1000L}, NULL);
    } else if (head.work_us > 0) {
        for (int64_t end_ns = clock_now_ns() + head.work_us * MICROSECOND; clock_now_ns() < end_ns;)
            ;
    }
}

#endif
