/* test_router_jobs.c: the router's rules for jobs and their reservations, on a fake clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "router_rig.h"

static void assert_control(struct rig_worker *worker, uint32_t type, enum mw_code code)
{
    enum mw_code got = MW_OK;
    uint64_t id;

    assert_int_equal(rig_next_control(worker, &id, &got), type);
    assert_int_equal(got, code);
}

static void assert_silent(struct rig *rig, struct rig_worker *store)
{
    rig_settle(rig);
    assert_control(store, 0, MW_OK);
}

static void assert_granted(struct rig *rig, struct rig_worker *store)
{
    rig_settle(rig);
    assert_control(store, RECORD_CALL_RESULT, MW_OK);
}

static void assert_refused(struct rig *rig, struct rig_worker *store, enum mw_code code)
{
    rig_settle(rig);
    assert_control(store, RECORD_CALL_ERROR, code);
}

static void a_reservation_outwaits_queue_timeout_and_takes_no_room(void **state)
{
    struct rig *rig = *state;

    rig->pools[0].queue_limit = 1;
    rig_method(rig, "work", 0);
    rig_route(rig, 1);
    struct rig_worker *store = rig_spawn(rig, 1);
    rig_reserve_from(store, 1, "work", false);
    rig_reserve_from(store, 2, "work", false);
    rig_advance(rig, 100 * SECOND);
    int fits = rig_send(rig, 0, "work", 0);
    rig_assert_answer(rig, rig_send(rig, 0, "work", 0), MW_OVERLOADED, false);
    assert_silent(rig, store);

    struct rig_worker *worker = rig_spawn(rig, 0);
    assert_granted(rig, store);
    assert_int_equal(rig_start_next(rig, worker).attempt, 0);
    rig_start_job_from(store, 3, "first", "work", 1);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), -1);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), fits);
}

static void a_reservation_lapses_and_its_job_goes_back(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "work", 0);
    rig_route(rig, 1);
    struct rig_worker *store = rig_spawn(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_reserve_from(store, 1, "work", false);
    assert_granted(rig, store);
    int call = rig_send(rig, 0, "work", 0);
    rig_advance(rig, RIG_HOLD_NS);
    assert_int_equal(rig_start(rig, worker).call, call);

    rig_start_job_from(store, 2, "late", "work", 1);
    rig_settle(rig);
    rig_advance(rig, JOB_WAIT_NS);
    assert_refused(rig, store, MW_TIMEOUT);
    assert_true(job_word_close(store->channel, 2));
}

static void a_reservation_takes_a_start_from_a_rate_only_if_it_is_used(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "work", 0)->rate = 0.1;
    rig_route(rig, 2);
    struct rig_worker *store = rig_spawn(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_reserve_from(store, 1, "work", false);
    assert_refused(rig, store, MW_OVERLOADED);
    for (uint64_t call = 2; call <= 4; call++)
        rig_reserve_from(store, call, "work", true);
    assert_granted(rig, store);
    rig_publish(store, RECORD_GIVE_UP, 2, NO_SPAN, NO_SPAN);
    assert_granted(rig, store);

    rig_start_job_from(store, 5, "job", "work", 3);
    rig_serve_one(rig, worker, 0);
    assert_control(store, RECORD_CALL_RESULT, MW_OK);
    rig_advance(rig, 10 * SECOND - MILLISECOND);
    assert_silent(rig, store);
    rig_advance(rig, MILLISECOND);
    assert_granted(rig, store);
}

static void an_offer_that_is_taken_back_takes_no_start_from_a_rate(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "work", 0)->rate = 0.1;
    rig_route(rig, 2);
    struct rig_worker *awake = rig_spawn(rig, 0);
    rig_spawn(rig, 0);
    int first = rig_send(rig, 0, "work", 0);
    rig_send(rig, 0, "work", 0);
    rig_advance(rig, 3 * MILLISECOND);
    assert_int_equal(rig_serve_one(rig, awake, 0), first);
    rig_advance(rig, MILLISECOND);
    assert_int_equal(rig_start_next(rig, awake).attempt, 0);
}

static void a_job_whose_worker_is_busy_after_all_keeps_its_start(void **state)
{
    struct rig *rig = *state;
    struct method_spec *method = rig_method(rig, "wait", 0);

    method->deferred = true;
    method->rate = 0.1;
    rig_method(rig, "quick", 0);
    rig_route(rig, 1);
    struct rig_worker *store = rig_spawn(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_send(rig, 0, "quick", 0);
    rig_serve_one(rig, worker, 0);
    rig_reserve_from(store, 1, "wait", true);
    assert_granted(rig, store);
    rig_send(rig, 0, "quick", 0);
    const uint64_t call = rig_start(rig, worker).attempt;
    rig_advance(rig, OFFER_CHECK_NS);

    rig_start_job_from(store, 2, "job", "wait", 1);
    rig_settle(rig);
    rig_finish(worker, call, 0);
    assert_true(rig_start(rig, worker).method->deferred);
}

static void a_slow_store_starts_no_jobs_closer_together_than_their_rate(void **state)
{
    struct rig *rig = *state;
    struct method_spec *method = rig_method(rig, "wait", 0);

    method->deferred = true;
    method->rate = 25;
    rig_route(rig, 1);
    struct rig_worker *store = rig_spawn(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_reserve_from(store, 1, "wait", true);
    rig_reserve_from(store, 2, "wait", true);
    assert_granted(rig, store);
    rig_advance(rig, RIG_HOLD_NS - MILLISECOND);
    assert_silent(rig, store);

    rig_start_job_from(store, 3, "job", "wait", 1);
    rig_start(rig, worker);
    assert_silent(rig, store);
    rig_advance(rig, 40 * MILLISECOND);
    assert_granted(rig, store);
}

static void a_reservation_is_no_deadlock(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "work", 0);
    rig_method(rig, "scarce", 0)->max_in_flight = 1;
    rig_route(rig, 2);
    struct rig_worker *store = rig_spawn(rig, 1);
    struct rig_worker *caller = rig_spawn(rig, 0);
    rig_send(rig, 0, "work", 0);
    const uint64_t parent = rig_start(rig, caller).attempt;
    rig_spawn(rig, 0);
    rig_reserve_from(store, 1, "scarce", false);
    assert_granted(rig, store);
    rig_call_from(caller, 1, parent, "scarce");
    rig_settle(rig);
    rig_advance(rig, RIG_HOLD_NS / 2);
    assert_silent(rig, caller);
}

static void the_offers_show_which_jobs_never_began(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "wait", 0)->deferred = true;
    rig_route(rig, 1);
    struct rig_worker *store = rig_spawn(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_start_job_from(store, 1, "started", "wait", 0);
    rig_start_job_from(store, 2, "offered", "wait", 0);
    rig_start(rig, worker);
    rig_start_job_from(store, 3, "unread", "wait", 0);

    job_words_recall(store->channel, &worker->channel, 1);
    assert_false(job_word_close(store->channel, 1));
    assert_true(job_word_close(store->channel, 2));
    assert_true(job_word_close(store->channel, 3));
    rig_settle(rig); /* a router that is given up may run on for a while */
    assert_int_equal(rig_start_next(rig, worker).attempt, 0);
}

static void a_job_fails_only_once_its_attempt_has_ended(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "work", 0)->idempotent = true;
    rig_route(rig, 2);
    struct rig_worker *store = rig_spawn(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_start_job_from(store, 1, "job", "work", 0);
    rig_abort(rig, worker, EXIT_KIND_WEDGED, rig_start(rig, worker).attempt);
    rig_advance(rig, 10 * SECOND);
    assert_control(store, 0, MW_OK);
    rig_reap(rig, worker, EXIT_KIND_WEDGED);
    assert_control(store, RECORD_CALL_ERROR, MW_WEDGED);
}

static void a_job_cannot_overlap_the_attempt_of_a_lost_service(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "work", 0);
    rig_route(rig, 2);
    struct rig_worker *store = rig_spawn(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_start_job_from(store, 1, "job", "work", 0);
    uint64_t attempt = rig_start(rig, worker).attempt;
    rig_reap(rig, store, EXIT_KIND_CLOSED);

    store = rig_spawn(rig, 1);
    rig_start_job_from(store, 1, "job", "work", 0);
    rig_settle(rig);
    assert_control(store, RECORD_CALL_ERROR, MW_OVERLOADED);
    rig_finish(worker, attempt, 0);
    rig_settle(rig);
    rig_start_job_from(store, 2, "job", "work", 0);
    rig_serve_one(rig, worker, 0);
    assert_control(store, RECORD_CALL_RESULT, MW_OK);
}

static void jobs_leave_a_worker_free_once_a_call_has_waited(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "work", 0)->timeout_ns = 1000 * SECOND;
    rig_route(rig, 2);
    struct rig_worker *store = rig_spawn(rig, 1);
    struct rig_worker *busy = rig_spawn(rig, 0);
    struct rig_worker *spare = rig_spawn(rig, 0);
    rig_start_job_from(store, 1, "first", "work", 0);
    rig_start_job_from(store, 2, "second", "work", 0);
    rig_reserve_from(store, 3, "work", false);
    rig_start(rig, busy);
    uint64_t attempt = rig_start(rig, spare).attempt;

    int call = rig_send(rig, 0, "work", 0);
    rig_settle(rig);
    rig_finish(spare, attempt, SECOND);
    assert_int_equal(rig_serve_one(rig, spare, SECOND), call);
    assert_control(store, RECORD_CALL_RESULT, MW_OK); /* of the second */
    rig_advance(rig, 58 * SECOND);
    assert_silent(rig, store);
    rig_advance(rig, 2 * SECOND);
    assert_granted(rig, store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(a_reservation_outwaits_queue_timeout_and_takes_no_room),
        RIGGED(a_reservation_lapses_and_its_job_goes_back),
        RIGGED(a_reservation_takes_a_start_from_a_rate_only_if_it_is_used),
        RIGGED(an_offer_that_is_taken_back_takes_no_start_from_a_rate),
        RIGGED(a_job_whose_worker_is_busy_after_all_keeps_its_start),
        RIGGED(a_slow_store_starts_no_jobs_closer_together_than_their_rate),
        RIGGED(a_reservation_is_no_deadlock),
        RIGGED(the_offers_show_which_jobs_never_began),
        RIGGED(a_job_fails_only_once_its_attempt_has_ended),
        RIGGED(a_job_cannot_overlap_the_attempt_of_a_lost_service),
        RIGGED(jobs_leave_a_worker_free_once_a_call_has_waited),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
