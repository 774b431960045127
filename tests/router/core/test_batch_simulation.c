/* test_batch_simulation.c: the promise for batches of calls and jobs, under seeded random arrivals,
 * poison, stalls, cancels, kills, throttling, reloads and stops. Only poison kills a worker, so any
 * other request that is blamed shows a bug. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "router_rig.h"

enum {
    SEEDS = 40,
    STEPS = 1500,
    WORKERS = 2,
    CONCURRENCY = 4,
    SPLITS = 3, /* from RIG_BATCH_MAX down to 1 */
    JOBS_MAX = 1024,
    FIRST_JOB = RIG_CALLS_MAX, /* jobs are numbered after the calls */
};

/* (retries + 1 + splits) x (queue_timeout + timeout + 250 ms), with the rig's settings. */
#define BOUND_NS ((2 + SPLITS) * (2 * SECOND + SECOND + 250 * MILLISECOND))

struct work {
    const char *method;
    enum mw_code poison; /* MW_CRASHED, MW_WEDGED, or MW_OK for none */
    int runs;            /* that may have had an effect */
    bool ran, is_running;
    enum {
        JOB_RESERVING,
        JOB_RESERVED,
        JOB_SENT,
        JOB_ENDED
    } stage;
};

struct running {
    struct rig_start start; /* attempt 0 for a free place */
    size_t answered;        /* of its members */
    int64_t ends_ns;
};

struct actor {
    struct running running[CONCURRENCY + 1];
    int64_t stopped_until_ns;
    int64_t dies_ns; /* once aborted */
};

struct world {
    struct rig *rig;
    struct rig_worker *store;
    unsigned seed;
    bool calm;
    struct actor actors[WORKERS];
    struct work work[FIRST_JOB + JOBS_MAX];
    int job_count, jobs_ended;
};

static const char *const methods[] = {"safe", "once", "waits", "deferred", "limited"};

static struct {
    int codes[CODE_COUNT];
    int full, mixed, split;
} reached;

static int below(struct world *world, int limit)
{
    return rand_r(&world->seed) % limit;
}

static bool misfortune(struct world *world, int one_in)
{
    return !world->calm && below(world, one_in) == 0;
}

/* Poison in a deferred method would take the worker's other batches with it. */
static void invent(struct world *world, int number)
{
    struct work *work = &world->work[number];

    work->method = methods[below(world, 2) * below(world, COUNT_OF(methods))];
    if (strcmp(work->method, "deferred") != 0 && misfortune(world, 150))
        work->poison = below(world, 4) == 0 ? MW_WEDGED : MW_CRASHED;
}

static void let_go(struct world *world, struct running *running)
{
    for (size_t i = running->answered; i < running->start.member_count; i++)
        world->work[running->start.members[i]].is_running = false;
    *running = (struct running){0};
}

static void replace(struct world *world, size_t index, enum exit_kind kind)
{
    for (size_t i = 0; i <= CONCURRENCY; i++)
        let_go(world, &world->actors[index].running[i]);
    world->actors[index] = (struct actor){0};
    rig_reap(world->rig, &world->rig->workers[index], kind);
    rig_spawn(world->rig, 0);
}

static void begin(struct world *world, struct actor *actor, struct rig_start start)
{
    struct running *running = actor->running;
    size_t jobs = 0;

    while (running->start.attempt != 0)
        assert_true(++running <= actor->running + CONCURRENCY);
    *running = (struct running){start, 0, world->rig->core.now_ns + below(world, 20) * MILLISECOND};
    assert_int_not_equal(start.member_count, 0);
    for (size_t i = 0; i < start.member_count; i++) {
        struct work *work = &world->work[start.members[i]];

        assert_string_equal(work->method, start.method->name);
        assert_false(work->is_running || work->stage == JOB_ENDED);
        work->is_running = work->ran = true;
        assert_in_range(++work->runs, 1, start.method->idempotent ? 2 + SPLITS : 1);
        jobs += start.members[i] >= FIRST_JOB;
        reached.split += work->runs > SPLITS;
    }
    reached.full += start.member_count == RIG_BATCH_MAX;
    reached.mixed += jobs > 0 && jobs < start.member_count;
}

static void throttle(struct world *world, struct rig_worker *worker, struct running *running)
{
    rig_publish(worker, RECORD_THROTTLED, running->start.attempt, NO_SPAN, NO_SPAN);
    for (size_t i = running->answered; i < running->start.member_count; i++)
        world->work[running->start.members[i]].runs--;
}

/* Answers members in order, up to the first poison, which it returns. */
static enum mw_code go_on(struct world *world, struct rig_worker *worker, struct running *running)
{
    const struct error_head failure = {.code = MW_HANDLER, .started = true};

    for (; running->answered < running->start.member_count; running->answered++) {
        struct work *work = &world->work[running->start.members[running->answered]];

        if (work->poison != MW_OK)
            return work->poison;
        if (misfortune(world, 100))
            break;
        rig_finish(worker, running->start.attempt + 1 + running->answered, 0);
        work->is_running = false;
    }
    if (running->answered == running->start.member_count)
        rig_finish(worker, running->start.attempt, MILLISECOND);
    else if (below(world, 10) == 0)
        throttle(world, worker, running);
    else
        rig_publish(worker, RECORD_ERROR, running->start.attempt, SPAN_OF(failure), NO_SPAN);
    page_rest(channel_page(worker->channel));
    let_go(world, running);
    return MW_OK;
}

static struct running *holder(struct actor *actor)
{
    for (size_t i = 0; i <= CONCURRENCY; i++)
        if (actor->running[i].start.attempt != 0 && !actor->running[i].start.method->deferred)
            return &actor->running[i];
    return NULL;
}

/* Most handlers answer nobody until they have all the results. */
static enum mw_code finish(struct world *world, struct rig_worker *worker, struct running *running)
{
    for (size_t i = running->answered; i < running->start.member_count; i++) {
        const enum mw_code poison = world->work[running->start.members[i]].poison;

        if (poison != MW_OK && running->start.attempt % 4 != 0)
            return poison;
    }
    return go_on(world, worker, running);
}

static void work(struct world *world, size_t index)
{
    struct rig_worker *worker = &world->rig->workers[index];
    struct actor *actor = &world->actors[index];
    enum mw_code code;
    uint64_t id;

    while (rig_next_control(worker, &id, &code) != 0) {
    }
    for (struct running *r = actor->running; r <= actor->running + CONCURRENCY; r++) {
        if (r->start.attempt != 0 && r->ends_ns <= world->rig->core.now_ns &&
            (holder(actor) == NULL || holder(actor) == r) &&
            finish(world, worker, r) == MW_CRASHED) {
            replace(world, index, EXIT_KIND_CRASHED);
            return;
        }
    }

    const struct rig_start start =
        holder(actor) == NULL ? rig_start_next(world->rig, worker) : (struct rig_start){0};
    if (start.attempt != 0)
        begin(world, actor, start);
    if (holder(actor) == NULL)
        page_rest(channel_page(worker->channel));
}

static void act(struct world *world, size_t index)
{
    struct rig_worker *worker = &world->rig->workers[index];
    struct actor *actor = &world->actors[index];
    const int64_t now_ns = world->rig->core.now_ns;

    if (actor->dies_ns != 0) {
        if (now_ns >= actor->dies_ns)
            replace(world, index, EXIT_KIND_WEDGED);
    } else if (worker->overdue) {
        assert_int_not_equal(worker->suspicion.kind, OVERDUE_CORRUPT);
        rig_abort(world->rig, worker, EXIT_KIND_WEDGED, worker->suspicion.attempt);
        actor->dies_ns = now_ns + below(world, 400) * MILLISECOND;
    } else if (worker->drained) {
        replace(world, index, EXIT_KIND_CLOSED);
    } else if (misfortune(world, 200) && holder(actor) == NULL) {
        actor->stopped_until_ns = now_ns + below(world, 300) * MILLISECOND;
    } else if (misfortune(world, 1000)) {
        recall_and_drain(worker_find(&world->rig->core, worker->id));
    } else if (now_ns >= actor->stopped_until_ns) {
        work(world, index);
    }
}

/* A job's reservation is call 2n + 2, and its attempt is call 2n + 3. */
static void hear_as_store(struct world *world)
{
    enum mw_code code;
    uint64_t id;

    while (rig_next_control(world->store, &id, &code) != 0) {
        struct work *job = &world->work[FIRST_JOB + id / 2 - 1];

        assert_int_equal(job->stage, id % 2 == 0 ? JOB_RESERVING : JOB_SENT);
        assert_false(job->is_running);
        job->stage = id % 2 == 0 && code == MW_OK ? JOB_RESERVED : JOB_ENDED;
        world->jobs_ended += job->stage == JOB_ENDED;
        if (id % 2 == 0)
            continue;
        if (code == MW_CRASHED || code == MW_WEDGED)
            assert_true(job->poison != MW_OK || strcmp(job->method, "once") == 0);
        /* Only work that may be repeated is ever said not to have started after all. */
        if (job_word_close(world->store->channel, (unsigned)id))
            assert_true(job->runs == 0 || strcmp(job->method, "once") != 0);
        else
            assert_true(job->ran);
    }
}

static void act_as_store(struct world *world)
{
    char name[16];

    hear_as_store(world);
    for (int n = 0; n < world->job_count; n++) {
        struct work *job = &world->work[FIRST_JOB + n];

        if (job->stage == JOB_RESERVED && !misfortune(world, 4)) {
            (void)snprintf(name, sizeof(name), "%d", FIRST_JOB + n);
            rig_start_job_from(world->store, 2 * (uint64_t)n + 3, name, job->method,
                               2 * (uint64_t)n + 2);
            job->stage = JOB_SENT;
        } else if (job->stage != JOB_ENDED && misfortune(world, 500)) {
            rig_publish(world->store, RECORD_GIVE_UP,
                        2 * (uint64_t)n + 2 + (job->stage == JOB_SENT), NO_SPAN, NO_SPAN);
        }
    }
    for (int n = misfortune(world, 30) ? below(world, 12) : 0; n > 0; n--) {
        assert_true(world->job_count < JOBS_MAX);
        invent(world, FIRST_JOB + world->job_count);
        rig_reserve_from(world->store, 2 * (uint64_t)world->job_count + 2,
                         world->work[FIRST_JOB + world->job_count].method, true);
        world->job_count++;
    }
}

static void step(struct world *world)
{
    struct rig *rig = world->rig;

    for (int n = misfortune(world, 12) ? below(world, 16) : 0; n > 0; n--) {
        invent(world, rig->call_count);
        rig_send(rig, below(world, RIG_CLIENTS), world->work[rig->call_count].method,
                 misfortune(world, 8) ? below(world, 100) * MILLISECOND : 0);
    }
    if (rig->call_count > 0 && misfortune(world, 8)) {
        const int call = rig->call_count - 1 - below(world, MIN(rig->call_count, 20));

        if (below(world, 10) == 0)
            rig_kill(rig, call);
        else
            rig_cancel(rig, call);
    }
    if (misfortune(world, 300))
        rig_route(rig, WORKERS);
    if (world->calm || misfortune(world, 100))
        connection_set_unsent(&rig->clients[0], misfortune(world, 4) ? 2 * MIB : 0);
    act_as_store(world);
    for (size_t i = 0; i < WORKERS; i++)
        act(world, i);
    rig_advance(rig, below(world, 4000) * MICROSECOND);
}

static void check_answers(const struct world *world)
{
    for (int i = 0; i < world->rig->call_count; i++) {
        const struct rig_call *call = &world->rig->calls[i];
        const struct work *work = &world->work[i];

        assert_int_equal(call->answers, 1);
        assert_true(call->answered_ns - call->sent_ns <= BOUND_NS);
        assert_int_equal(call->started, work->ran);
        if (call->code == MW_OK)
            assert_int_equal(work->poison, MW_OK);
        /* A stop leaves no time to find out. */
        if (world->calm && (call->code == MW_CRASHED || call->code == MW_WEDGED))
            assert_true(work->poison != MW_OK || strcmp(work->method, "once") == 0);
        reached.codes[call->code]++;
    }
}

static bool has_work(const struct world *world)
{
    const struct core *core = &world->rig->core;

    return core->unanswered + core->attempt_count > 0 || world->jobs_ended < world->job_count;
}

static void come_to_rest(struct world *world)
{
    const struct core *core = &world->rig->core;
    const struct worker *worker;
    int idle = 0;

    world->calm = true;
    for (int i = 0; i < 50000 && (has_work(world) || i < 1000); i++)
        step(world);
    assert_int_equal(world->jobs_ended, world->job_count);
    TAILQ_FOREACH (worker, &TAILQ_FIRST(&core->pools)->idle, idle_entry)
        idle++;
    assert_int_equal(idle, WORKERS);
    assert_int_equal(TAILQ_FIRST(&core->pools)->jobs.in_flight, 0);
}

static void simulate(unsigned seed)
{
    struct world *world = xcalloc(1, sizeof(*world));
    struct rig *rig = world->rig = rig_create();

    world->seed = seed;
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        struct method_spec *spec = rig_method(rig, methods[i], 0);

        spec->batch = RIG_BATCH_MAX;
        spec->idempotent = strcmp(methods[i], "once") != 0;
    }
    rig->methods[2].batch_wait_ns = 30 * MILLISECOND;
    rig->methods[3].deferred = true;
    rig->methods[3].timeout_ns = 100 * MILLISECOND;
    rig->methods[4].max_in_flight = 1;
    rig_route(rig, WORKERS);
    for (int i = 0; i < WORKERS; i++)
        rig_spawn(rig, 0);
    world->store = rig_spawn(rig, 1);
    for (int i = 0; i < STEPS; i++)
        step(world);
    if (seed % 4 != 0) {
        come_to_rest(world);
    } else {
        stop_refuse_work(&rig->core, &(struct stop_terms){NEVER});
        stop_abandon_work(&rig->core);
    }
    check_answers(world);
    rig_destroy(rig);
    free(world);
}

static void each_member_gets_one_true_answer_in_time(UNUSED void **state)
{
    static const enum mw_code expected[] = {MW_OK,        MW_HANDLER, MW_OVERLOADED, MW_TIMEOUT,
                                            MW_CANCELLED, MW_WEDGED,  MW_CRASHED};
    const char *more = getenv("MWPOOL_SEEDS");
    const unsigned seeds = more != NULL ? (unsigned)strtoul(more, NULL, 10) : SEEDS;

    for (unsigned seed = 1; seed <= seeds; seed++)
        simulate(seed);
    /* Or the simulation has stopped reaching the cases that it is for. */
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_true(reached.codes[expected[i]] > 0);
    assert_true(reached.full > 0 && reached.mixed > 0 && reached.split > 0);
}

/* Two jobs are offered in one batch, to the first worker. Returns their service. */
static struct rig_worker *offer_two_jobs(struct rig *rig)
{
    struct method_spec *spec = rig_method(rig, "work", 0);

    spec->batch = RIG_BATCH_MAX;
    spec->idempotent = true;
    rig_route(rig, 1);
    rig_spawn(rig, 0);
    struct rig_worker *store = rig_spawn(rig, 1);
    rig_start_job_from(store, 1, "1", "work", 0);
    rig_start_job_from(store, 2, "2", "work", 0);
    rig_settle(rig);
    return store;
}

static void a_lost_router_has_started_none_of_the_jobs_in_an_offer(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *store = offer_two_jobs(rig);
    struct rig_worker *worker = &rig->workers[0];

    assert_int_equal(rig->core.attempt_count, 1);
    job_words_recall(store->channel, &worker->channel, 1);
    assert_true(job_word_close(store->channel, 1) && job_word_close(store->channel, 2));
    assert_int_equal(rig_start_next(rig, worker).attempt, 0);
}

static void a_stop_blames_no_job_of_a_batch_that_it_leaves_no_time_to_split(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *store = offer_two_jobs(rig);
    enum mw_code code;
    uint64_t id;

    assert_int_equal(rig_start(rig, &rig->workers[0]).member_count, 2);
    stop_refuse_work(&rig->core, &(struct stop_terms){NEVER});
    rig_reap(rig, &rig->workers[0], EXIT_KIND_CRASHED);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(rig_next_control(store, &id, &code), RECORD_CALL_ERROR);
        assert_int_equal(code, MW_UNAVAILABLE);
    }
}

static void jobs_stay_split_however_long_the_next_worker_takes(void **state)
{
    struct rig *rig = *state;

    offer_two_jobs(rig);
    assert_int_equal(rig_start(rig, &rig->workers[0]).member_count, 2);
    rig_reap(rig, &rig->workers[0], EXIT_KIND_CRASHED);
    rig_advance(rig, 10 * rig->pools[0].queue_timeout_ns);
    assert_int_equal(rig_start(rig, rig_spawn(rig, 0)).member_count, 1);
}

static void fail_batch(struct rig_worker *worker, struct rig_start start)
{
    const struct error_head failure = {.code = MW_HANDLER, .started = true};

    rig_publish(worker, RECORD_ERROR, start.attempt, SPAN_OF(failure), NO_SPAN);
}

static void deferred_batches_grow_while_each_worker_runs_one(void **state)
{
    struct rig *rig = *state;
    struct method_spec *spec = rig_method(rig, "work", 0);

    spec->batch = RIG_BATCH_MAX;
    spec->deferred = true;
    rig_route(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    rig_send(rig, 0, "work", 0);
    const struct rig_start first = rig_start(rig, worker);

    for (int i = 0; i < RIG_BATCH_MAX; i++) {
        assert_int_equal(rig_start_next(rig, worker).attempt, 0);
        rig_send(rig, 0, "work", 0);
    }
    const struct rig_start full = rig_start(rig, worker);
    assert_int_equal(full.member_count, RIG_BATCH_MAX);

    rig_send(rig, 0, "work", 0);
    rig_send(rig, 1, "work", 0);
    fail_batch(worker, first);
    rig_settle(rig);
    assert_int_equal(rig_start_next(rig, worker).attempt, 0);
    fail_batch(worker, full);
    rig_settle(rig);
    assert_int_equal(rig_start(rig, worker).member_count, 2);

    rig_send(rig, 0, "work", 100 * MILLISECOND);
    rig_advance(rig, 50 * MILLISECOND - 1);
    assert_int_equal(rig_start_next(rig, worker).attempt, 0);
    rig_advance(rig, 1);
    assert_int_equal(rig_start(rig, worker).member_count, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_member_gets_one_true_answer_in_time),
        RIGGED(a_lost_router_has_started_none_of_the_jobs_in_an_offer),
        RIGGED(a_stop_blames_no_job_of_a_batch_that_it_leaves_no_time_to_split),
        RIGGED(jobs_stay_split_however_long_the_next_worker_takes),
        RIGGED(deferred_batches_grow_while_each_worker_runs_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
