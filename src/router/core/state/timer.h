/* timer.h: deadlines in a heap. It reads no clock, so the policy above it runs on a fake one. */
#ifndef MW_ROUTER_CORE_STATE_TIMER_H
#define MW_ROUTER_CORE_STATE_TIMER_H

#include <stdbool.h>
#include <stddef.h>

#include "base/clock.h"

struct core;

/* Zeroed but for `fire`, it is stopped. */
struct timer {
    int64_t due_ns;
    size_t place; /* in the heap, from 1 */
    void (*fire)(struct core *core, struct timer *timer);
};

struct timers {
    struct timer **heap;
    size_t count;
    size_t capacity;
};

/* Starts or moves a timer; NEVER stops it. */
void timer_set(struct timers *timers, struct timer *timer, int64_t due_ns);

/* Like timer_set, but never makes it later. */
void timer_hasten(struct timers *timers, struct timer *timer, int64_t due_ns);
void timer_stop(struct timers *timers, struct timer *timer);

int64_t timers_next_ns(const struct timers *timers);

/* Stops and returns the earliest timer that is due, or NULL. */
struct timer *timers_take_due(struct timers *timers, int64_t now_ns);
void timers_release(struct timers *timers);

#endif
