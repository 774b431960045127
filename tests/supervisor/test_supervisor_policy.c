/* test_supervisor_policy.c: the life cycle's table, the watchdog's verdict and the back-off. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/util.h"
#include "supervisor/children/backoff.h"
#include "supervisor/children/lifecycle.h"
#include "supervisor/watchdog/shortage.h"
#include "supervisor/watchdog/verdict.h"

#define START_NS (1000 * SECOND)

static const struct child_limits limits = {60 * SECOND, 100 * SECOND, 5 * SECOND, SECOND};

static void every_cell_is_filled_and_no_child_goes_back(void **unused UNUSED)
{
    for (enum child_state state = 0; state < CHILD_STATE_COUNT; state++) {
        assert_non_null(lifecycle_state_name(state));
        for (enum child_event event = 0; event < CHILD_EVENT_COUNT; event++) {
            struct transition cell = lifecycle_transition(state, event);
            bool has_pid = state > CHILD_UNWANTED;

            assert_in_range(cell.action, DO_NOTHING, DO_FINISH);
            assert_in_range(cell.next, state, CHILD_GONE);
            assert_int_equal(cell.action == DO_FINISH,
                             cell.next == CHILD_GONE && state != CHILD_GONE);
            assert_true(has_pid || (cell.action != DO_KILL && cell.action != DO_CAPTURE));
        }
    }
}

static void every_waiting_state_has_a_deadline_that_does_something(void **unused UNUSED)
{
    for (enum child_state state = 0; state < CHILD_STATE_COUNT; state++) {
        struct lifecycle life = lifecycle_begin(state, &limits, START_NS);

        if (state == CHILD_SPARE || state == CHILD_SERVING || state >= CHILD_ABANDONED) {
            assert_int_equal(life.deadline_ns, NEVER);
            continue;
        }

        int64_t due_ns = life.deadline_ns;
        assert_in_range(due_ns, START_NS + 1, START_NS + limits.drain_ns);
        assert_int_not_equal(lifecycle_step(&life, ON_DEADLINE, &limits, due_ns), DO_NOTHING);
        assert_true(life.deadline_ns > due_ns);
    }
}

static void an_ignored_event_does_not_move_the_deadline(void **unused UNUSED)
{
    struct lifecycle life = lifecycle_begin(CHILD_CLOSING, &limits, START_NS);

    lifecycle_step(&life, ON_CLOSE, &limits, START_NS + SECOND);
    lifecycle_step(&life, ON_READY, &limits, START_NS + 2 * SECOND);
    assert_int_equal(life.deadline_ns, START_NS + limits.close_ns);
}

static void each_step_of_a_close_has_its_limit_and_the_whole_has_a_cap(void **unused UNUSED)
{
    static const struct {
        int step_s, now_s, due_s;
    } cases[] = {{0, 5, 5}, {4, 5, 9}, {19, 19, 20}, {-50, 5, 5}, {500, 5, 5}};
    struct lifecycle life = lifecycle_begin(CHILD_CLOSING, &limits, START_NS);

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(lifecycle_close_deadline_ns(&life, &limits,
                                                     START_NS + cases[i].step_s * SECOND,
                                                     START_NS + cases[i].now_s * SECOND),
                         START_NS + cases[i].due_s * SECOND);
    assert_int_equal(lifecycle_close_deadline_ns(&life, &limits, NEVER, START_NS),
                     START_NS + 20 * SECOND);
}

struct outcome {
    int64_t took_ns; /* NEVER if there was no abort within an hour */
    unsigned reports;
};

/* Shows the same input, for a limit of one second, at every look until `until_ns` has passed. */
static struct outcome watch(struct verdict_input shown, int64_t until_ns, bool keeps_pausing)
{
    struct verdict_history history = verdict_begin(SECOND, START_NS);
    struct outcome outcome = {NEVER, 0};
    int64_t window_start_ns = START_NS;

    for (int64_t now_ns = START_NS + LOOK_GAP_NS; now_ns < START_NS + 3600 * SECOND;) {
        struct verdict_input seen =
            now_ns - START_NS < until_ns ? shown : (struct verdict_input){0};

        seen.now_ns = now_ns;
        seen.window_ns = now_ns - window_start_ns;
        if (keeps_pausing)
            seen.pause = (struct pause){now_ns, SECOND};

        struct verdict verdict = verdict_decide(&history, &seen);
        outcome.reports += verdict.to_report != GRACE_NONE;
        if (verdict.abort)
            return (struct outcome){now_ns - START_NS, outcome.reports};
        assert_true(verdict.look_again_ns > now_ns);
        window_start_ns = verdict.new_window ? now_ns : window_start_ns;
        now_ns = verdict.look_again_ns;
    }
    return outcome;
}

static void a_plain_wedge_is_aborted_at_the_second_sample(void **unused UNUSED)
{
    struct outcome outcome = watch((struct verdict_input){0}, NEVER, false);

    assert_int_equal(outcome.took_ns, LOOK_GAP_NS);
    assert_int_equal(outcome.reports, 0);
}

static void a_debugger_gives_grace_for_as_long_as_it_stays_and_one_limit_more(void **unused UNUSED)
{
    struct outcome staying = watch((struct verdict_input){.debugged = true}, NEVER, false);
    struct outcome leaving = watch((struct verdict_input){.debugged = true}, 60 * SECOND, false);

    assert_int_equal(staying.took_ns, NEVER);
    assert_int_equal(staying.reports, 1);
    assert_in_range(leaving.took_ns, 61 * SECOND, 61 * SECOND + 200 * MILLISECOND);
}

static void starvation_buys_bounded_time_but_a_passing_one_buys_none(void **unused UNUSED)
{
    struct outcome lasting = watch((struct verdict_input){.starved = true}, NEVER, false);
    struct outcome passing =
        watch((struct verdict_input){.starved = true}, 30 * MILLISECOND, false);
    struct outcome sharing = watch((struct verdict_input){.contended = true}, NEVER, false);

    assert_in_range(lasting.took_ns, 4 * SECOND, 5 * SECOND);
    assert_int_equal(lasting.reports, 1);
    assert_int_equal(passing.took_ns, 2 * LOOK_GAP_NS);
    assert_int_equal(sharing.took_ns, 100 * MILLISECOND);
}

static void a_freeze_gives_back_the_time_that_it_took(void **unused UNUSED)
{
    static const struct {
        struct pause pause;
        int64_t took_ns;
    } cases[] = {
        {{START_NS, 600 * SECOND}, SECOND},
        {{START_NS - 100 * MILLISECOND, 400 * MILLISECOND}, 400 * MILLISECOND},
        {{START_NS - 2 * SECOND, 600 * SECOND}, LOOK_GAP_NS}, /* over before the hold began */
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_in_range(
            watch((struct verdict_input){.pause = cases[i].pause}, NEVER, false).took_ns,
            cases[i].took_ns, cases[i].took_ns + LOOK_GAP_NS);
}

static void endless_freezes_and_a_lying_page_give_no_grace_for_ever(void **unused UNUSED)
{
    assert_in_range(watch((struct verdict_input){0}, NEVER, true).took_ns, SECOND, 10 * SECOND);
    assert_in_range(watch((struct verdict_input){.moved_on = true}, NEVER, false).took_ns, SECOND,
                    2 * SECOND);
}

static void children_that_die_together_make_one_failure(void **unused UNUSED)
{
    struct backoff backoff = {0};

    for (int i = 0; i < 64; i++)
        assert_int_equal(backoff_fail(&backoff, START_NS, START_NS + 1 + i), i == 0);
    assert_false(backoff_is_looping(&backoff));
    assert_int_equal(backoff.resume_ns, 0);
}

static void the_pause_grows_to_its_cap_and_only_a_newcomer_ends_it(void **unused UNUSED)
{
    struct backoff backoff = {0};
    int64_t now_ns = START_NS;
    int64_t pause_ns = 0;

    for (int i = 0; i < 200; i++) {
        assert_true(backoff_fail(&backoff, now_ns, now_ns));

        int64_t next_ns = MAX(backoff.resume_ns - now_ns, 0);
        assert_in_range(next_ns, pause_ns, BACKOFF_MAX_NS);
        pause_ns = next_ns;
        now_ns += pause_ns + 1;
    }
    assert_int_equal(pause_ns, BACKOFF_MAX_NS);
    backoff_reset(&backoff, START_NS);
    assert_true(backoff_is_looping(&backoff));
    backoff_reset(&backoff, now_ns);
    assert_false(backoff_is_looping(&backoff));
    assert_int_equal(backoff.resume_ns, 0);
}

static void a_shortage_blames_only_a_worker_whose_growth_matters(void **unused UNUSED)
{
    static const struct {
        int64_t limit, available, boot, now;
        bool blamed;
    } cases[] = {
        {1000, 50, 20, 120, true},
        {1000, 101, 20, 800, false},      /* a tenth is left */
        {100000, 2100, 20, 90000, false}, /* so are 2G */
        {100000, 2000, 20, 90000, true},
        {100000, 2000, 20, 1000, false}, /* little beside what is left */
        {1000, 5, 20, 50, false},        /* little in itself */
        {1000, 5, 600, 800, false},      /* little beside its own size */
    };
    const int64_t mib = (int64_t)MIB;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct memory_room room = {cases[i].limit * mib, cases[i].available * mib};

        assert_int_equal(shortage_blames(room, cases[i].boot * mib, cases[i].now * mib),
                         cases[i].blamed);
    }
}

static void memory_is_looked_at_sooner_the_less_is_left(void **unused UNUSED)
{
    const int64_t mib = (int64_t)MIB;
    const struct memory_room roomy = {8000 * mib, 4000 * mib};
    const struct memory_room tight = {8000 * mib, 700 * mib};

    assert_true(shortage_gap_ns(roomy, roomy) > SECOND);
    assert_int_equal(shortage_gap_ns(tight, roomy), 10 * MILLISECOND);
    assert_int_equal(shortage_gap_ns(tight, tight), 100 * MILLISECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shortage_blames_only_a_worker_whose_growth_matters),
        cmocka_unit_test(memory_is_looked_at_sooner_the_less_is_left),
        cmocka_unit_test(every_cell_is_filled_and_no_child_goes_back),
        cmocka_unit_test(every_waiting_state_has_a_deadline_that_does_something),
        cmocka_unit_test(an_ignored_event_does_not_move_the_deadline),
        cmocka_unit_test(each_step_of_a_close_has_its_limit_and_the_whole_has_a_cap),
        cmocka_unit_test(a_plain_wedge_is_aborted_at_the_second_sample),
        cmocka_unit_test(a_debugger_gives_grace_for_as_long_as_it_stays_and_one_limit_more),
        cmocka_unit_test(starvation_buys_bounded_time_but_a_passing_one_buys_none),
        cmocka_unit_test(a_freeze_gives_back_the_time_that_it_took),
        cmocka_unit_test(endless_freezes_and_a_lying_page_give_no_grace_for_ever),
        cmocka_unit_test(children_that_die_together_make_one_failure),
        cmocka_unit_test(the_pause_grows_to_its_cap_and_only_a_newcomer_ends_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
