/* test_supervisor_simulation.c: one seat of a pool on a fake clock. Seeded workers hang, crash,
 * starve and resist SIGKILL at random, and the policy must keep the seat filled, kill only those
 * that deserve it, and stop in bounded time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>

#include "base/util.h"
#include "supervisor/children/backoff.h"
#include "supervisor/children/lifecycle.h"
#include "supervisor/watchdog/verdict.h"

#define STEP_NS (10 * MILLISECOND)
#define TIMEOUT_NS (500 * MILLISECOND)
#define FAULTS_END_NS (30 * SECOND)
#define STOP_NS (45 * SECOND)

/* A limit, the extra time for starvation, and the looks. */
#define LONGEST_STATE_NS (6 * SECOND)

enum {
    SEEDS = 200,
    WORKERS_MAX = 512,
};

enum flaw {
    FLAW_NONE,
    FLAW_HANGS,   /* in its weak state */
    FLAW_CRASHES, /* in its weak state */
    FLAW_SLOW,    /* there it is starved, and passes its limit by a second */
    FLAW_COUNT,
};

struct worker {
    struct lifecycle life;
    enum flaw flaw;
    enum child_state weak_state;
    bool immortal;
    bool spare;
    int64_t created_ns;
    int64_t next_move_ns;
    bool dismissed;
    bool suspected;
    struct verdict_history history;
    int64_t look_ns;
    int64_t window_start_ns;
    unsigned burials;
};

struct world {
    unsigned short seed[3];
    int64_t now_ns;
    struct backoff backoff;
    struct worker workers[WORKERS_MAX];
    size_t count;
    unsigned faults_in_100;
};

static const struct child_limits limits = {SECOND, SECOND, SECOND, 500 * MILLISECOND};
static unsigned visits[CHILD_STATE_COUNT];

static unsigned draw(struct world *world, unsigned bound)
{
    return (unsigned)nrand48(world->seed) % bound;
}

static bool shows(const struct worker *worker, enum flaw flaw)
{
    return worker->flaw == flaw && worker->life.state == worker->weak_state;
}

static void plan_move(struct world *world, struct worker *worker)
{
    bool stuck =
        shows(worker, FLAW_HANGS) || (worker->life.state >= CHILD_DYING && worker->immortal);

    worker->next_move_ns = world->now_ns + draw(world, 20) * STEP_NS;
    if (shows(worker, FLAW_SLOW))
        worker->next_move_ns = world->now_ns + 2 * SECOND;
    if (stuck)
        worker->next_move_ns = NEVER;
}

static void suspect(struct world *world, struct worker *worker, int64_t limit_ns)
{
    if (worker->suspected)
        return;
    worker->suspected = true;
    worker->history = verdict_begin(limit_ns, world->now_ns);
    worker->window_start_ns = world->now_ns;
    worker->look_ns = world->now_ns + LOOK_GAP_NS;
}

static void deliver(struct world *world, struct worker *worker, enum child_event event)
{
    struct lifecycle before = worker->life;
    enum child_action action = lifecycle_step(&worker->life, event, &limits, world->now_ns);

    if (worker->life.state != before.state) {
        visits[worker->life.state]++;
        worker->suspected = false;
        plan_move(world, worker);
    }
    if (action == DO_SUSPECT)
        suspect(world, worker, lifecycle_limit_ns(before.state, &limits));
    if (action == DO_KILL || action == DO_CAPTURE)
        assert_true(worker->flaw == FLAW_HANGS || before.state == CHILD_DISMISSED);
    if (action == DO_ADMIT)
        assert_false(worker->dismissed);
    worker->burials += action == DO_FINISH;

    bool lost = action == DO_CAPTURE || (action == DO_FINISH && before.state < CHILD_ABORTING);
    if (lost && !worker->dismissed)
        backoff_fail(&world->backoff, worker->created_ns, world->now_ns);
}

/* What the process itself, the router or the evidence helper does next. */
static void move(struct world *world, struct worker *worker)
{
    static const enum child_event next[CHILD_STATE_COUNT] = {
        [CHILD_REQUESTED] = ON_FORKED, [CHILD_UNWANTED] = ON_FORKED, [CHILD_BOOTING] = ON_READY,
        [CHILD_SPARE] = ON_PROMOTE,    [CHILD_PROMOTED] = ON_READY,  [CHILD_DISMISSED] = ON_READY,
        [CHILD_SERVING] = ON_READY,    [CHILD_DRAINING] = ON_CLOSE,  [CHILD_CLOSING] = ON_EXITED,
        [CHILD_LEAVING] = ON_EXITED,   [CHILD_ABORTING] = ON_KILL,   [CHILD_DYING] = ON_EXITED,
        [CHILD_ABANDONED] = ON_EXITED, [CHILD_GONE] = ON_EXITED,
    };
    enum child_event crash = draw(world, 2) == 0 ? ON_BROKE : ON_EXITED;
    enum child_event event = next[worker->life.state];

    if (worker->spare && worker->life.state == CHILD_BOOTING)
        event = draw(world, 2) == 0 ? ON_LOADED : ON_PROMOTE;
    deliver(world, worker, shows(worker, FLAW_CRASHES) ? crash : event);
}

static void look(struct world *world, struct worker *worker)
{
    struct verdict_input seen = {
        .now_ns = world->now_ns,
        .window_ns = world->now_ns - worker->window_start_ns,
        .starved = shows(worker, FLAW_SLOW) || worker->immortal,
    };
    struct verdict verdict = verdict_decide(&worker->history, &seen);

    worker->look_ns = verdict.look_again_ns;
    if (verdict.new_window)
        worker->window_start_ns = world->now_ns;
    if (verdict.abort)
        deliver(world, worker, ON_ABORT);
}

static void step_worker(struct world *world, struct worker *worker)
{
    int64_t stay_ns = world->now_ns - worker->life.entered_ns;

    if (worker->life.state == CHILD_SERVING && worker->flaw == FLAW_NONE) {
        if (stay_ns >= MIN_UPTIME_NS)
            backoff_reset(&world->backoff, worker->created_ns);
    } else if (worker->life.state != CHILD_SERVING || shows(worker, FLAW_HANGS)) {
        assert_in_range(stay_ns, 0, LONGEST_STATE_NS);
    }
    if (worker->life.state == CHILD_SERVING && shows(worker, FLAW_HANGS) && stay_ns >= TIMEOUT_NS)
        suspect(world, worker, TIMEOUT_NS);
    if (world->now_ns >= worker->next_move_ns)
        move(world, worker);
    if (world->now_ns >= worker->life.deadline_ns)
        deliver(world, worker, ON_DEADLINE);
    if (worker->suspected && world->now_ns >= worker->look_ns)
        look(world, worker);
}

static void spawn(struct world *world)
{
    static const enum child_state weak[] = {CHILD_BOOTING, CHILD_BOOTING, CHILD_DISMISSED,
                                            CHILD_SERVING, CHILD_SERVING, CHILD_DRAINING,
                                            CHILD_CLOSING, CHILD_PROMOTED};

    assert_in_range(world->count, 0, WORKERS_MAX - 1);

    struct worker *worker = &world->workers[world->count++];
    *worker = (struct worker){
        .life = lifecycle_begin(CHILD_REQUESTED, &limits, world->now_ns),
        .weak_state = weak[draw(world, COUNT_OF(weak))],
        .created_ns = world->now_ns,
        .spare = draw(world, 2) == 0,
    };
    if (world->now_ns < FAULTS_END_NS && draw(world, 100) < world->faults_in_100)
        worker->flaw = 1 + draw(world, FLAW_COUNT - 1);
    worker->immortal = worker->flaw == FLAW_HANGS && draw(world, 4) == 0;
    visits[CHILD_REQUESTED]++;
    plan_move(world, worker);
}

static void dismiss(struct world *world, struct worker *worker)
{
    worker->dismissed = true;
    deliver(world, worker, worker->life.state == CHILD_SERVING ? ON_DRAIN : ON_CLOSE);
}

static void step_world(struct world *world)
{
    struct worker *seated = world->count > 0 ? &world->workers[world->count - 1] : NULL;

    if (seated != NULL && (seated->dismissed || seated->life.state >= CHILD_ABORTING))
        seated = NULL;
    if (world->now_ns == STOP_NS)
        assert_true(seated != NULL && seated->life.state == CHILD_SERVING);
    if (seated == NULL && world->now_ns < STOP_NS && world->now_ns >= world->backoff.resume_ns)
        spawn(world);
    else if (seated != NULL &&
             (world->now_ns >= STOP_NS || (world->now_ns < FAULTS_END_NS && draw(world, 100) == 0)))
        dismiss(world, seated);

    for (size_t i = 0; i < world->count; i++) {
        if (world->workers[i].life.state < CHILD_ABANDONED)
            step_worker(world, &world->workers[i]);
    }
}

static void no_seat_is_lost_and_no_wait_is_endless(void **unused UNUSED)
{
    static struct world world;

    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        world = (struct world){.seed = {1, 2, (unsigned short)seed}, .faults_in_100 = seed % 101};
        for (world.now_ns = SECOND; world.now_ns < STOP_NS + 3 * LONGEST_STATE_NS;
             world.now_ns += STEP_NS)
            step_world(&world);

        for (size_t i = 0; i < world.count; i++) {
            const struct worker *worker = &world.workers[i];

            assert_in_range(worker->life.state, CHILD_ABANDONED, CHILD_GONE);
            assert_true(worker->life.state == CHILD_GONE || worker->immortal);
            assert_int_equal(worker->burials, worker->life.state == CHILD_GONE);
        }
    }
    for (enum child_state state = 0; state < CHILD_STATE_COUNT; state++)
        assert_true(visits[state] > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_seat_is_lost_and_no_wait_is_endless),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
