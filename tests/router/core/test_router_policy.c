/* test_router_policy.c: the router's rules, one at a time, on a fake clock. */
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

static void clients_take_turns(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "slow", 0);
    rig_route(rig, 1);
    for (int i = 0; i < 10; i++)
        rig_send(rig, 0, "slow", 0);
    int modest = rig_send(rig, 1, "slow", 0);
    struct rig_worker *worker = rig_spawn(rig, 0);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), 0);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), modest);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), 1);
}

static void a_full_queue_costs_the_client_that_filled_it(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "slow", 0);
    rig_route(rig, 1);
    for (int i = 0; i < 101; i++)
        rig_send(rig, 0, "slow", 0);
    rig_assert_answer(rig, 100, MW_OVERLOADED, false);
    int modest = rig_send(rig, 1, "slow", 0);
    rig_assert_answer(rig, 99, MW_OVERLOADED, false);
    assert_int_equal(rig->calls[modest].answers, 0);
    rig_advance(rig, 2 * SECOND);
    rig_assert_answer(rig, modest, MW_OVERLOADED, false);
}

static void offers_behind_a_blocked_request_move_in_order(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "quick", 0);
    rig_route(rig, 2);
    struct rig_worker *spare = rig_spawn(rig, 0);
    struct rig_worker *first = rig_spawn(rig, 0);
    rig_send(rig, 0, "quick", 0);
    rig_serve_one(rig, first, 100);
    for (int i = 0; i < 4; i++)
        rig_send(rig, 0, "quick", 0);
    assert_int_equal(rig_start(rig, first).call, 1);
    assert_int_equal(rig_start_next(rig, spare).attempt, 0);
    rig_advance(rig, 3 * MILLISECOND);
    for (int call = 2; call <= 4; call++)
        assert_int_equal(rig_serve_one(rig, spare, 100), call);
    assert_int_equal(rig_start_next(rig, first).attempt, 0);
}

static void blocking_work_keeps_away_from_deferred_work(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "wait", 0)->deferred = true;
    rig_method(rig, "slow", 0);
    rig_route(rig, 2);
    struct rig_worker *clear = rig_spawn(rig, 0);
    struct rig_worker *waiting = rig_spawn(rig, 0);
    rig_send(rig, 0, "wait", 0);
    rig_start(rig, waiting);
    rig_advance(rig, 5 * MILLISECOND);
    int slow = rig_send(rig, 0, "slow", 0);
    assert_int_equal(rig_start(rig, clear).call, slow);
}

static void an_answer_published_before_a_death_is_delivered(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "slow", 0);
    rig_route(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    int call = rig_send(rig, 0, "slow", 0);
    rig_finish(worker, rig_start(rig, worker).attempt, 0);
    rig_reap(rig, worker, EXIT_KIND_CRASHED);
    rig_assert_answer(rig, call, MW_OK, true);
}

/* The supervisor keeps a worker that it has handed over until it hears who is to blame. */
static void a_worker_whose_channel_never_opened_is_accounted_for(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = rig->workers;

    rig_route(rig, 1);
    worker->id = ++rig->last_worker;
    workers_add(&rig->core, &(struct worker_spec){worker->id, "a", 1, 0, 1});
    rig_abort(rig, worker, EXIT_KIND_CORRUPT, 0);
    assert_int_equal(worker->blame.worker, worker->id);
    assert_false(worker->blame.had_work);
}

static void only_the_holder_is_blamed(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "wait", 0)->deferred = true;
    rig_route(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    for (int i = 0; i < 3; i++)
        rig_send(rig, 0, "wait", 0);
    rig_start(rig, worker);
    rig_start(rig, worker);
    rig_reap(rig, worker, EXIT_KIND_CRASHED);
    rig_assert_answer(rig, 0, MW_WORKER_LOST, true);
    rig_assert_answer(rig, 1, MW_CRASHED, true);
    assert_int_equal(rig_serve_one(rig, rig_spawn(rig, 0), 0), 2);
}

static void a_retry_waits_until_the_old_worker_is_dead(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "safe", 0)->idempotent = true;
    rig_route(rig, 2);
    struct rig_worker *spare = rig_spawn(rig, 0);
    struct rig_worker *wedged = rig_spawn(rig, 0);
    int call = rig_send(rig, 0, "safe", 0);
    uint64_t attempt = rig_start(rig, wedged).attempt;
    rig_advance(rig, SECOND - 1);
    assert_false(wedged->overdue);
    rig_advance(rig, 1);
    assert_true(wedged->overdue);
    rig_abort(rig, wedged, EXIT_KIND_WEDGED, attempt);
    rig_advance(rig, 600 * MILLISECOND);
    assert_int_equal(rig_start_next(rig, spare).attempt, 0);
    rig_reap(rig, wedged, EXIT_KIND_WEDGED);
    assert_int_equal(rig_start(rig, spare).call, call);
    rig_reap(rig, spare, EXIT_KIND_CRASHED);
    rig_assert_answer(rig, call, MW_CRASHED, true);
}

static void a_retry_gives_up_on_a_worker_that_will_not_die(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "safe", 0)->idempotent = true;
    rig_route(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    int call = rig_send(rig, 0, "safe", 0);
    uint64_t attempt = rig_start(rig, worker).attempt;
    rig_advance(rig, SECOND);
    rig_abort(rig, worker, EXIT_KIND_WEDGED, attempt);
    rig_advance(rig, SECOND);
    rig_assert_answer(rig, call, MW_WEDGED, true);
}

static void a_freeze_is_not_held_against_an_attempt(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "slow", 0);
    rig_route(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_send(rig, 0, "slow", 0);
    rig_start(rig, worker);
    rig->core.now_ns += 60 * SECOND;
    core_allow_for_freeze(&rig->core, 60 * SECOND);
    rig_advance(rig, 900 * MILLISECOND);
    assert_false(worker->overdue);
    rig_advance(rig, 100 * MILLISECOND);
    assert_true(worker->overdue);
}

static void a_deferred_handler_that_never_lets_go_costs_its_worker(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "wait", 0)->deferred = true;
    rig_route(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    int call = rig_send(rig, 0, "wait", 0);
    rig_start(rig, worker);
    page_rest(channel_page(worker->channel));
    rig_advance(rig, SECOND);
    rig_assert_answer(rig, call, MW_TIMEOUT, true);
    assert_control(worker, RECORD_CANCEL, MW_OK);
    assert_false(worker->retiring);
    rig_advance(rig, SECOND);
    assert_true(worker->retiring && worker->drained && !worker->overdue);
}

static void a_limited_method_leaves_workers_for_others(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "limited", 0)->max_in_flight = 1;
    rig_method(rig, "slow", 0);
    rig_route(rig, 2);
    struct rig_worker *second = rig_spawn(rig, 0);
    struct rig_worker *first = rig_spawn(rig, 0);
    rig_send(rig, 0, "limited", 0);
    int held_back = rig_send(rig, 0, "limited", 0);
    int other = rig_send(rig, 0, "slow", 0);
    uint64_t attempt = rig_start(rig, first).attempt;
    assert_int_equal(rig_serve_one(rig, second, SECOND), other);
    /* A cancelled attempt keeps its slot until the worker lets go. */
    rig_cancel(rig, 0);
    rig_advance(rig, 10 * MILLISECOND);
    assert_int_equal(rig_start_next(rig, second).attempt, 0);
    rig_finish(first, attempt, SECOND);
    assert_int_equal(rig_start(rig, first).call, held_back);
}

static void throttling_doubles_and_shares_one_queue_timeout(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "cloud", 0);
    rig_route(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    int call = rig_send(rig, 0, "cloud", 0);
    for (int64_t wait_ns = 250 * MILLISECOND; wait_ns <= SECOND; wait_ns *= 2) {
        rig_publish(worker, RECORD_THROTTLED, rig_start(rig, worker).attempt, NO_SPAN, NO_SPAN);
        rig_advance(rig, wait_ns - 1);
        assert_int_equal(rig_start_next(rig, worker).attempt, 0);
        rig_advance(rig, 1);
    }
    rig_publish(worker, RECORD_THROTTLED, rig_start(rig, worker).attempt, NO_SPAN, NO_SPAN);
    rig_advance(rig, 250 * MILLISECOND);
    rig_assert_answer(rig, call, MW_OVERLOADED, true);
}

static void a_deadlock_across_pools_refuses_only_the_newest_call(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "left", 0);
    rig_method(rig, "right", 1);
    rig_route(rig, 1);
    struct rig_worker *left = rig_spawn(rig, 0);
    struct rig_worker *right = rig_spawn(rig, 1);
    rig_send(rig, 0, "left", 0);
    rig_send(rig, 0, "right", 0);
    uint64_t on_left = rig_start(rig, left).attempt;
    uint64_t on_right = rig_start(rig, right).attempt;
    rig_call_from(left, 1, on_left, "right");
    rig_advance(rig, 50 * MILLISECOND);
    assert_control(left, 0, MW_OK);
    rig_call_from(right, 1, on_right, "left");
    rig_advance(rig, 2 * MILLISECOND);
    assert_control(right, RECORD_CALL_ERROR, MW_DEADLOCK);
    rig_finish(right, on_right, 0);
    rig_serve_one(rig, right, 0);
    assert_control(left, RECORD_CALL_RESULT, MW_OK);
}

static void a_pool_that_can_grow_asks_for_a_worker_instead(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "self", 0);
    rig_route(rig, 2);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_send(rig, 0, "self", 0);
    rig_call_from(worker, 1, rig_start(rig, worker).attempt, "self");
    rig_advance(rig, 50 * MILLISECOND);
    assert_control(worker, 0, MW_OK);
    assert_int_equal(rig->pressure, 1);
    /* If none comes, the call ends in time for its parent to answer. */
    rig_advance(rig, 900 * MILLISECOND);
    assert_control(worker, RECORD_CALL_ERROR, MW_TIMEOUT);
}

static void a_slow_subscriber_is_told_exactly_what_it_missed(void **state)
{
    struct rig *rig = *state;

    rig_send_builtin(rig, 0, "event.subscribe", span_of("\x91\xa1*"));
    connection_set_unsent(&rig->clients[0], 8 * MIB);
    for (int i = 0; i < 7; i++)
        events_fire(&rig->core, span_of("tag"), span_of("\xc0"));
    assert_int_equal(rig->events + rig->missed, 0);
    connection_set_unsent(&rig->clients[0], 0);
    events_fire(&rig->core, span_of("tag"), span_of("\xc0"));
    assert_int_equal(rig->missed, 7);
    assert_int_equal(rig->events, 1);
}

static void queued_requests_follow_new_routes(void **state)
{
    struct rig *rig = *state;
    int moved = rig_send(rig, 0, "moved", 0);
    int removed = rig_send(rig, 0, "removed", 0);

    rig_method(rig, "moved", 0)->max_in_flight = 1;
    rig_method(rig, "removed", 0);
    rig_route(rig, 1);
    rig->methods[0].pool = 1;
    rig->method_count = 1;
    rig_route(rig, 1);
    rig_assert_answer(rig, removed, MW_NOT_FOUND, false);
    assert_int_equal(rig_serve_one(rig, rig_spawn(rig, 1), 0), moved);
}

static void percentiles_are_within_a_bucket(UNUSED void **state)
{
    static struct stats stats;

    for (int64_t ms = 1; ms <= 1000; ms++)
        stats_record(&stats, MW_OK, ms * MILLISECOND, SECOND);
    assert_in_range(stats_latency_ns(&stats, 0.5, SECOND), 500 * MILLISECOND, 563 * MILLISECOND);
    assert_int_equal(stats_latency_ns(&stats, 1, SECOND), SECOND);
    assert_int_equal(stats_latency_ns(&stats, 0.5, 120 * SECOND), 0);
}

static void pools_keep_the_routes_order_whichever_booted_first(void **state)
{
    struct rig *rig = *state;

    routes_set_health(&rig->core, &(struct pool_health){"b", 1, 1});
    rig_route(rig, 1);

    const struct pool *first = TAILQ_FIRST(&rig->core.pools);
    assert_string_equal(first->spec.name, "a");
    assert_string_equal(TAILQ_NEXT(first, entry)->spec.name, "b");
}

static void describe_timeout(struct rig *rig, struct rig_worker *worker, uint64_t attempt,
                             int64_t timeout_ns)
{
    const struct describe_head head = {.timeout_ns = timeout_ns};

    rig_publish(worker, RECORD_DESCRIBE, attempt, SPAN_OF(head), NO_SPAN);
    rig_settle(rig);
}

static void each_described_timeout_counts_from_the_start_and_can_lift_a_suspicion(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "work", 0);
    rig_route(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_send(rig, 0, "work", 0);
    const uint64_t attempt = rig_start(rig, worker).attempt;

    describe_timeout(rig, worker, attempt, 100 * MILLISECOND);
    rig_advance(rig, 100 * MILLISECOND - 1);
    assert_false(worker->overdue);
    rig_advance(rig, 1);
    assert_true(worker->overdue);
    describe_timeout(rig, worker, attempt, 60 * SECOND);
    assert_false(worker->overdue);
    describe_timeout(rig, worker, attempt, 5 * SECOND);
    rig_advance(rig, 4900 * MILLISECOND - 1);
    assert_false(worker->overdue);
    rig_advance(rig, 1);
    assert_true(worker->overdue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(clients_take_turns),
        RIGGED(a_full_queue_costs_the_client_that_filled_it),
        RIGGED(offers_behind_a_blocked_request_move_in_order),
        RIGGED(blocking_work_keeps_away_from_deferred_work),
        RIGGED(an_answer_published_before_a_death_is_delivered),
        RIGGED(a_worker_whose_channel_never_opened_is_accounted_for),
        RIGGED(only_the_holder_is_blamed),
        RIGGED(a_retry_waits_until_the_old_worker_is_dead),
        RIGGED(a_retry_gives_up_on_a_worker_that_will_not_die),
        RIGGED(each_described_timeout_counts_from_the_start_and_can_lift_a_suspicion),
        RIGGED(a_freeze_is_not_held_against_an_attempt),
        RIGGED(a_deferred_handler_that_never_lets_go_costs_its_worker),
        RIGGED(a_limited_method_leaves_workers_for_others),
        RIGGED(throttling_doubles_and_shares_one_queue_timeout),
        RIGGED(a_deadlock_across_pools_refuses_only_the_newest_call),
        RIGGED(a_pool_that_can_grow_asks_for_a_worker_instead),
        RIGGED(a_slow_subscriber_is_told_exactly_what_it_missed),
        RIGGED(queued_requests_follow_new_routes),
        RIGGED(pools_keep_the_routes_order_whichever_booted_first),
        cmocka_unit_test(percentiles_are_within_a_bucket),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
