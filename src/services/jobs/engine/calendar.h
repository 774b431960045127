/* calendar.h: the date, and how it has been set while this server ran. Jobs are stored with true
 * dates, which still mean something after a restart. Delays and ages are spans of real time, so
 * they allow for each step of the date. Times are in milliseconds. */
#ifndef MW_SERVICES_JOBS_ENGINE_CALENDAR_H
#define MW_SERVICES_JOBS_ENGINE_CALENDAR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    CALENDAR_ERAS_MAX = 32,
    CALENDAR_STEP_MIN_MS = 20, /* less is taken for the time between reading the two clocks */
};

/* Zero it to start. An offset is the date less a steady clock; an era, the time that one held. */
struct calendar {
    bool has_begun;
    int64_t offset_ms;
    int64_t steps_ms; /* their sum; forward is positive */
    struct era {
        int64_t offset_ms, until_ms;
    } past[CALENDAR_ERAS_MAX];
    size_t past_count;
};

void calendar_observe(struct calendar *calendar, int64_t steady_ms, int64_t date_ms);

/* Whatever is dated no later than this is at least `age_ms` old. */
int64_t calendar_cutoff_ms(const struct calendar *calendar, int64_t steady_ms, int64_t age_ms);

/* ---- This process's own ---- */

/* The date, since 1970. */
int64_t job_now_ms(void);

/* As of the last job_now_ms. A deadline has to move by what this has changed since it was set. */
int64_t job_steps_ms(void);

int64_t job_cutoff_ms(int64_t age_ms);

#endif
