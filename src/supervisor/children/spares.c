/* spares.c: keep spares waiting, and promote them. Runs in the supervisor. */
#include "supervisor/children/spares.h"

#include <errno.h>

#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/generation.h"
#include "supervisor/watchdog/memory.h"

/* Past this size, a spare costs more than the wait that it saves, unless the settings ask. */
#define DEFAULT_SPARE_BYTES_MAX ((int64_t)(512 * MIB))

#define STALE_NAME_MAX ((size_t)300)

static uint32_t count_wanted(const struct generation *generation)
{
    if (generation->spares.barred)
        return 0;
    if (generation->config->has_spares)
        return generation->config->spares;
    return !generation->preloaded && generation->boot_bytes <= DEFAULT_SPARE_BYTES_MAX;
}

static bool is_waiting(const struct child *worker)
{
    return worker->life.state == CHILD_SPARE;
}

static void back_off(struct generation *generation, int64_t created_ns)
{
    backoff_fail(&generation->spares.backoff, created_ns, clock_now_ns());
    alarm_hasten(&supervisor.wake, MAX(generation->spares.backoff.resume_ns, clock_now_ns()));
}

void spares_replenish(struct generation *generation)
{
    const struct child *worker;
    uint32_t count = 0;

    /* One at a time, so that code which cannot load twice fails once. */
    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        if (worker->spare && child_is_present(worker) && !is_waiting(worker))
            return;
        count += is_waiting(worker);
    }
    if (count >= count_wanted(generation) || generation->spares.refused ||
        !memory_has_room_for(generation->preloaded ? 0 : generation->boot_bytes))
        return;
    if (supervisor_time_has_come(generation->spares.backoff.resume_ns) &&
        generation_prepare(generation, 1) && !generation_spawn_worker(generation, NO_SEAT)) {
        log_debug("pool %s cannot start a spare: %s", generation->pool->name, strerror(errno));
        back_off(generation, clock_now_ns());
    }
}

/* The oldest, which has loaded or is nearest to it. One that is still loading may be waiting for a
 * lock that the last worker held, and would then keep it from a new one. */
static struct child *find_spare(const struct generation *generation)
{
    struct child *worker;

    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        if (worker->spare && (is_waiting(worker) || worker->life.state == CHILD_BOOTING))
            return worker;
    }
    return NULL;
}

bool spares_promote(struct generation *generation, uint32_t index)
{
    struct promotion promotion = {index};
    struct link_message message = {.type = TO_SPARE_PROMOTE, .head = LINK_HEAD(promotion)};
    struct child *spare;

    /* A spare that has died, before we have heard. */
    while ((spare = find_spare(generation)) != NULL && !link_send(spare->link, &message))
        child_event(spare, ON_BROKE);
    if (spare == NULL)
        return false;
    spare->spare = false;
    spare->index = index;
    spare->created_ns = clock_now_ns(); /* as far as the pool's failures go */
    child_event(spare, ON_PROMOTE);
    return true;
}

static void bar(struct generation *generation)
{
    if (!generation->spares.barred && count_wanted(generation) > 0)
        log_info("pool %s does without a spare, so a replacement must load the code first: its "
                 "import reads $" WORKER_VARIABLE,
                 generation->pool->name);
    generation->spares.barred = true;
}

void spares_note_load(const struct child *worker, const struct loaded *loaded)
{
    struct generation *generation = worker->generation;

    generation->spares.refused = false;
    generation->spares.one_loaded |= worker->spare;
    generation->read_index |= loaded->read_index != 0;
    if (loaded->read_index != 0 && generation->config != NULL)
        bar(generation);
}

void spares_note_stale(struct child *worker, struct span what)
{
    if (worker->life.state != CHILD_PROMOTED)
        return;
    log_routine("%s was a spare, and gives way to a new worker: %.*s has changed since it loaded",
                child_name(worker).text, (int)MIN(what.size, STALE_NAME_MAX),
                what.size > 0 ? what.data : "");
    worker->leaves_first = true; /* it may hold a port or a lock by now */
    child_dismiss(worker);
}

bool spares_include(const struct child *child)
{
    return child->spare || (child->began_as_spare && !child->loaded && !child->aborted);
}

void spares_note_loss(const struct child *spare, const char *why)
{
    struct generation *generation = spare->generation;
    /* A kill from outside says nothing about the code, unless it keeps happening. */
    bool was_killed = exit_was_killed(spare) && !backoff_is_looping(&generation->spares.backoff);

    if (spare->loaded || spare->pid == 0 || was_killed) {
        if (clock_now_ns() - spare->created_ns >= generation->load_ns + 2 * MIN_UPTIME_NS)
            backoff_reset(&generation->spares.backoff, NEVER);
        back_off(generation, spare->created_ns);
        return;
    }
    if (!generation->spares.explained)
        log_info("pool %s does without a spare, so a replacement must load the code first: %.*s",
                 generation->pool->name, (int)strcspn(why, "\n"), why);
    generation->spares.refused = generation->spares.explained = true;
}

bool spares_are_impossible(const struct generation *generation)
{
    return generation->spares.barred ||
           (generation->spares.explained && !generation->spares.one_loaded);
}

bool spares_are_closing(const struct pool *pool)
{
    const struct generation *generation;
    const struct child *worker;

    TAILQ_FOREACH (generation, &pool->generations, entry) {
        TAILQ_FOREACH (worker, &generation->workers, sibling) {
            if ((worker->spare || worker->was_trial) && worker->asked_to_exit &&
                child_is_present(worker))
                return true;
        }
    }
    return false;
}

void spares_report(const struct generation *generation, struct pool_health *health)
{
    const struct child *worker;

    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        if (is_waiting(worker) && health->spare_count < COUNT_OF(health->spares))
            health->spares[health->spare_count++] = worker->pid;
    }
}
