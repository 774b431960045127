/* payload.h: what the load generator's payloads start with, and the work that they ask for. */
#ifndef MW_BENCH_PAYLOAD_H
#define MW_BENCH_PAYLOAD_H

#include <stdint.h>
#include <string.h>
#include <time.h>

struct payload_head {
    uint64_t number;
    uint32_t slot;
    uint32_t work_us;
};

static inline int64_t payload_clock_us(void)
{
    struct timespec now = {0};

    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Short work computes; long work blocks, as a slow query would. */
static inline void payload_work(const char *payload)
{
    struct payload_head head;

    memcpy(&head, payload, sizeof(head));
    if (head.work_us >= 1000) {
        (void)nanosleep(&(struct timespec){0, head.work_us * 1000L}, NULL);
    } else if (head.work_us > 0) {
        for (int64_t end_us = payload_clock_us() + head.work_us; payload_clock_us() < end_us;)
            ;
    }
}

#endif
