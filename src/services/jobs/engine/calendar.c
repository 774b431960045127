/* calendar.c: notice the steps of the date, by holding it against a clock that nobody sets. Runs in
 * the store and in the bridge. */
#include "services/jobs/engine/calendar.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"

enum {
    READINGS_MAX = 8
};

static struct calendar own;

/* With no room, the two oldest become one that errs towards keeping things. */
static void end_era(struct calendar *calendar, int64_t steady_ms)
{
    struct era *past = calendar->past;

    if (calendar->past_count == CALENDAR_ERAS_MAX) {
        past[1].offset_ms = MIN(past[0].offset_ms, past[1].offset_ms);
        memmove(past, past + 1, --calendar->past_count * sizeof(*past));
    }
    past[calendar->past_count++] = (struct era){calendar->offset_ms, steady_ms};
}

static bool agrees(const struct calendar *calendar, int64_t steady_ms, int64_t date_ms)
{
    return llabs(date_ms - steady_ms - calendar->offset_ms) < CALENDAR_STEP_MIN_MS;
}

void calendar_observe(struct calendar *calendar, int64_t steady_ms, int64_t date_ms)
{
    if (calendar->has_begun && agrees(calendar, steady_ms, date_ms))
        return;
    if (calendar->has_begun) {
        end_era(calendar, steady_ms);
        calendar->steps_ms += date_ms - steady_ms - calendar->offset_ms;
    }
    calendar->has_begun = true;
    calendar->offset_ms = date_ms - steady_ms;
}

int64_t calendar_cutoff_ms(const struct calendar *calendar, int64_t steady_ms, int64_t age_ms)
{
    const int64_t then_ms = steady_ms - age_ms;
    int64_t offset_ms = calendar->offset_ms;

    for (size_t i = 0; i < calendar->past_count; i++)
        if (calendar->past[i].until_ms > then_ms)
            offset_ms = MIN(offset_ms, calendar->past[i].offset_ms);
    return then_ms + offset_ms;
}

static int64_t steady_now_ms(void)
{
    return clock_since_boot_ns() / MILLISECOND;
}

int64_t job_now_ms(void)
{
    for (int readings = 1;; readings++) {
        const int64_t steady_ms = steady_now_ms();
        const int64_t date_ms = clock_wall_ns() / MILLISECOND;

        /* To have lost the CPU between the two would look like a step. */
        if (agrees(&own, steady_ms, date_ms) || steady_now_ms() - steady_ms <= 1 ||
            readings == READINGS_MAX) {
            calendar_observe(&own, steady_ms, date_ms);
            return date_ms;
        }
    }
}

int64_t job_steps_ms(void)
{
    return own.steps_ms;
}

int64_t job_cutoff_ms(int64_t age_ms)
{
    (void)job_now_ms();
    return calendar_cutoff_ms(&own, steady_now_ms(), age_ms);
}
