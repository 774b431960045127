/* test_job_verdicts.c: one job on a fake clock. Seeded handlers fail, pools refuse it, servers stop
 * and die, and its owner cancels and retries it; the verdicts must keep the promises of the manual,
 * which this checks by an account of its own of what has really run. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>

#include "services/jobs/engine/verdict.h"
#include "wire/read.h"

enum {
    SEEDS = 5000,
    TROUBLED_STEPS = 200,
    CALM_STEPS = 10,
    ROOM_BYTES = 300,
};

static const char large[2 * ROOM_BYTES] = {(char)0xc5, 0x02, 0x55};
static const struct span small_value = {"\x07", 1}, large_value = {large, sizeof(large)};
static const struct span plain_error = {"\x80", 1};

/* Since the submit, or the last job.retry. */
struct round {
    int runs, ends;
    int handler_errors, stops;
    bool may_have_worked; /* a run has ended in anything but its handler's own error */
    bool has_returned;
    int64_t not_before_ms;
};

struct world {
    unsigned short seed[3];
    int64_t now_ms;
    struct job job;
    struct buf space;
    bool idempotent;
    int64_t pool_retries;

    struct round round;
    int64_t attempt_in_flight; /* its number, or 0 */
    bool is_disowned;          /* that attempt's job has been cancelled */
};

static unsigned ends_seen[JOB_STATE_COUNT], repeats_seen;

static int pick(struct world *world, int count)
{
    return (int)(nrand48(world->seed) % count);
}

static bool fits(const struct job *job)
{
    return job->progress.size + job->result.size + job->error.size <= ROOM_BYTES;
}

static bool has_error(const struct job *job, const char *code)
{
    struct span value, text;

    return read_member(job->error, "code", &value) && read_str(&value, &text) &&
           span_is(text, code);
}

static void check_record(const struct job *job)
{
    assert_true(fits(job));
    assert_int_equal(job_has_ended(job), job->ended != 0);
    assert_true(job->state == JOB_CANCELLED || (job->state == JOB_DONE) == (job->result.size > 0));
    assert_true(job->state == JOB_QUEUED || job->due == 0);
    assert_int_equal(job->attempts > 0, job->started != 0);
    if (job_has_ended(job))
        assert_int_equal(job->state != JOB_DONE, job->error.size > 0);
}

/* Each event is put twice, as a driver does that has met its own change after a conflict. */
static bool apply(struct world *world, struct job_event event)
{
    struct job *job = &world->job;
    const bool had_ended = job_has_ended(job);
    const enum job_state state = job->state;

    event.fits = fits;
    event.size_limit = "the room";

    const bool changed = job_verdict(job, &event, world->now_ms, &world->space);
    assert_false(job_verdict(job, &event, world->now_ms, &world->space));
    assert_true(!had_ended || job->state == state || event.kind == JOB_RETRY);
    check_record(job);
    if (!had_ended && job_has_ended(job)) {
        assert_int_equal(++world->round.ends, 1);
        ends_seen[job->state]++;
    }
    return changed;
}

static void offer_slot(struct world *world)
{
    const bool was_queued = world->job.state == JOB_QUEUED;

    apply(world, (struct job_event){JOB_START, .is_held = world->attempt_in_flight != 0,
                                    .idempotent = world->idempotent});
    if (!was_queued || world->job.state != JOB_RUNNING)
        return;
    assert_int_equal(world->attempt_in_flight, 0);
    assert_true(world->now_ms >= world->round.not_before_ms);
    assert_int_equal(world->job.progress.size, 0);
    world->attempt_in_flight = world->job.attempts;
    world->is_disowned = false;
}

static void count_run(struct world *world)
{
    struct round *round = &world->round;

    repeats_seen += round->runs > 0;
    assert_false(round->has_returned);
    if (!world->idempotent) {
        assert_false(round->may_have_worked);
        assert_true(round->runs <= world->job.retries);
    }
    assert_true(round->runs++ <=
                world->job.retries + world->pool_retries + LOST_SERVERS_MAX - 1 + round->stops);
}

static void end_attempt(struct world *world, struct job_event event)
{
    const bool keeps_result = world->job.state == JOB_CANCELLED && event.result.size > 0 &&
                              event.result.size <= ROOM_BYTES / 2;

    event.attempt = world->attempt_in_flight;
    event.idempotent = world->idempotent;
    event.pool_retries = world->pool_retries;
    world->attempt_in_flight = 0;
    assert_int_equal(apply(world, event), !world->is_disowned || keeps_result);
    if (keeps_result)
        assert_true(span_equal(world->job.result, event.result));
}

static void refuse_for_now(struct world *world)
{
    static const enum mw_code codes[] = {MW_OVERLOADED, MW_UNAVAILABLE, MW_QUARANTINED,
                                         MW_TIMEOUT,    MW_NOT_FOUND,   MW_TOO_LARGE};
    const enum mw_code code = codes[pick(world, COUNT_OF(codes))];
    const struct job_event event = {
        JOB_ANSWER,
        .code = code,
        .error = code != MW_TOO_LARGE ? plain_error : (struct span){0},
        .starts = code == MW_OVERLOADED && pick(world, 2), /* it was throttled */
        .stopping = pick(world, 2),
    };
    const int64_t attempts = world->job.attempts;

    end_attempt(world, event);
    assert_true(job_pause_ms(&event) > 0 || code == MW_TIMEOUT);
    if (world->is_disowned)
        return;
    assert_int_equal(world->job.state, JOB_QUEUED);
    assert_int_equal(world->job.attempts, attempts - 1 + event.starts);
}

static void check_after_run(struct world *world, const struct job_event *event)
{
    const struct job *job = &world->job;
    struct round *round = &world->round;
    const bool is_success = event->kind == JOB_ANSWER && event->code == MW_OK;
    const bool is_own_error = event->code == MW_HANDLER && !event->result_is_lost;
    const bool is_cut_by_stop =
        event->stopping &&
        (event->kind == JOB_LOSS || event->code == MW_WORKER_LOST || event->code == MW_UNAVAILABLE);

    assert_int_equal(job->state == JOB_DONE, is_success && event->result.size <= ROOM_BYTES);
    if (is_success && job->state != JOB_DONE)
        assert_true(has_error(job, "too_large"));
    if (is_cut_by_stop)
        assert_int_equal(job->state, world->idempotent ? JOB_QUEUED : JOB_FAILED);
    if (is_own_error && !world->idempotent)
        assert_int_equal(job->state == JOB_QUEUED, round->handler_errors < job->retries);
    if (is_own_error)
        round->not_before_ms = world->now_ms + (job->backoff_ms << round->handler_errors++);
    round->stops += is_cut_by_stop;
    round->may_have_worked |= !is_own_error;
    round->has_returned |= is_success || event->result_is_lost;
}

static void run(struct world *world, struct job_event event)
{
    event.started = event.kind == JOB_ANSWER;
    if (event.kind == JOB_ANSWER && event.code != MW_OK)
        event.error = plain_error;
    if (!world->is_disowned)
        count_run(world);
    end_attempt(world, event);
    if (!world->is_disowned)
        check_after_run(world, &event);
}

static void run_into_trouble(struct world *world)
{
    static const struct job_event troubles[] = {
        {JOB_ANSWER, .code = MW_HANDLER},
        {JOB_ANSWER, .code = MW_HANDLER},
        {JOB_ANSWER, .code = MW_HANDLER, .result_is_lost = true},
        {JOB_ANSWER, .code = MW_TIMEOUT},
        {JOB_ANSWER, .code = MW_CRASHED},
        {JOB_ANSWER, .code = MW_WEDGED},
        {JOB_ANSWER, .code = MW_WORKER_LOST},
        {JOB_ANSWER, .code = MW_WORKER_LOST, .stopping = true},
        {JOB_ANSWER, .code = MW_UNAVAILABLE, .stopping = true},
        {JOB_ANSWER, .result = {large, sizeof(large)}},
        {JOB_LOSS},
        {JOB_LOSS},
        {JOB_LOSS, .stopping = true},
    };
    struct job_event event = troubles[pick(world, COUNT_OF(troubles))];

    event.progress = pick(world, 4) == 0 ? large_value : small_value;
    run(world, event);
}

static void cancel(struct world *world)
{
    const bool had_ended = job_has_ended(&world->job);

    assert_int_equal(apply(world, (struct job_event){JOB_CANCEL}), !had_ended);
    if (had_ended)
        return;
    assert_true(has_error(&world->job, "cancelled"));
    world->is_disowned = true;
}

static void retry(struct world *world)
{
    const bool may = world->job.state == JOB_FAILED || world->job.state == JOB_CANCELLED;

    assert_int_equal(apply(world, (struct job_event){JOB_RETRY}), may);
    if (may)
        world->round = (struct round){0};
}

static void take_troubled_step(struct world *world)
{
    const int choice = pick(world, 40);

    world->now_ms += pick(world, 400);
    if (choice == 0)
        cancel(world);
    else if (choice < 5)
        retry(world);
    else if (choice < 20 || world->attempt_in_flight == 0)
        offer_slot(world);
    else if (choice < 25)
        refuse_for_now(world);
    else if (choice < 39)
        run_into_trouble(world);
    else
        run(world, (struct job_event){JOB_ANSWER, .result = small_value});
}

static void simulate(unsigned seed)
{
    struct world world = {{(unsigned short)seed, (unsigned short)(seed >> 16), 1}, .now_ms = 1};

    world.idempotent = pick(&world, 2);
    world.pool_retries = pick(&world, 8);
    world.job.retries = pick(&world, 4);
    world.job.backoff_ms = pick(&world, 300);
    world.job.due = world.round.not_before_ms = pick(&world, 1000);
    for (int step = 0; step < TROUBLED_STEPS; step++)
        take_troubled_step(&world);
    for (int step = 0; step < CALM_STEPS; step++) {
        world.now_ms += 3600 * SECOND_MS;
        offer_slot(&world);
        if (world.attempt_in_flight != 0)
            run(&world, (struct job_event){JOB_ANSWER, .result = small_value});
    }
    assert_int_equal(world.round.ends, 1);
    buf_release(&world.space);
}

static void test_every_history_keeps_the_promises(void **state UNUSED)
{
    const char *asked = getenv("MWPOOL_SEEDS");
    const unsigned seeds = asked != NULL ? (unsigned)strtoul(asked, NULL, 10) : SEEDS;

    for (unsigned seed = 0; seed < seeds; seed++)
        simulate(seed);
    assert_true(ends_seen[JOB_DONE] && ends_seen[JOB_FAILED] && ends_seen[JOB_CANCELLED]);
    assert_true(repeats_seen > 0);
}

static void test_lost_workers_and_lost_servers_are_counted_apart(void **state UNUSED)
{
    struct world world = {.now_ms = 1, .idempotent = true, .pool_retries = 6};

    for (const char *lost = "swswswswwws"; *lost != '\0'; lost++) {
        assert_int_equal(world.job.state, JOB_QUEUED);
        offer_slot(&world);
        run(&world, *lost == 's' ? (struct job_event){JOB_LOSS}
                                 : (struct job_event){JOB_ANSWER, .code = MW_CRASHED});
    }
    assert_true(world.job.state == JOB_FAILED && has_error(&world.job, "worker_lost"));
    buf_release(&world.space);
}

static void test_the_back_off_doubles_up_to_an_hour(void **state UNUSED)
{
    struct world world = {.now_ms = 1, .job = {.retries = 100, .backoff_ms = 1000}};
    const struct job_event error = {JOB_ANSWER, .code = MW_HANDLER, .started = true,
                                    .error = plain_error};

    for (int64_t i = 0, pause_ms = 1000; i < 100; i++, pause_ms = MIN(2 * pause_ms, 3600000)) {
        offer_slot(&world);
        end_attempt(&world, error);
        assert_int_equal(world.job.due - world.now_ms, pause_ms);
        world.now_ms = world.job.due;
    }
}

static void test_a_lost_job_is_judged_once_its_method_is_known(void **state UNUSED)
{
    for (int idempotent = 0; idempotent <= 1; idempotent++) {
        struct world world = {.now_ms = 1};

        offer_slot(&world);
        end_attempt(&world, (struct job_event){JOB_LOSS, .is_unserved = true});
        assert_int_equal(world.job.state, JOB_QUEUED);
        assert_false(apply(&world, (struct job_event){JOB_START, .is_unserved = true}));
        world.idempotent = idempotent;
        offer_slot(&world);
        assert_int_equal(world.job.state, idempotent ? JOB_RUNNING : JOB_FAILED);
        assert_true(has_error(&world.job, "worker_lost"));
        buf_release(&world.space);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_history_keeps_the_promises),
        cmocka_unit_test(test_lost_workers_and_lost_servers_are_counted_apart),
        cmocka_unit_test(test_a_lost_job_is_judged_once_its_method_is_known),
        cmocka_unit_test(test_the_back_off_doubles_up_to_an_hour),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
