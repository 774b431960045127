/* test_stop_policy.c: what a stop waits for, and for how long, on a fake clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "router_rig.h"

#define TIMEOUT_NS (600 * SECOND)

/* Pool "a" has "once" and the idempotent "again"; pool "b" is a service, and has "keep". */
static struct rig_worker *route(struct rig *rig)
{
    rig_method(rig, "once", 0);
    rig_method(rig, "again", 0)->idempotent = true;
    rig_method(rig, "keep", 1)->deferred = true;
    for (size_t i = 0; i < rig->method_count; i++)
        rig->methods[i].timeout_ns = TIMEOUT_NS;
    rig_route(rig, 4);
    routes_set_health(&rig->core, &(struct pool_health){"b", 1, 1, .service = true});
    return rig_spawn(rig, 1);
}

static uint64_t start_job(struct rig *rig, struct rig_worker *store, const char *method,
                          struct rig_worker **worker)
{
    *worker = rig_spawn(rig, 0);
    rig_start_job_from(store, (*worker)->id, method, method, 0);
    return rig_start(rig, *worker).attempt;
}

static void stop(struct rig *rig, int64_t shutdown_ns)
{
    stop_refuse_work(&rig->core, &(struct stop_terms){shutdown_ns});
    rig_settle(rig);
}

static void assert_control(struct rig_worker *worker, uint32_t type, enum mw_code code)
{
    enum mw_code got = MW_OK;
    uint64_t id;

    assert_int_equal(rig_next_control(worker, &id, &got), type);
    assert_int_equal(got, code);
}

static void a_job_and_an_idempotent_call_get_their_own_timeouts(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *store = route(rig), *worker;
    const uint64_t job = start_job(rig, store, "once", &worker);
    struct rig_worker *other = rig_spawn(rig, 0);

    rig_advance(rig, SECOND);
    const int call = rig_send(rig, 0, "again", 0);
    const uint64_t attempt = rig_start(rig, other).attempt;
    stop(rig, NEVER);
    assert_int_equal(rig->awaited.calls, 1);
    assert_int_equal(rig->awaited.jobs, 1);
    assert_int_equal(rig->awaited.due_ns, rig->core.now_ns + TIMEOUT_NS);
    assert_string_equal(rig->awaited.method, "again");

    rig_advance(rig, TIMEOUT_NS - 2 * SECOND);
    rig_finish(worker, job, 0);
    rig_settle(rig);
    assert_control(store, RECORD_CALL_RESULT, MW_OK);
    assert_false(rig->quiet);
    rig_finish(other, attempt, 0);
    rig_settle(rig);
    rig_assert_answer(rig, call, MW_OK, true);
    assert_true(rig->quiet);
}

static void an_idempotent_job_is_cut_short_after_30_s_and_is_no_success(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *store = route(rig), *worker;
    const uint64_t job = start_job(rig, store, "again", &worker);

    rig_advance(rig, 100 * SECOND);
    stop(rig, NEVER);
    assert_int_equal(rig->awaited.due_ns, rig->core.now_ns + 30 * SECOND);
    rig_advance(rig, 30 * SECOND - 1);
    assert_control(worker, 0, MW_OK);
    rig_advance(rig, 1);
    assert_control(worker, RECORD_CANCEL, MW_OK);
    assert_false(rig->quiet);
    rig_finish(worker, job, 0);
    rig_settle(rig);
    assert_control(store, RECORD_CALL_ERROR, MW_WORKER_LOST);
    assert_true(rig->quiet);
    assert_false(worker->cut_short);
}

static void handlers_that_ignore_the_cut_lose_their_workers_while_others_go_on(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *store = route(rig), *patient, *deaf;

    start_job(rig, store, "once", &patient);
    const uint64_t job = start_job(rig, store, "again", &deaf);
    struct rig_worker *callee = rig_spawn(rig, 0);
    rig_call_from(deaf, 1, job, "once");
    rig_start(rig, callee);
    stop(rig, NEVER);
    rig_advance(rig, 31 * SECOND - 1);
    assert_false(deaf->cut_short || callee->cut_short);
    rig_advance(rig, 1);
    assert_true(deaf->cut_short && callee->cut_short);
    assert_false(patient->cut_short || rig->quiet);
    assert_control(store, 0, MW_OK);
    rig_reap(rig, deaf, EXIT_KIND_CLOSED);
    assert_control(store, RECORD_CALL_ERROR, MW_WORKER_LOST);
}

static void with_a_shutdown_timeout_an_idempotent_job_gets_all_of_it(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *store = route(rig), *worker;

    start_job(rig, store, "again", &worker);
    stop(rig, rig->core.now_ns + 100 * SECOND);
    assert_int_equal(rig->awaited.due_ns, rig->core.now_ns + 100 * SECOND);
    rig_advance(rig, 100 * SECOND);
    assert_control(worker, 0, MW_OK);
    assert_false(rig->quiet);
    stop_abandon_work(&rig->core);
    assert_control(worker, RECORD_CANCEL, MW_OK);
    assert_true(rig->quiet);
}

static void a_worker_that_the_watchdog_spares_is_not_awaited_for_ever(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *store = route(rig), *worker;

    start_job(rig, store, "once", &worker);
    stop(rig, NEVER);
    rig_advance(rig, TIMEOUT_NS + rig->pools[0].close_timeout_ns);
    assert_true(rig->quiet);
}

static void services_go_on_to_the_last_and_are_not_awaited(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *store = route(rig);
    const int waiting = rig_send(rig, 0, "keep", 0);

    rig_start(rig, store);
    stop(rig, NEVER);
    assert_true(rig->quiet);
    assert_int_equal(rig->calls[waiting].answers, 0);
    rig_assert_answer(rig, rig_send(rig, 0, "once", 0), MW_UNAVAILABLE, false);

    const int late = rig_send(rig, 0, "keep", 0);
    assert_int_equal(rig_serve_one(rig, store, 0), late);
    stop_refuse_services(&rig->core);
    rig_assert_answer(rig, rig_send(rig, 0, "keep", 0), MW_UNAVAILABLE, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(a_job_and_an_idempotent_call_get_their_own_timeouts),
        RIGGED(an_idempotent_job_is_cut_short_after_30_s_and_is_no_success),
        RIGGED(handlers_that_ignore_the_cut_lose_their_workers_while_others_go_on),
        RIGGED(with_a_shutdown_timeout_an_idempotent_job_gets_all_of_it),
        RIGGED(a_worker_that_the_watchdog_spares_is_not_awaited_for_ever),
        RIGGED(services_go_on_to_the_last_and_are_not_awaited),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
