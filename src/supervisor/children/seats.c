/* seats.c: decide which workers a pool starts and dismisses. Runs in the supervisor. */
#include "supervisor/children/seats.h"

#include <errno.h>
#include <stdio.h>

#include "config/cpus.h"
#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/generation.h"
#include "supervisor/children/pool.h"
#include "supervisor/children/spares.h"

/* Recycling waits while there are this many processes for each seat, as there can be when worn
 * workers drain slowly. */
#define PROCESSES_PER_SEAT_MAX 4U

/* Workers that retire by themselves cannot be made to wait, so once this many more are draining,
 * their replacements wait instead. */
#define DRAINING_EXTRA_MAX 16U

/* Workers that load the code all at once share the CPUs, and each has only its boot_timeout. */
#define LOADING_PER_CPU 2U
#define LOADING_MIN 4U

/* The longest that a seat stays empty for a worker that must leave first, in each of its states. */
#define LEAVING_LIMIT_NS (30 * SECOND)

enum occupancy {
    SEAT_EMPTY,
    SEAT_WORN,     /* its worker serves on, but wants relieving */
    SEAT_RESERVED, /* a worker is on its way, or the last one has yet to go or to be judged */
    SEAT_FILLED,
};

struct census {
    uint8_t seats[CONFIG_WORKERS_MAX]; /* enum occupancy */
    uint32_t starting;
    uint32_t loading; /* of those */
    uint32_t draining;
    uint32_t present;
};

/* Its replacement needs the memory that it has, or its port or its lock. */
static bool is_in_the_way(const struct child *worker)
{
    int64_t due_ns = worker->life.entered_ns + LEAVING_LIMIT_NS;

    if (!child_is_present(worker) || clock_now_ns() >= due_ns ||
        !(worker->leaves_first || spares_are_impossible(worker->generation)))
        return false;
    alarm_hasten(&supervisor.wake, due_ns);
    return true;
}

static enum occupancy occupancy_of(const struct child *worker)
{
    if (lifecycle_is_starting(worker->life.state))
        return SEAT_RESERVED;
    if (worker->life.state == CHILD_SERVING)
        return worker->worn ? SEAT_WORN : worker->routed ? SEAT_FILLED : SEAT_RESERVED;
    if (is_in_the_way(worker))
        return SEAT_RESERVED;
    if (worker->life.state == CHILD_DRAINING || worker->sent_away || worker->judged)
        return SEAT_EMPTY;
    /* If this death may start a back-off, its replacement must not get in ahead of that. */
    return exit_is_unproven(worker) ? SEAT_RESERVED : SEAT_EMPTY;
}

static struct census take_census(const struct generation *generation)
{
    struct census census = {0};
    const struct child *worker;

    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        if (worker->spare)
            continue;

        uint8_t occupancy = (uint8_t)occupancy_of(worker);
        bool starting = lifecycle_is_starting(worker->life.state);

        census.seats[worker->index] = MAX(census.seats[worker->index], occupancy);
        census.starting += starting;
        census.loading += starting && !generation->preloaded && !worker->loaded;
        census.draining += worker->life.state == CHILD_DRAINING;
        census.present += child_is_present(worker);
    }
    return census;
}

/* The first to load goes alone. It may turn out to be the template; and what an import does once,
 * such as making a table, is then done before the others try. */
static bool may_load_another(const struct generation *generation, const struct census *census)
{
    static uint32_t most;

    if (most == 0)
        most = MAX(LOADING_PER_CPU * cpus_usable(), LOADING_MIN);
    return census->loading < (generation->load_ns > 0 ? most : 1);
}

static bool order_worker(struct generation *generation, uint32_t index, struct census *census)
{
    if (!generation_order_worker(generation, index))
        return false;
    census->starting++;
    census->loading += !generation->preloaded;
    return true;
}

/* A generation that does not serve yet gets one try for each seat, if its code loads at all. */
static void launch(struct generation *generation)
{
    struct census census = take_census(generation);
    bool may_work = generation->next_seat == 0 || generation->load_ns > 0 || census.loading > 0;

    for (; may_work && generation->next_seat < CONFIG_WORKERS_MAX; generation->next_seat++) {
        if (!generation->seats[generation->next_seat])
            continue;
        if (!may_load_another(generation, &census))
            return;
        may_work = order_worker(generation, generation->next_seat, &census);
        if (!may_work) {
            buf_printf(&generation->failure, "cannot start a worker: %s\n", strerror(errno));
            alarm_hasten(&supervisor.wake, clock_now_ns());
        }
    }
    generation->launched = true;
}

static bool is_clogged(struct generation *generation, const struct census *census)
{
    bool clogged =
        census->draining >= PROCESSES_PER_SEAT_MAX * generation->seat_count + DRAINING_EXTRA_MAX;

    if (clogged && !generation->clogged)
        log_warning("pool %s has %u workers that are still draining; it starts no more until one "
                    "has finished",
                    generation->pool->name, census->draining);
    generation->clogged = clogged;
    return clogged;
}

/* False if no more should be tried for now. */
static bool fill_seat(struct generation *generation, uint32_t index, struct census *census)
{
    char fault[REASON_SIZE];

    if (spares_promote(generation, index)) {
        census->starting++;
        return true;
    }
    if (!generation_can_fork(generation) || !may_load_another(generation, census) ||
        !generation_prepare(generation, 1))
        return false;
    if (order_worker(generation, index, census))
        return true;
    /* The template has died and we have yet to hear: one death, not one for each order. */
    if (errno == EPIPE) {
        child_event(generation->template, ON_BROKE);
        return false;
    }
    snprintf(fault, sizeof(fault), "cannot start a worker: %s", strerror(errno));
    pool_strike(generation->pool, clock_now_ns(), fault);
    return false;
}

static void fill_seats(struct generation *generation, struct census *census)
{
    const struct pool *pool = generation->pool;
    bool relieves = census->present < PROCESSES_PER_SEAT_MAX * generation->seat_count &&
                    !spares_are_impossible(generation);

    if (clock_now_ns() < pool->backoff.resume_ns) {
        alarm_hasten(&supervisor.wake, pool->backoff.resume_ns);
        return;
    }
    for (uint32_t index = 0; index < CONFIG_WORKERS_MAX; index++) {
        enum occupancy seat = census->seats[index];

        if (!generation->seats[index] || seat > SEAT_WORN || (seat == SEAT_WORN && !relieves))
            continue;
        /* In a crash loop, one worker at a time finds out whether it is over. */
        if ((backoff_is_looping(&pool->backoff) && census->starting > 0) ||
            !fill_seat(generation, index, census))
            return;
    }
}

/* Whether every seat has a worker that serves. */
static bool is_at_strength(const struct generation *generation, const struct census *census)
{
    for (uint32_t index = 0; index < CONFIG_WORKERS_MAX; index++) {
        enum occupancy seat = census->seats[index];

        if (generation->seats[index] && seat != SEAT_FILLED && seat != SEAT_WORN)
            return false;
    }
    return census->starting == 0;
}

static void dismiss_the_relieved(struct generation *generation, const struct census *census)
{
    /* Where no replacement can load beside a worn worker, they go first, one at a time. */
    bool one_goes_first = spares_are_impossible(generation) && generation_can_fork(generation) &&
                          is_at_strength(generation, census);
    struct child *worker;

    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        enum child_state state = worker->life.state;

        if (worker->spare || (state != CHILD_SERVING && !lifecycle_is_starting(state)))
            continue;
        if (!generation->seats[worker->index] ||
            (worker->worn && (one_goes_first || census->seats[worker->index] == SEAT_FILLED))) {
            child_dismiss(worker);
            one_goes_first = false;
        }
    }
}

void seats_fill(struct pool *pool)
{
    struct generation *serving = pool->serving;
    struct generation *next = pool->next;

    /* In this order, the folders are made while the template boots. */
    if (next != NULL && !next->launched &&
        generation_prepare(next, next->seat_count - MIN(next->next_seat, next->seat_count)) &&
        generation_can_fork(next))
        launch(next);
    if (serving == NULL)
        return;

    struct census census = take_census(serving);
    if (!is_clogged(serving, &census))
        fill_seats(serving, &census);
    dismiss_the_relieved(serving, &census);
    /* The workers come first, to the CPUs and to any port or lock. */
    if (supervisor.phase == PHASE_SERVING && next == NULL && generation_can_fork(serving) &&
        is_at_strength(serving, &census))
        spares_replenish(serving);
}

uint32_t seats_unfilled(const struct generation *generation)
{
    struct census census = take_census(generation);
    uint32_t count = 0;

    for (uint32_t index = 0; index < CONFIG_WORKERS_MAX; index++)
        count += generation->seats[index] && census.seats[index] != SEAT_FILLED;
    return count;
}

bool seats_have_drainers(const struct generation *generation)
{
    return take_census(generation).draining > 0;
}
