/* test_diagnosis.c: the verdict on two samples of a process. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/clock.h"
#include "supervisor/evidence/diagnosis.h"

static struct proc_sample sample(char state, int64_t at_ms, int64_t run_ms)
{
    return (struct proc_sample){
        .taken_ns = at_ms * MILLISECOND, .stat.state = state, .run_ns = run_ms * MILLISECOND};
}

static struct diagnosis diagnose(char first, char second, int64_t window_ms, int64_t ran_ms)
{
    struct proc_sample before = sample(first, 1000, 500);
    struct proc_sample after = sample(second, 1000 + window_ms, 500 + ran_ms);

    return diagnosis_make(&before, &after);
}

static void states_and_cpu_time_decide_the_kind(void **state UNUSED)
{
    static const struct {
        char first, second;
        int ran_ms;
        const char *name;
    } cases[] = {
        {'S', 'S', 0, "blocked"},   {'D', 'D', 0, "blocked"},   {'R', 'R', 99, "spinning"},
        {'R', 'R', 20, "spinning"}, {'R', 'S', 90, "spinning"}, {'S', 'R', 1, "blocked"},
        {'R', 'T', 90, "stopped"},  {'t', 't', 0, "stopped"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct diagnosis found = diagnose(cases[i].first, cases[i].second, 100, cases[i].ran_ms);

        assert_string_equal(diagnosis_name(found.kind), cases[i].name);
        assert_false(found.starved);
        assert_int_equal(found.uninterruptible, cases[i].second == 'D');
    }
    assert_null(diagnosis_name(diagnose('R', 'Z', 100, 99).kind));
}

static void starvation_needs_a_runnable_process_and_a_long_enough_look(void **state UNUSED)
{
    assert_true(diagnose('R', 'R', 100, 0).starved);
    assert_true(diagnose('R', 'R', 100, 9).starved);
    assert_false(diagnose('R', 'R', 100, 10).starved);
    assert_false(diagnose('R', 'R', 5, 0).starved);
    assert_false(diagnose('S', 'R', 100, 0).starved);
}

static void clock_ticks_stand_in_for_missing_scheduler_figures(void **state UNUSED)
{
    struct proc_sample before = sample('R', 0, 0);
    struct proc_sample after = sample('R', 100, 0);

    before.run_ns = after.run_ns = PROC_UNKNOWN;
    after.stat.cpu_ns = 300 * MILLISECOND; /* of several threads */
    assert_false(diagnosis_make(&before, &after).starved);
    assert_int_equal(diagnosis_make(&before, &after).ran_ns, 100 * MILLISECOND);
}

static void one_sample_goes_by_the_state(void **state UNUSED)
{
    struct proc_sample only = sample('R', 0, 0);

    assert_int_equal(diagnosis_make(NULL, &only).kind, DIAGNOSIS_SPINNING);
    assert_false(diagnosis_make(NULL, &only).starved);
    assert_false(diagnosis_make(NULL, &only).debugged);
    only.tracer = 42;
    assert_true(diagnosis_make(NULL, &only).debugged);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(states_and_cpu_time_decide_the_kind),
        cmocka_unit_test(starvation_needs_a_runnable_process_and_a_long_enough_look),
        cmocka_unit_test(clock_ticks_stand_in_for_missing_scheduler_figures),
        cmocka_unit_test(one_sample_goes_by_the_state),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
