/* alarm.c: absolute deadlines on libev's relative timers. Runs in the supervisor. */
#include "supervisor/alarm.h"

#include "base/util.h"

static void on_timer(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);

    if (clock_now_ns() < alarm->due_ns) {
        alarm_set(alarm, alarm->due_ns);
        return;
    }
    alarm->due_ns = NEVER;
    alarm->ring(alarm->owner);
}

void alarm_init(struct alarm *alarm, struct ev_loop *loop, void (*ring)(void *owner), void *owner)
{
    *alarm = (struct alarm){.loop = loop, .due_ns = NEVER, .ring = ring, .owner = owner};
    ev_timer_init(&alarm->timer, on_timer, 0, 0);
}

void alarm_set(struct alarm *alarm, int64_t due_ns)
{
    ev_timer_stop(alarm->loop, &alarm->timer);
    alarm->due_ns = due_ns;
    if (due_ns == NEVER)
        return;

    int64_t left_ns = due_ns - clock_now_ns();
    ev_now_update(alarm->loop);
    ev_timer_set(&alarm->timer, clock_seconds(MAX(left_ns, 0)), 0);
    ev_timer_start(alarm->loop, &alarm->timer);
}

void alarm_hasten(struct alarm *alarm, int64_t due_ns)
{
    if (due_ns < alarm->due_ns)
        alarm_set(alarm, due_ns);
}
