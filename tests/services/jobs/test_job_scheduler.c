/* test_job_scheduler.c: seeded submits, cancels, answers, pauses and reloads. Each choice of the
 * scheduler must be the one that a search of all methods would make. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "services/jobs/engine/scheduler.h"
#include "wire/pack.h"

enum {
    SEEDS = 40,
    STEPS = 1500,
    METHODS = 40,
    POOLS = 2,
    GROUPS = 2 * POOLS,
    AHEAD_MAX = 128,
    PACED_MAX = 16,
};

struct model_method {
    char name[16];
    int group; /* twice its pool, plus 1 if it is deferred */
    int64_t slots;
    bool is_served, idempotent, is_paced;
    int64_t ahead, resume_ns;
    int in_flight, pacing;
};

struct model_job {
    struct model_method *method;
    enum {
        GONE,
        QUEUED,
        PACING,
        RUNNING
    } state;
    struct slot slot;
    int group; /* of that slot */
};

/* The scheduler is one for a process, so each seed goes on from where the last has left it. */
static struct {
    unsigned short seed[3];
    int64_t now_ns;
    struct model_method methods[METHODS];
    int64_t slots[GROUPS], taken[GROUPS];
    struct model_job jobs[STEPS + 1]; /* by position */
    int count;
} world;

static int pick(int count)
{
    return (int)(nrand48(world.seed) % count);
}

static void reload(bool serves_all)
{
    struct buf list = {0};
    const int unserved = serves_all ? -1 : pick(METHODS);

    for (int group = 0; group < GROUPS; group++)
        world.slots[group] = 1 + pick(pick(4) == 0 ? 40 : 4);
    pack_array(&list, METHODS - (unserved >= 0));
    for (struct model_method *method = world.methods; method < world.methods + METHODS; method++) {
        (void)snprintf(method->name, sizeof(method->name), "m%d", (int)(method - world.methods));
        method->group = pick(GROUPS);
        method->slots = 1 + pick((int)world.slots[method->group]);
        method->idempotent = pick(4) == 0;
        method->is_served = method - world.methods != unserved;
        if (!method->is_served)
            continue;
        pack_map(&list, 6);
        pack_key_uint(&list, "pool_slots", (uint64_t)world.slots[method->group]);
        pack_key_text(&list, "name", method->name);
        pack_key_text(&list, "pool", method->group / 2 ? "second" : "first");
        pack_key_bool(&list, "deferred", method->group % 2);
        pack_key_bool(&list, "idempotent", method->idempotent);
        pack_key_uint(&list, "slots", (uint64_t)method->slots);
    }
    catalog_update(buf_span(&list));
    buf_release(&list);
}

static int oldest_of(const struct model_method *method)
{
    for (int position = 1; position <= world.count; position++)
        if (world.jobs[position].state == QUEUED && world.jobs[position].method == method)
            return position;
    return 0;
}

static bool is_at_own_limit(const struct model_method *method, int64_t ahead)
{
    if (method->is_paced)
        return method->in_flight >= method->slots || method->pacing >= PACED_MAX;
    return method->slots < world.slots[method->group] && method->in_flight >= method->slots + ahead;
}

/* The first job that has room, unless an older one waits for nothing but the same slots. */
static int search(void)
{
    bool is_blocked[GROUPS] = {false};

    for (int position = 1; position <= world.count; position++) {
        const struct model_method *method = world.jobs[position].method;
        const int64_t ahead = method->idempotent && !method->is_paced ? method->ahead : 0;
        const int group = method->group;

        if (world.jobs[position].state != QUEUED || is_blocked[group] || !method->is_served ||
            method->resume_ns > world.now_ns || is_at_own_limit(method, ahead))
            continue;
        if (world.taken[group] < world.slots[group] + ahead)
            return position;
        is_blocked[group] = true;
    }
    return 0;
}

static void start_all(void)
{
    int64_t position;

    while (scheduler_next(world.now_ns, &position) != NULL) {
        struct model_job *job = &world.jobs[position];

        assert_int_equal(position, search());
        job->state = job->method->is_paced ? PACING : RUNNING;
        job->slot = scheduler_take(job->method->name, NULL);
        job->group = job->method->group;
        job->method->in_flight++;
        job->method->pacing += job->state == PACING;
        world.taken[job->group] += job->state == RUNNING;
        scheduler_set_oldest(job->method->name, oldest_of(job->method));
    }
    assert_int_equal(search(), 0);
}

static void enqueue(int position)
{
    world.jobs[position].state = QUEUED;
    scheduler_note_queued(world.jobs[position].method->name, position);
}

static void seat(int position)
{
    struct model_job *job = &world.jobs[position];

    job->state = RUNNING;
    job->group = job->method->group;
    job->method->pacing--;
    world.taken[job->group]++;
    scheduler_seat(&job->slot);
}

static void answer(int position, bool is_refused)
{
    struct model_job *job = &world.jobs[position];
    const int64_t resume_ns = is_refused ? world.now_ns + (1 + pick(50)) * MILLISECOND : 0;
    const bool was_quick = !is_refused && pick(3) != 0;

    job->method->ahead =
        was_quick ? MIN(job->method->ahead + 1, AHEAD_MAX) : job->method->ahead / 2;
    job->method->is_paced = pick(5) == 0;
    scheduler_set_paced(job->slot, job->method->is_paced);
    job->method->resume_ns = MAX(job->method->resume_ns, resume_ns);
    job->method->in_flight--;
    world.taken[job->group]--;
    job->state = GONE;
    scheduler_report(job->slot, was_quick, resume_ns);
    scheduler_return(&job->slot);
    if (is_refused)
        enqueue(position);
}

/* The first job in this state from a random position on, or 0. */
static int pick_job(unsigned state)
{
    for (int tried = 0, first = pick(MAX(world.count, 1)); tried < world.count; tried++)
        if (world.jobs[1 + (first + tried) % world.count].state == state)
            return 1 + (first + tried) % world.count;
    return 0;
}

static void take_step(void)
{
    const int choice = pick(100);
    const int running = pick_job(RUNNING), queued = pick_job(QUEUED), gone = pick_job(GONE);
    const int pacing = pick_job(PACING);

    world.now_ns += MILLISECOND;
    if (choice == 0) {
        reload(pick(2));
    } else if (choice < 5 && queued != 0) {
        world.jobs[queued].state = GONE;
        scheduler_set_oldest(world.jobs[queued].method->name, oldest_of(world.jobs[queued].method));
    } else if (choice < 10 && gone != 0) {
        enqueue(gone);
    } else if (choice >= 90 && pacing != 0 && world.jobs[pacing].method->is_served) {
        seat(pacing);
    } else if (choice < 50 && running != 0) {
        answer(running, choice < 15);
    } else {
        world.jobs[++world.count].method = &world.methods[pick(METHODS)];
        enqueue(world.count);
    }
    start_all();
}

static void drain(void)
{
    world.now_ns += SECOND;
    reload(true);
    start_all();
    for (; pick_job(RUNNING) != 0 || pick_job(PACING) != 0; start_all()) {
        if (pick_job(PACING) != 0)
            seat(pick_job(PACING));
        answer(pick_job(RUNNING), false);
    }
    assert_int_equal(pick_job(QUEUED), 0);
    assert_false(scheduler_has_queued());
    assert_int_equal(scheduler_resume_ns(), NEVER);
    world.count = 0;
}

static void test_the_oldest_job_with_room_starts(void **state UNUSED)
{
    for (int seed = 0; seed < SEEDS; seed++) {
        world.seed[0] = (unsigned short)seed;
        reload(true);
        for (int step = 0; step < STEPS; step++)
            take_step();
        drain();
    }
}

static void test_a_pools_room_goes_by_the_weight_of_what_it_runs(void **state UNUSED)
{
    reload(true);

    const struct method *method = catalog_method("m0");
    struct slot slot = scheduler_take("m0", method->pool);
    assert_int_equal(scheduler_room(method->pool), POOL_FULL - method->weight);
    scheduler_return(&slot);
    assert_int_equal(scheduler_room(method->pool), POOL_FULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_oldest_job_with_room_starts),
        cmocka_unit_test(test_a_pools_room_goes_by_the_weight_of_what_it_runs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
