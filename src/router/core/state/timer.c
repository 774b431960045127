/* timer.c: a binary heap of deadlines. */
#include "router/core/state/timer.h"

#include <stdlib.h>

#include "base/alloc.h"

static void put(struct timers *timers, size_t place, struct timer *timer)
{
    timers->heap[place] = timer;
    timer->place = place;
}

static void settle(struct timers *timers, size_t place, struct timer *timer)
{
    struct timer **heap = timers->heap;

    for (; place > 1 && heap[place / 2]->due_ns > timer->due_ns; place /= 2)
        put(timers, place, heap[place / 2]);
    for (size_t child = place * 2; child <= timers->count; child = place * 2) {
        if (child < timers->count && heap[child + 1]->due_ns < heap[child]->due_ns)
            child++;
        if (heap[child]->due_ns >= timer->due_ns)
            break;
        put(timers, place, heap[child]);
        place = child;
    }
    put(timers, place, timer);
}

void timer_set(struct timers *timers, struct timer *timer, int64_t due_ns)
{
    if (due_ns == NEVER) {
        timer_stop(timers, timer);
        return;
    }
    if (timers->count + 1 >= timers->capacity) {
        timers->capacity = MAX(2 * timers->capacity, 64);
        timers->heap = xreallocarray(timers->heap, timers->capacity, sizeof(struct timer *));
    }
    timer->due_ns = due_ns;
    settle(timers, timer->place != 0 ? timer->place : ++timers->count, timer);
}

void timer_hasten(struct timers *timers, struct timer *timer, int64_t due_ns)
{
    if (timer->place == 0 || due_ns < timer->due_ns)
        timer_set(timers, timer, due_ns);
}

void timer_stop(struct timers *timers, struct timer *timer)
{
    if (timer->place == 0)
        return;
    struct timer *last = timers->heap[timers->count--];
    if (last != timer)
        settle(timers, timer->place, last);
    timer->place = 0;
}

int64_t timers_next_ns(const struct timers *timers)
{
    return timers->count > 0 ? timers->heap[1]->due_ns : NEVER;
}

struct timer *timers_take_due(struct timers *timers, int64_t now_ns)
{
    if (timers->count == 0 || timers->heap[1]->due_ns > now_ns)
        return NULL;
    struct timer *timer = timers->heap[1];
    timer_stop(timers, timer);
    return timer;
}

void timers_release(struct timers *timers)
{
    free(timers->heap);
    *timers = (struct timers){0};
}
