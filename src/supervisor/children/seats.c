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
#include "supervisor/owner.h"

/* Recycling waits while there are this many processes for each seat, as there can be when those
 * that were replaced drain slowly. */
#define PROCESSES_PER_SEAT_MAX 4U

/* Workers that retire by themselves cannot be made to wait, so once this many more are draining,
 * their replacements wait instead. */
#define DRAINING_EXTRA_MAX 16U

/* Workers that load the code all at once share the CPUs, and each has only its boot_timeout. */
#define LOADING_PER_CPU 2U
#define LOADING_MIN 4U

/* The longest that a seat stays empty for a worker that must leave first, in each of its states. */
#define LEAVING_LIMIT_NS (30 * SECOND)

/* A site's worker may drain for as long as a download takes, and the site must not be down for it.
 */
#define SITE_DRAINING_LIMIT_NS SECOND

enum occupancy {
    SEAT_EMPTY,
    SEAT_RECYCLING, /* its worker serves on, but is to be replaced */
    SEAT_RESERVED,  /* a worker is on its way, or the last one has yet to go or to be counted */
    SEAT_FILLED,
};

struct seat_counts {
    uint8_t seats[CONFIG_WORKERS_MAX]; /* enum occupancy */
    uint32_t starting;
    uint32_t loading; /* of those */
    uint32_t draining;
    uint32_t present;
};

/* Its requests may be waiting for the very replacement that would wait for them. */
static bool may_need_replacement(const struct child *worker)
{
    const struct generation *serving = worker->generation->pool->serving;

    return worker->calls_own_pool && worker->life.state == CHILD_DRAINING && !worker->drained &&
           !worker->leaves_first && serving != NULL && !generation_has_serving_worker(serving);
}

/* Its replacement needs the memory that it has, its port or its lock, or what it will save. */
static bool must_end_first(const struct child *worker)
{
    return worker->leaves_first || worker->has_state || worker->was_trial ||
           spares_are_impossible(worker->generation);
}

bool seats_await_end_of(const struct child *worker)
{
    return worker->generation->seats[worker->index] && must_end_first(worker);
}

static bool is_in_the_way(const struct child *worker)
{
    const bool can_overlap = worker->generation->serves_site &&
                             worker->life.state == CHILD_DRAINING && !worker->drained &&
                             !worker->leaves_first && !spares_are_impossible(worker->generation);
    const int64_t limit_ns = can_overlap ? SITE_DRAINING_LIMIT_NS : LEAVING_LIMIT_NS;

    return child_is_present(worker) && !may_need_replacement(worker) && must_end_first(worker) &&
           !supervisor_time_has_come(worker->life.entered_ns + limit_ns);
}

/* An executor never runs more tasks at once than it has seats. */
static bool keeps_seat_for_task(const struct child *worker)
{
    return owner_pid() != 0 && (worker->life.state == CHILD_ABORTING ||
                                (worker->life.state == CHILD_DRAINING && !worker->drained));
}

static enum occupancy occupancy_of(const struct child *worker)
{
    if (lifecycle_is_starting(worker->life.state))
        return SEAT_RESERVED;
    if (worker->life.state == CHILD_SERVING)
        return worker->recycling ? SEAT_RECYCLING : worker->routed ? SEAT_FILLED : SEAT_RESERVED;
    if (is_in_the_way(worker) || keeps_seat_for_task(worker))
        return SEAT_RESERVED;
    if (worker->life.state == CHILD_DRAINING || worker->asked_to_exit || worker->exit_counted)
        return SEAT_EMPTY;
    /* If this death may start a back-off, its replacement must not get in ahead of that. */
    return exit_is_early(worker) ? SEAT_RESERVED : SEAT_EMPTY;
}

/* Marks the seats whose worker of another generation has state, and has yet to end. */
static void reserve_for_predecessors(const struct generation *generation, uint8_t *seats)
{
    const struct generation *other;
    const struct child *worker;

    TAILQ_FOREACH (other, &generation->pool->generations, entry) {
        TAILQ_FOREACH (worker, &other->workers, sibling) {
            if (other != generation && worker->has_state &&
                (worker->life.state == CHILD_SERVING ? worker->routed : is_in_the_way(worker)))
                seats[worker->index] = MAX(seats[worker->index], SEAT_RESERVED);
        }
    }
}

static struct seat_counts count_seats(const struct generation *generation)
{
    struct seat_counts counts = {0};
    const struct child *worker;

    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        if (worker->spare)
            continue;

        uint8_t occupancy = (uint8_t)occupancy_of(worker);
        bool starting = lifecycle_is_starting(worker->life.state);

        counts.seats[worker->index] = MAX(counts.seats[worker->index], occupancy);
        counts.starting += starting;
        counts.loading += starting && !generation->preloaded && !worker->loaded;
        counts.draining += worker->life.state == CHILD_DRAINING;
        counts.present += child_is_present(worker);
    }
    return counts;
}

/* The first to load goes alone. It may turn out to be the template; and what an import does once,
 * such as making a table, is then done before the others try. */
static bool may_load_another(const struct generation *generation, const struct seat_counts *counts)
{
    static uint32_t most;

    if (generation->preloaded)
        return true;
    if (most == 0)
        most = MAX(LOADING_PER_CPU * cpus_usable(), LOADING_MIN);
    return counts->loading < (generation->load_ns > 0 ? most : 1);
}

static bool spawn_worker(struct generation *generation, uint32_t index, struct seat_counts *counts)
{
    if (!generation_spawn_worker(generation, index))
        return false;
    counts->starting++;
    counts->loading += !generation->preloaded;
    return true;
}

/* A generation that does not serve yet gets one try for each seat, if its code loads at all. */
static void launch(struct generation *generation)
{
    struct seat_counts counts = count_seats(generation);
    bool may_work = generation->next_seat == 0 || generation->load_ns > 0 || counts.loading > 0;

    for (; may_work && generation->next_seat < CONFIG_WORKERS_MAX; generation->next_seat++) {
        if (!generation->seats[generation->next_seat])
            continue;
        if (!may_load_another(generation, &counts))
            return;
        may_work = spawn_worker(generation, generation->next_seat, &counts);
        if (!may_work) {
            buf_printf(&generation->failure, "cannot start a worker: %s\n", strerror(errno));
            alarm_hasten(&supervisor.wake, clock_now_ns());
        }
    }
    generation->launched = true;
}

static bool is_drain_limited(struct generation *generation, const struct seat_counts *counts)
{
    bool drain_limited =
        counts->draining >= PROCESSES_PER_SEAT_MAX * generation->seat_count + DRAINING_EXTRA_MAX;

    if (drain_limited && !generation->drain_limited)
        log_warning("pool %s has %u workers that are still draining; it starts no more until one "
                    "has finished",
                    generation->pool->name, counts->draining);
    generation->drain_limited = drain_limited;
    return drain_limited;
}

/* False if no more should be tried for now. */
static bool fill_seat(struct generation *generation, uint32_t index, struct seat_counts *counts)
{
    char fault[REASON_SIZE];

    if (spares_promote(generation, index)) {
        counts->starting++;
        return true;
    }
    if (!generation_can_fork(generation) || !may_load_another(generation, counts) ||
        !generation_prepare(generation, 1))
        return false;
    if (spawn_worker(generation, index, counts))
        return true;
    /* The template has died and we have yet to hear: one death, not one for each request. */
    if (errno == EPIPE) {
        child_event(generation->template, ON_BROKE);
        return false;
    }
    snprintf(fault, sizeof(fault), "cannot start a worker: %s", strerror(errno));
    pool_count_failure(generation->pool, clock_now_ns(), fault);
    return false;
}

static void fill_seats(struct generation *generation, struct seat_counts *counts)
{
    const struct pool *pool = generation->pool;
    bool replaces = counts->present < PROCESSES_PER_SEAT_MAX * generation->seat_count &&
                    !spares_are_impossible(generation);

    if (!pool_may_start(pool) || incidents_are_behind(supervisor.incidents))
        return;
    for (uint32_t index = 0; index < CONFIG_WORKERS_MAX; index++) {
        enum occupancy seat = counts->seats[index];

        if (!generation->seats[index] || seat > SEAT_RECYCLING ||
            (seat == SEAT_RECYCLING && !replaces))
            continue;
        /* In a crash loop, one worker at a time finds out whether it is over. */
        if ((backoff_is_looping(&pool->backoff) && counts->starting > 0) ||
            !fill_seat(generation, index, counts))
            return;
    }
}

/* Whether every seat has a worker that serves. */
static bool is_full(const struct generation *generation, const struct seat_counts *counts)
{
    for (uint32_t index = 0; index < CONFIG_WORKERS_MAX; index++) {
        enum occupancy seat = counts->seats[index];

        if (generation->seats[index] && seat != SEAT_FILLED && seat != SEAT_RECYCLING)
            return false;
    }
    return counts->starting == 0;
}

static void dismiss_replaced(struct generation *generation, const struct seat_counts *counts)
{
    /* Where no replacement can load beside a worker that is to be recycled, they go first, one at a
     * time. */
    bool one_goes_first = spares_are_impossible(generation) && generation_can_fork(generation) &&
                          is_full(generation, counts);
    struct child *worker;

    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        enum child_state state = worker->life.state;

        if (worker->spare || (state != CHILD_SERVING && !lifecycle_is_starting(state)))
            continue;
        if (!generation->seats[worker->index] ||
            (worker->recycling &&
             (one_goes_first || counts->seats[worker->index] == SEAT_FILLED))) {
            child_dismiss(worker);
            one_goes_first = false;
        }
    }
}

/* Workers that all write the same files at once gain nothing by ending in order. */
static bool state_is_by_seat(const struct generation *generation)
{
    return generation->seat_count == 1 || generation->read_index;
}

static bool awaits_successor(const struct child *worker)
{
    const struct pool *pool = worker->generation->pool;

    return worker->life.state == CHILD_SERVING && worker->generation == pool->serving &&
           (worker->recycling || pool->next != NULL);
}

/* A worker's own looks are a second apart, and its successor's whole load may fit between two. */
static void set_state_watch(struct child *worker)
{
    const struct generation *generation = worker->generation;
    const bool watch =
        awaits_successor(worker) && !generation->pool->service && state_is_by_seat(generation);
    struct link_message message = {.type = watch ? TO_WORKER_WATCH_STATE : TO_WORKER_UNWATCH_STATE};

    if (worker->watches_state != watch &&
        (worker->life.state == CHILD_SERVING || worker->life.state == CHILD_DRAINING) &&
        worker->link != NULL && link_send(worker->link, &message))
        worker->watches_state = watch;
}

static void set_state_watches(const struct pool *pool)
{
    const struct generation *generation;
    struct child *worker;

    TAILQ_FOREACH (generation, &pool->generations, entry)
        TAILQ_FOREACH (worker, &generation->workers, sibling)
            set_state_watch(worker);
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

    struct seat_counts counts = count_seats(serving);
    reserve_for_predecessors(serving, counts.seats);
    if (!is_drain_limited(serving, &counts))
        fill_seats(serving, &counts);
    dismiss_replaced(serving, &counts);
    set_state_watches(pool);
    /* The workers come first, to the CPUs and to any port or lock. */
    if (supervisor.phase == PHASE_SERVING && next == NULL && generation_can_fork(serving) &&
        is_full(serving, &counts))
        spares_replenish(serving);
}

static void end_trial(struct child *worker)
{
    worker->was_trial = true;
    child_dismiss(worker);
}

void seats_note_state(struct child *worker)
{
    struct child *other;

    worker->has_state = !worker->spare && state_is_by_seat(worker->generation);
    if (!worker->has_state || !worker->recycling || worker->life.state != CHILD_SERVING)
        return;
    TAILQ_FOREACH (other, &worker->generation->workers, sibling)
        if (!other->spare && other->index == worker->index &&
            lifecycle_is_starting(other->life.state))
            end_trial(other);
    child_dismiss(worker);
}

void seats_end_trials(struct generation *generation)
{
    uint8_t seats[CONFIG_WORKERS_MAX] = {SEAT_EMPTY};
    struct child *worker;

    if (generation->preloaded) /* another worker would be no newer */
        return;
    reserve_for_predecessors(generation, seats);
    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        if (!worker->spare && seats[worker->index] == SEAT_RESERVED)
            end_trial(worker);
    }
}

uint32_t seats_unfilled(const struct generation *generation)
{
    struct seat_counts counts = count_seats(generation);
    uint32_t count = 0;

    for (uint32_t index = 0; index < CONFIG_WORKERS_MAX; index++)
        count += generation->seats[index] && counts.seats[index] != SEAT_FILLED;
    return count;
}

bool seats_have_drainers(const struct generation *generation)
{
    return count_seats(generation).draining > 0;
}
