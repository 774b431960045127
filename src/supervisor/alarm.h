/* alarm.h: a one-shot timer for a time on the monotonic clock. */
#ifndef MW_SUPERVISOR_ALARM_H
#define MW_SUPERVISOR_ALARM_H

#include <ev.h>

#include "base/clock.h"

struct alarm {
    ev_timer timer;
    struct ev_loop *loop;
    int64_t due_ns; /* NEVER while it is not set */
    void (*ring)(void *owner);
    void *owner;
};

void alarm_init(struct alarm *alarm, struct ev_loop *loop, void (*ring)(void *owner), void *owner);

/* NEVER stops it. It never rings early. */
void alarm_set(struct alarm *alarm, int64_t due_ns);

/* Sets it, unless it is already due sooner. */
void alarm_hasten(struct alarm *alarm, int64_t due_ns);

#endif
