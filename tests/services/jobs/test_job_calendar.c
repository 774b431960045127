/* test_job_calendar.c: seeded steps of the date. Nothing may pass for older than it is. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>

#include "services/jobs/engine/calendar.h"

#define FIRST_OFFSET_MS INT64_C(1800000000000)

enum {
    SEEDS = 200,
    MOMENTS = 300,
    KEEP_MS = 60000,
};

struct moment {
    int64_t steady_ms, date_ms;
};

static int64_t draw_step_ms(unsigned short seed[3])
{
    const int64_t size_ms = CALENDAR_STEP_MIN_MS + nrand48(seed) % (5 * (int64_t)KEEP_MS);

    return nrand48(seed) % 2 == 0 ? size_ms : -size_ms;
}

/* With the higher seeds, more steps fall within KEEP_MS than the calendar has eras. */
static void live_through_steps(unsigned short number)
{
    unsigned short seed[3] = {number};
    struct moment moments[MOMENTS];
    struct calendar calendar = {0};
    int64_t steady_ms = 0, offset_ms = FIRST_OFFSET_MS;

    for (int now = 0; now < MOMENTS; now++) {
        steady_ms += nrand48(seed) % 1000;
        if (now > 0 && nrand48(seed) % SEEDS <= number)
            offset_ms += draw_step_ms(seed);
        moments[now] = (struct moment){steady_ms, steady_ms + offset_ms};
        calendar_observe(&calendar, steady_ms, steady_ms + offset_ms);
        assert_int_equal(calendar.steps_ms, offset_ms - FIRST_OFFSET_MS);

        const int64_t cutoff_ms = calendar_cutoff_ms(&calendar, steady_ms, KEEP_MS);
        for (int then = 0; then <= now; then++)
            assert_true(moments[then].date_ms > cutoff_ms ||
                        steady_ms - moments[then].steady_ms >= KEEP_MS);
    }
    /* Once the steps are long past, they keep nothing. */
    assert_int_equal(calendar_cutoff_ms(&calendar, steady_ms + KEEP_MS, KEEP_MS),
                     steady_ms + offset_ms);
}

static void nothing_expires_early_or_is_kept_for_ever(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS; seed++)
        live_through_steps((unsigned short)seed);
}

static void a_little_jitter_is_no_step(void **state)
{
    struct calendar calendar = {0};

    (void)state;
    for (int64_t steady_ms = 0; steady_ms < 100; steady_ms++)
        calendar_observe(&calendar, steady_ms, FIRST_OFFSET_MS + steady_ms + steady_ms % 3);
    assert_int_equal(calendar.steps_ms, 0);
    assert_int_equal(calendar.past_count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_expires_early_or_is_kept_for_ever),
        cmocka_unit_test(a_little_jitter_is_no_step),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
