/* test_site_simulation.c: a site under seeded random requests, early answers, lingering, items both
 * ways, hang-ups, held loops, stuck threads, deaths and reloads. Each request runs once at most and
 * is answered once, no worker is given more than its slots, and every worker that parts goes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "router_rig.h"

enum {
    SEEDS = 30,
    STEPS = 2000,
    WORKERS = 2,
    CONCURRENCY = 4,
    VIEWS_MAX = 256,
};

/* With the rig's settings: a view's timeout before it lingers, one more, and the time to let go,
 * which other views' holds may put off for two timeouts and a second. */
#define PARTING_BOUND_NS (8 * SECOND)

struct view {
    uint64_t attempt; /* 0 for a free place */
    int call;
    bool lingers, answered, is_stuck, is_endless, is_overdue;
    uint64_t items; /* from its caller */
};

struct actor {
    struct view views[VIEWS_MAX];
    int64_t held_until_ns;
    int64_t parted_ns; /* or 0 */
};

struct world {
    struct rig *rig;
    unsigned seed;
    bool calm;
    struct actor actors[WORKERS];
    bool ran[RIG_CALLS_MAX];
};

static int below(struct world *world, int limit)
{
    return rand_r(&world->seed) % limit;
}

static bool misfortune(struct world *world, int one_in)
{
    return !world->calm && below(world, one_in) == 0;
}

static void replace(struct world *world, size_t index, enum exit_kind kind)
{
    world->actors[index] = (struct actor){0};
    rig_reap(world->rig, &world->rig->workers[index], kind);
    rig_spawn(world->rig, 0);
}

static struct view *find_view(struct actor *actor, uint64_t attempt)
{
    for (struct view *view = actor->views; view < actor->views + VIEWS_MAX; view++)
        if (view->attempt == attempt)
            return view;
    return NULL;
}

static void begin(struct world *world, struct actor *actor, struct rig_start start)
{
    struct view *view = find_view(actor, 0);
    int slots = 0;

    assert_non_null(view);
    assert_false(world->ran[start.call]);
    world->ran[start.call] = true;
    *view = (struct view){start.attempt, start.call, .is_stuck = misfortune(world, 150),
                          .is_endless = misfortune(world, 8)};
    for (view = actor->views; view < actor->views + VIEWS_MAX; view++)
        slots += view->attempt != 0 && !view->lingers;
    assert_in_range(slots, 1, CONCURRENCY);
}

static void hear(struct rig_worker *worker, struct actor *actor)
{
    enum mw_code code;
    uint32_t type;
    uint64_t id;

    while ((type = rig_next_control(worker, &id, &code)) != 0) {
        struct view *view = id != 0 ? find_view(actor, id) : NULL;

        if (view != NULL && type == RECORD_OVERDUE) {
            assert_false(view->is_overdue);
            view->is_overdue = true;
        } else if (view != NULL && type == RECORD_CALLER_ITEM) {
            view->items++;
            rig_publish(worker, RECORD_ITEMS_TAKEN, id, SPAN_OF(view->items), NO_SPAN);
        }
    }
}

static void advance_view(struct world *world, size_t index, struct view *view)
{
    struct rig_worker *worker = &world->rig->workers[index];
    const int choice = below(world, 20);

    if (view->is_overdue || (choice < 3 && !view->is_endless)) {
        rig_finish(worker, view->attempt, 100);
        *view = (struct view){0};
    } else if (choice == 3 && !view->lingers) {
        rig_publish(worker, RECORD_LINGER, view->attempt, NO_SPAN, NO_SPAN);
        view->lingers = true;
    } else if (choice == 4 && !view->answered) {
        rig_yield(worker, view->attempt, 10);
    } else if (choice == 5 && !view->answered && below(world, view->is_endless ? 30 : 1) == 0) {
        rig_publish(worker, RECORD_EARLY_RESULT, view->attempt, span_of("\xc3"), NO_SPAN);
        view->answered = true;
    } else if (misfortune(world, 2000)) {
        page_stamp(channel_page(worker->channel), view->attempt, world->rig->core.now_ns);
        world->actors[index].held_until_ns =
            world->rig->core.now_ns + below(world, 2000) * MILLISECOND;
    }
}

static void work(struct world *world, size_t index)
{
    struct rig_worker *worker = &world->rig->workers[index];
    struct actor *actor = &world->actors[index];
    const struct rig_start start = rig_start_next(world->rig, worker);

    page_rest(channel_page(worker->channel));
    if (start.attempt != 0)
        begin(world, actor, start);
    hear(worker, actor);
    for (struct view *view = actor->views;
         view < actor->views + VIEWS_MAX && actor->held_until_ns <= world->rig->core.now_ns; view++)
        if (view->attempt != 0 && !view->is_stuck)
            advance_view(world, index, view);
}

static void part(struct world *world, size_t index)
{
    recall_and_drain(worker_find(&world->rig->core, world->rig->workers[index].id));
    if (world->actors[index].parted_ns == 0)
        world->actors[index].parted_ns = world->rig->core.now_ns;
}

static void assert_only_stuck_views_are_left(const struct world *world, const struct actor *actor)
{
    for (const struct view *view = actor->views; view < actor->views + VIEWS_MAX; view++)
        assert_true(view->attempt == 0 || view->is_stuck ||
                    actor->held_until_ns + SECOND > world->rig->core.now_ns);
}

static void act(struct world *world, size_t index)
{
    struct rig_worker *worker = &world->rig->workers[index];
    const struct actor *actor = &world->actors[index];
    const int64_t now_ns = world->rig->core.now_ns;

    assert_true(actor->parted_ns == 0 || now_ns - actor->parted_ns < PARTING_BOUND_NS);
    if (worker->drained) {
        assert_only_stuck_views_are_left(world, actor);
        replace(world, index, EXIT_KIND_CLOSED);
    } else if (worker->overdue && now_ns < actor->held_until_ns && below(world, 10) == 0) {
        assert_int_equal(worker->suspicion.kind, OVERDUE_TIMEOUT);
        assert_int_equal(worker->suspicion.attempt, channel_page(worker->channel)->holder);
        rig_abort(world->rig, worker, EXIT_KIND_WEDGED, worker->suspicion.attempt);
        replace(world, index, EXIT_KIND_WEDGED);
    } else if (misfortune(world, 2000)) {
        replace(world, index, EXIT_KIND_CRASHED);
    } else if (misfortune(world, 700)) {
        part(world, index);
    } else if (now_ns >= actor->held_until_ns) {
        work(world, index);
    }
}

static void act_as_clients(struct world *world)
{
    struct rig *rig = world->rig;

    for (int n = misfortune(world, 10) ? below(world, 5) : 0; n > 0; n--)
        rig_relay(rig, (struct rig_relay){(uint32_t)rig->call_count + 1, "x", "a.http",
                                          .composed = true, .stream = true});
    if (rig->call_count == 0)
        return;

    const int call = rig->call_count - 1 - below(world, MIN(rig->call_count, 30));
    if (rig->calls[call].hung_up)
        return;
    if (rig->calls[call].items > 0)
        rig_relay_item(rig, call, 10);
    if (misfortune(world, 10))
        rig_hang_up(rig, (uint32_t)rig->calls[call].client);
}

static void step(struct world *world)
{
    act_as_clients(world);
    for (size_t i = 0; i < WORKERS; i++)
        act(world, i);
    rig_advance(world->rig, below(world, 10000) * MICROSECOND);
}

/* Endless views may start on the new workers too, so it may take more than one reload. */
static void check_reloads_leave_nothing(struct world *world)
{
    const struct core *core = &world->rig->core;

    world->calm = true;
    for (int i = 0; core->unanswered + core->attempt_count > 0; i++) {
        assert_true(i < 10000);
        for (size_t each = 0; i % 2000 == 0 && each < WORKERS; each++)
            part(world, each);
        step(world);
    }
    assert_int_equal(core->lingering_count, 0);
}

static void simulate(unsigned seed, int codes[CODE_COUNT])
{
    struct world *world = xcalloc(1, sizeof(*world));
    struct rig *rig = world->rig = rig_create();
    struct method_spec *spec = rig_method(rig, "a.http", 0);

    world->seed = seed;
    spec->site = spec->deferred = true;
    rig->core.settings.shutdown_timeout_ns = seed % 2 == 0 ? SECOND / 2 : NEVER;
    rig_route(rig, WORKERS);
    for (int i = 0; i < WORKERS; i++)
        rig_spawn(rig, 0);
    rig_listen_for_site(rig);
    for (int i = 0; i < STEPS; i++)
        step(world);
    check_reloads_leave_nothing(world);
    for (int i = 0; i < rig->call_count; i++) {
        const struct rig_call *call = &rig->calls[i];

        assert_true(call->answers == 0 ? call->hung_up : call->started == world->ran[i]);
        codes[call->code] += call->answers;
    }
    rig_destroy(rig);
    free(world);
}

static void every_request_is_answered_and_every_old_worker_goes(UNUSED void **state)
{
    static const enum mw_code expected[] = {MW_OK, MW_TIMEOUT, MW_UNAVAILABLE, MW_WEDGED,
                                            MW_WORKER_LOST};
    const char *more = getenv("MWPOOL_SEEDS");
    const unsigned seeds = more != NULL ? (unsigned)strtoul(more, NULL, 10) : SEEDS;
    int codes[CODE_COUNT] = {0};

    for (unsigned seed = 1; seed <= seeds; seed++)
        simulate(seed, codes);
    /* Or the simulation has stopped reaching the cases that it is for. */
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_true(codes[expected[i]] > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_request_is_answered_and_every_old_worker_goes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
