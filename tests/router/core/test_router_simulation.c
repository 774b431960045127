/* test_router_simulation.c: the promise, under seeded random arrivals, deaths, stalls, wedges,
 * cancels, kills, hang-ups, reloads and stops. Workers record what really ran; the router's word is
 * not taken. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "router_rig.h"

enum {
    SEEDS = 40,
    STEPS = 2500,
    WORKERS = 3,
    CONCURRENCY = 4,
    CONNECTIONS = 4,
};

/* (retries + 1) x (queue_timeout + timeout + 250 ms), with the rig's settings. */
#define BOUND_NS (2 * (2 * SECOND + SECOND + 250 * MILLISECOND))

struct running {
    struct rig_start start; /* attempt 0 for a free place */
    int64_t ends_ns;
    bool waits_for_call;
};

struct actor {
    struct running running[CONCURRENCY + 1];
    int64_t stopped_until_ns;
    int64_t dies_ns; /* once aborted */
    uint64_t calls;
};

struct world {
    struct rig *rig;
    unsigned seed;
    bool calm;
    uint32_t connections[CONNECTIONS]; /* the service's */
    uint32_t last_connection;
    struct actor actors[RIG_WORKERS_MAX];
    int runs[RIG_CALLS_MAX]; /* that may have had an effect */
    bool ran[RIG_CALLS_MAX];
    bool is_running[RIG_CALLS_MAX];
    bool killed[RIG_CALLS_MAX];
};

static const char *const methods[] = {"quick", "slow", "safe", "wait", "limited", "missing"};

static int workers_killed;

static int below(struct world *world, int limit)
{
    return rand_r(&world->seed) % limit;
}

static bool misfortune(struct world *world, int one_in)
{
    return !world->calm && below(world, one_in) == 0;
}

static void let_go(struct world *world, struct running *running)
{
    if (running->start.attempt != 0 && running->start.call >= 0)
        world->is_running[running->start.call] = false;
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

static void begin(struct world *world, size_t index, struct rig_start start)
{
    struct rig_worker *worker = &world->rig->workers[index];
    struct actor *actor = &world->actors[index];
    struct running *running = actor->running;
    bool quick = strcmp(start.method->name, "quick") == 0;

    while (running->start.attempt != 0)
        assert_true(++running <= actor->running + CONCURRENCY);
    *running = (struct running){start, world->rig->core.now_ns};
    if (start.call >= 0) {
        assert_false(world->is_running[start.call] || world->killed[start.call]);
        world->is_running[start.call] = world->ran[start.call] = true;
        world->runs[start.call]++;
        assert_true(world->runs[start.call] <= (start.method->idempotent ? 2 : 1));
    }
    if (misfortune(world, 60))
        running->ends_ns = NEVER;
    else if (!quick)
        running->ends_ns += below(world, 40) * MILLISECOND;
    if (start.method->deferred) {
        page_rest(channel_page(worker->channel));
    } else if (misfortune(world, 10)) {
        running->waits_for_call = true;
        rig_call_from(worker, ++actor->calls, start.attempt, methods[below(world, 6)]);
    }
}

static void end(struct world *world, struct rig_worker *worker, struct running *running)
{
    bool quick = strcmp(running->start.method->name, "quick") == 0;

    if (misfortune(world, 150)) {
        rig_publish(worker, RECORD_THROTTLED, running->start.attempt, NO_SPAN, NO_SPAN);
        if (running->start.call >= 0)
            world->runs[running->start.call]--;
    } else {
        rig_finish(worker, running->start.attempt, quick ? 100 : 20 * MILLISECOND);
    }
    let_go(world, running);
}

static struct running *holder(struct actor *actor)
{
    for (size_t i = 0; i <= CONCURRENCY; i++)
        if (actor->running[i].start.attempt != 0 && !actor->running[i].start.method->deferred)
            return &actor->running[i];
    return NULL;
}

static void work(struct world *world, size_t index)
{
    struct rig_worker *worker = &world->rig->workers[index];
    struct actor *actor = &world->actors[index];
    enum mw_code code;
    uint32_t type;
    uint64_t id;

    while ((type = rig_next_control(worker, &id, &code)) != 0) {
        if (type == RECORD_CALL_RESULT || type == RECORD_CALL_ERROR) {
            assert_true(holder(actor)->waits_for_call && id == actor->calls);
            holder(actor)->waits_for_call = false;
        }
    }
    for (struct running *r = actor->running; r <= actor->running + CONCURRENCY; r++)
        if (r->start.attempt != 0 && r->ends_ns <= world->rig->core.now_ns && !r->waits_for_call &&
            (holder(actor) == NULL || holder(actor) == r))
            end(world, worker, r);
    if (holder(actor) == NULL) {
        struct rig_start start = rig_start_next(world->rig, worker);

        if (start.attempt != 0)
            begin(world, index, start);
    }
}

/* Whatever else the worker still runs, or has ended unheard, has had its answer. */
static void kill_as_asked(struct world *world, size_t index)
{
    struct rig_worker *worker = &world->rig->workers[index];
    struct actor *actor = &world->actors[index];
    const struct request *request;

    for (const struct running *r = actor->running; r <= actor->running + CONCURRENCY; r++) {
        if (r->start.attempt != 0 && r->start.attempt != worker->killed && r->start.call >= 0)
            assert_true(world->rig->calls[r->start.call].answers == 1 ||
                        world->rig->calls[r->start.call].hung_up);
    }
    TAILQ_FOREACH (request, &worker_find(&world->rig->core, worker->id)->started, entry)
        assert_true(request->attempt.id == worker->killed || request_is_answered(request));
    rig_abort(world->rig, worker, EXIT_KIND_WEDGED, worker->killed);
    actor->dies_ns = world->rig->core.now_ns + below(world, 20) * MILLISECOND;
    workers_killed++;
}

/* It comes between the workers' steps and the router's turn, so their rings may hold news. */
static void kill_some_call(struct world *world)
{
    const struct running *running = world->actors[below(world, WORKERS)].running;
    const int recent = world->rig->call_count - 1 - below(world, MIN(world->rig->call_count, 20));
    const int call = running->start.attempt != 0 && below(world, 2) ? running->start.call : recent;

    if (call >= 0 && !world->rig->calls[call].relayed)
        world->killed[call] |= rig_kill(world->rig, call);
}

/* The supervisor is sometimes slow to judge, and a kill sometimes slow to take. */
static void act(struct world *world, size_t index)
{
    struct rig_worker *worker = &world->rig->workers[index];
    struct actor *actor = &world->actors[index];
    const int64_t now_ns = world->rig->core.now_ns;

    if (actor->dies_ns != 0) {
        if (now_ns >= actor->dies_ns)
            replace(world, index, EXIT_KIND_WEDGED);
    } else if (worker->killed != 0) {
        if (below(world, 3) == 0)
            kill_as_asked(world, index);
        else
            work(world, index);
    } else if (worker->overdue && below(world, 30) == 0) {
        assert_int_not_equal(worker->suspicion.kind, OVERDUE_CORRUPT);
        rig_abort(world->rig, worker, EXIT_KIND_WEDGED, worker->suspicion.attempt);
        actor->dies_ns = now_ns + below(world, 400) * MILLISECOND;
    } else if (worker->drained || misfortune(world, 400)) {
        replace(world, index, worker->drained ? EXIT_KIND_CLOSED : EXIT_KIND_CRASHED);
    } else if (misfortune(world, 500)) {
        actor->stopped_until_ns = now_ns + below(world, 1500) * MILLISECOND;
    } else if (misfortune(world, 1000)) {
        recall_and_drain(worker_find(&world->rig->core, worker->id));
    } else if (now_ns >= actor->stopped_until_ns) {
        work(world, index);
    }
}

/* Two callers share the service's connections, whose readers fall behind, catch up and leave. */
static void relay(struct world *world)
{
    struct rig *rig = world->rig;
    uint32_t *connection = &world->connections[below(world, CONNECTIONS)];

    if (*connection == 0)
        *connection = ++world->last_connection;
    for (int n = misfortune(world, 25) ? below(world, 8) : 0; n > 0; n--)
        rig_relay(rig, (struct rig_relay){*connection, below(world, 2) == 0 ? "x" : "y",
                                          methods[below(world, 2) * below(world, 6)]});
    if (world->calm || misfortune(world, 20))
        rig_credit(rig, *connection,
                   world->calm || below(world, 2) == 0 ? INT64_MAX : -8 * (int64_t)MIB);
    if (misfortune(world, 100)) {
        rig_hang_up(rig, *connection);
        *connection = 0;
    }
    if (misfortune(world, 1000))
        rig_replace_service(rig);
}

static void step(struct world *world)
{
    struct rig *rig = world->rig;

    for (int n = misfortune(world, 12) ? below(world, 8) : 0; n > 0; n--)
        rig_send(rig, below(world, RIG_CLIENTS), methods[below(world, 2) * below(world, 6)],
                 misfortune(world, 5) ? below(world, 300) * MILLISECOND : 0);
    if (rig->call_count > 0 && misfortune(world, 20)) {
        int call = rig->call_count - 1 - below(world, MIN(rig->call_count, 20));

        if (!rig->calls[call].relayed)
            rig_cancel(rig, call);
    }
    relay(world);
    if (misfortune(world, 500))
        rig_route(rig, WORKERS);
    if (misfortune(world, 100))
        connection_set_unsent(&rig->clients[0], below(world, 4) == 0 ? 2 * MIB : 0);
    for (size_t i = 0; i < WORKERS; i++)
        act(world, i);
    if (rig->call_count > 0 && misfortune(world, 40))
        kill_some_call(world);
    rig_advance(rig, below(world, 4000) * MICROSECOND);
}

static void check_answers(const struct world *world)
{
    for (int i = 0; i < world->rig->call_count; i++) {
        const struct rig_call *call = &world->rig->calls[i];

        if (call->hung_up && call->answers == 0)
            continue;
        assert_int_equal(call->answers, 1);
        assert_true(call->answered_ns - call->sent_ns <= BOUND_NS);
        assert_int_equal(call->started, world->ran[i]);
        /* While the supervisor takes its time, a deadline may pass or the server stop. */
        if (world->killed[i] && call->code != MW_TIMEOUT &&
            (world->calm || call->code != MW_WORKER_LOST))
            assert_int_equal(call->code, MW_CANCELLED);
    }
}

/* No slot is lost: every worker ends up idle, and the limited method can still run. */
static void check_capacity(struct world *world)
{
    struct rig *rig = world->rig;
    const struct worker *worker;
    int idle = 0;

    connection_set_unsent(&rig->clients[0], 0);
    for (int i = 0;
         i < 20000 && (rig->core.unanswered > 0 || rig->core.attempt_count > 0 || i < 1000); i++)
        step(world);
    assert_int_equal(rig->core.attempt_count, 0);
    TAILQ_FOREACH (worker, &TAILQ_FIRST(&rig->core.pools)->idle, idle_entry)
        idle++;
    assert_int_equal(idle, WORKERS);
    int probe = rig_send(rig, 0, "limited", 0);
    for (int i = 0; i < 2000 && rig->calls[probe].answers == 0; i++)
        step(world);
    assert_int_equal(rig->calls[probe].code, MW_OK);
}

static void check_stop(struct world *world)
{
    stop_refuse_work(&world->rig->core, &(struct stop_terms){NEVER});
    for (int i = below(world, 300); i > 0; i--)
        step(world);
    stop_abandon_work(&world->rig->core);
    rig_settle(world->rig);
    assert_true(world->rig->quiet);
}

static void simulate(unsigned seed, int codes[CODE_COUNT])
{
    struct world *world = xcalloc(1, sizeof(*world));
    struct rig *rig = world->rig = rig_create();

    world->seed = seed;
    for (size_t i = 0; i + 1 < COUNT_OF(methods); i++)
        rig_method(rig, methods[i], 0);
    rig->methods[1].kill_on_cancel_ns = 200 * MILLISECOND;
    rig->methods[2].idempotent = true;
    rig->methods[3].deferred = true;
    rig->methods[4].max_in_flight = 1;
    rig_route(rig, WORKERS);
    for (int i = 0; i < WORKERS; i++)
        rig_spawn(rig, 0);
    rig_listen(rig, NULL, false);
    for (int i = 0; i < STEPS; i++)
        step(world);
    world->calm = seed % 2 == 0;
    if (world->calm)
        check_capacity(world);
    else
        check_stop(world);
    check_answers(world);
    for (int i = 0; i < rig->call_count; i++)
        codes[rig->calls[i].code] += rig->calls[i].answers;
    rig_destroy(rig);
    free(world);
}

static void every_request_gets_one_true_answer_in_time(UNUSED void **state)
{
    static const enum mw_code expected[] = {
        MW_OK,        MW_NOT_FOUND, MW_OVERLOADED, MW_UNAVAILABLE, MW_TIMEOUT,
        MW_CANCELLED, MW_WEDGED,    MW_CRASHED,    MW_WORKER_LOST,
    };
    const char *more = getenv("MWPOOL_SEEDS");
    unsigned seeds = more != NULL ? (unsigned)strtoul(more, NULL, 10) : SEEDS;
    int codes[CODE_COUNT] = {0};

    for (unsigned seed = 1; seed <= seeds; seed++)
        simulate(seed, codes);
    /* Or the simulation has stopped reaching the cases that it is for. */
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_true(codes[expected[i]] > 0);
    assert_true(workers_killed > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_request_gets_one_true_answer_in_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
