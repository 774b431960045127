/* test_service_door.c: a service's callers are the router's own, as a stream's are. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "router/core/router_rig.h"

#define EVERY_TAG span_of("\x91\xa1*")

static struct rig *serve_slow(void **state, const char *allow)
{
    struct rig *rig = *state;

    rig_method(rig, "slow", 0);
    rig_route(rig, 1);
    rig_listen(rig, allow, false);
    return rig;
}

static int relay(struct rig *rig, uint32_t connection, const char *caller, const char *method)
{
    int call = rig_relay(rig, (struct rig_relay){connection, caller, method});

    rig_settle(rig);
    return call;
}

static int compose(struct rig *rig, uint32_t connection, const char *method)
{
    int call = rig_relay(rig, (struct rig_relay){connection, "x", method, EVERY_TAG, true});

    rig_settle(rig);
    return call;
}

static void a_caller_has_one_turn_however_many_connections(void **state)
{
    struct rig *rig = serve_slow(state, NULL);

    for (uint32_t connection = 1; connection <= 10; connection++)
        relay(rig, connection, "greedy", "slow");
    int modest = relay(rig, 1, "modest", "slow");
    int streamed = rig_send(rig, 0, "slow", 0);
    struct rig_worker *worker = rig_spawn(rig, 0);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), 0);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), modest);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), streamed);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), 1);
}

static void a_full_queue_costs_the_caller_that_filled_it(void **state)
{
    struct rig *rig = serve_slow(state, NULL);

    for (uint32_t connection = 1; connection <= 100; connection++)
        relay(rig, connection, "greedy", "slow");
    int modest = relay(rig, 101, "modest", "slow");
    rig_assert_answer(rig, 99, MW_OVERLOADED, false);
    assert_int_equal(rig->calls[modest].answers, 0);
}

static void a_slow_reader_holds_up_only_its_own_connection(void **state)
{
    struct rig *rig = serve_slow(state, NULL);
    int before = relay(rig, 1, "x", "slow");

    rig_credit(rig, 1, -8 * (int64_t)MIB);
    int during = relay(rig, 1, "x", "slow");
    int beside = relay(rig, 2, "x", "slow");
    struct rig_worker *worker = rig_spawn(rig, 0);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), beside);
    assert_int_equal(rig_start_next(rig, worker).attempt, 0);
    rig_credit(rig, 1, 8 * (int64_t)MIB);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), before);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), during);
}

static void a_service_that_falls_behind_holds_up_all_its_connections(void **state)
{
    struct rig *rig = serve_slow(state, NULL);
    struct connection *carrier = &worker_find(&rig->core, rig->service->id)->connection;
    int first = relay(rig, 1, "x", "slow");

    connection_set_unsent(carrier, 32 * MIB);
    relay(rig, 2, "y", "slow");
    int streamed = rig_send(rig, 0, "slow", 0);
    struct rig_worker *worker = rig_spawn(rig, 0);
    assert_int_equal(rig_serve_one(rig, worker, SECOND), streamed);
    assert_int_equal(rig_start_next(rig, worker).attempt, 0);
    connection_set_unsent(carrier, 0);
    rig_serve_one(rig, worker, SECOND);
    rig_serve_one(rig, worker, SECOND);
    rig_assert_answer(rig, first, MW_OK, true);
}

static void callers_keep_their_turns_however_often_their_service_falls_behind(void **state)
{
    struct rig *rig = serve_slow(state, NULL);
    struct connection *carrier = &worker_find(&rig->core, rig->service->id)->connection;
    int modest = relay(rig, 1, "modest", "slow");

    for (uint32_t connection = 2; connection <= 10; connection++)
        relay(rig, connection, "greedy", "slow");
    connection_set_unsent(carrier, 32 * MIB);
    connection_set_unsent(carrier, 0);
    assert_int_equal(rig_serve_one(rig, rig_spawn(rig, 0), SECOND), modest);
}

static void a_full_queue_costs_the_same_caller_while_the_service_is_behind(void **state)
{
    struct rig *rig = serve_slow(state, NULL);
    struct connection *carrier = &worker_find(&rig->core, rig->service->id)->connection;

    connection_set_unsent(carrier, 32 * MIB);
    for (uint32_t connection = 1; connection <= 99; connection++)
        relay(rig, connection, "greedy", "slow");
    relay(rig, 100, "modest", "slow");
    int second = relay(rig, 100, "modest", "slow");
    rig_assert_answer(rig, 98, MW_OVERLOADED, false);
    assert_int_equal(rig->calls[second].answers, 0);
}

static void a_connection_that_is_behind_gets_no_more_long_answers(void **state)
{
    struct rig *rig = serve_slow(state, NULL);

    rig_assert_answer(rig, relay(rig, 1, "x", "pool.methods"), MW_OK, true);
    rig_credit(rig, 1, -8 * (int64_t)MIB);
    rig_assert_answer(rig, relay(rig, 1, "x", "pool.methods"), MW_OVERLOADED, false);
    rig_assert_answer(rig, relay(rig, 2, "x", "pool.methods"), MW_OK, true);
}

static void after_a_costly_turn_other_calls_go_past_costly_ones(void **state)
{
    struct rig *rig = serve_slow(state, NULL);

    rig->core.effort += SECOND;
    assert_false(service_take_deferred(&rig->services, &rig->core));
    int costly = relay(rig, 1, "x", "pool.methods");
    int behind = relay(rig, 1, "x", "no.such");
    int left = relay(rig, 2, "x", "pool.methods");
    rig_assert_answer(rig, relay(rig, 3, "y", "no.such"), MW_NOT_FOUND, false);
    assert_int_equal(rig->calls[costly].answers + rig->calls[behind].answers, 0);
    rig_hang_up(rig, 2);
    rig_settle(rig);
    assert_false(service_take_deferred(&rig->services, &rig->core));
    rig_settle(rig);
    rig_assert_answer(rig, costly, MW_OK, true);
    rig_assert_answer(rig, behind, MW_NOT_FOUND, false);
    assert_int_equal(rig->calls[left].answers + rig->services.held_bytes, 0);
}

static void a_hang_up_cancels_only_that_connection(void **state)
{
    struct rig *rig = serve_slow(state, NULL);
    int left = relay(rig, 1, "x", "slow");
    int stayed = relay(rig, 2, "x", "slow");

    rig_hang_up(rig, 1);
    rig_settle(rig);
    assert_int_equal(rig_serve_one(rig, rig_spawn(rig, 0), SECOND), stayed);
    assert_int_equal(rig->calls[left].answers + rig->core.unanswered, 0);
}

static void a_lost_service_takes_its_connections_along(void **state)
{
    struct rig *rig = serve_slow(state, NULL);

    relay(rig, 1, "x", "slow");
    compose(rig, 2, "event.subscribe");
    rig_replace_service(rig);
    assert_int_equal(rig->core.unanswered, 0);
    assert_true(TAILQ_EMPTY(&rig->core.subscribers));
}

static void an_event_crosses_the_ring_once(void **state)
{
    struct rig *rig = serve_slow(state, NULL);

    for (uint32_t connection = 1; connection <= 5; connection++)
        compose(rig, connection, "event.subscribe");
    rig_credit(rig, 5, -16 * (int64_t)MIB);
    rig_settle(rig);
    events_fire(&rig->core, span_of("tag"), span_of("\xc0"));
    rig_credit(rig, 5, 16 * (int64_t)MIB);
    rig_settle(rig);
    assert_int_equal(rig->events, 4);
    assert_int_equal(rig->event_copies, 1);
    assert_int_equal(rig->missed, 1);
}

static void the_listeners_list_holds_for_its_callers(void **state)
{
    struct rig *rig = serve_slow(state, "s*");

    rig_assert_answer(rig, relay(rig, 1, "x", "other"), MW_DENIED, false);
    rig_assert_answer(rig, relay(rig, 1, "x", "pool.methods"), MW_DENIED, false);
    rig_assert_answer(rig, compose(rig, 1, "pool.status"), MW_DENIED, false);
    rig_assert_answer(rig, compose(rig, 1, "event.subscribe"), MW_DENIED, false);
    rig_assert_answer(rig, compose(rig, 1, "pool.methods"), MW_OK, true);
}

static void only_the_service_may_act_on_its_connection(void **state)
{
    struct rig *rig = serve_slow(state, "*");

    rig_assert_answer(rig, relay(rig, 1, "x", "pool.cancel"), MW_DENIED, false);
    rig_assert_answer(rig, relay(rig, 1, "x", "event.subscribe"), MW_DENIED, false);
    rig_assert_answer(rig, relay(rig, 1, "x", "pool.status"), MW_DENIED, false);
    rig_assert_answer(rig, compose(rig, 1, "pool.status"), MW_OK, true);
}

static void a_listeners_own_methods_are_for_its_callers_alone(void **state)
{
    struct rig *rig = *state;

    rig_method(rig, "job.get", 0);
    rig_method(rig, "event.history", 0);
    rig_method(rig, "job.get", 1)->listeners_own = true;
    rig_route(rig, 1);
    routes_set_health(&rig->core, &(struct pool_health){"a", 1, 1, .service = true});
    rig_listen(rig, NULL, true);
    struct rig_worker *store = rig_spawn(rig, 0);
    int shared = relay(rig, 1, "x", "job.get");
    int local = rig_send(rig, 0, "job.get", 0);
    assert_int_equal(rig_serve_one(rig, rig->service, SECOND), shared);
    assert_int_equal(rig_serve_one(rig, store, SECOND), local);
    rig_assert_answer(rig, relay(rig, 1, "x", "event.history"), MW_DENIED, false);
}

static void a_worker_with_no_listener_can_open_no_connection(void **state)
{
    struct rig *rig = serve_slow(state, NULL);
    struct rig_worker *worker = rig_spawn(rig, 0);
    const struct door_head head = {0};

    rig_publish(worker, RECORD_DOOR_CALL, door_id(1, 0), SPAN_OF(head), span_of("\x90"));
    rig_settle(rig);
    assert_int_equal(worker->suspicion.kind, OVERDUE_CORRUPT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(a_caller_has_one_turn_however_many_connections),
        RIGGED(a_full_queue_costs_the_caller_that_filled_it),
        RIGGED(a_slow_reader_holds_up_only_its_own_connection),
        RIGGED(a_service_that_falls_behind_holds_up_all_its_connections),
        RIGGED(callers_keep_their_turns_however_often_their_service_falls_behind),
        RIGGED(a_full_queue_costs_the_same_caller_while_the_service_is_behind),
        RIGGED(a_connection_that_is_behind_gets_no_more_long_answers),
        RIGGED(after_a_costly_turn_other_calls_go_past_costly_ones),
        RIGGED(a_hang_up_cancels_only_that_connection),
        RIGGED(a_lost_service_takes_its_connections_along),
        RIGGED(an_event_crosses_the_ring_once),
        RIGGED(the_listeners_list_holds_for_its_callers),
        RIGGED(only_the_service_may_act_on_its_connection),
        RIGGED(a_listeners_own_methods_are_for_its_callers_alone),
        RIGGED(a_worker_with_no_listener_can_open_no_connection),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
