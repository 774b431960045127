/* pool.c: decide how many seats a pool has, and when it backs off. Runs in the supervisor. */
#include "supervisor/children/pool.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/generation.h"
#include "supervisor/children/seats.h"
#include "supervisor/children/spares.h"
#include "supervisor/children/warm.h"

#define SHRINK_IDLE_NS (10 * SECOND)
#define SHRINK_GAP_NS SECOND

/* Whatever kills each child as soon as it is up gets no more of them than one in this time. */
#define KILL_GAP_NS (100 * MILLISECOND)

struct pool *pool_named(const char *name)
{
    struct pool *pool;

    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        if (strcmp(pool->name, name) == 0)
            return pool;
    }
    return NULL;
}

struct pool *pool_create(const char *name)
{
    struct pool *pool = xcalloc(1, sizeof(*pool));

    text_copy(pool->name, sizeof(pool->name), span_of(name));
    TAILQ_INIT(&pool->generations);
    TAILQ_INSERT_TAIL(&supervisor.pools, pool, entry);
    return pool;
}

void pool_destroy(struct pool *pool)
{
    while (!TAILQ_EMPTY(&pool->generations))
        generation_destroy(TAILQ_FIRST(&pool->generations));
    TAILQ_REMOVE(&supervisor.pools, pool, entry);
    buf_release(&pool->waiting_jobs);
    free(pool);
}

void pool_count_failure(struct pool *pool, int64_t created_ns, const char *fault)
{
    int64_t now_ns = clock_now_ns();
    bool was_looping = backoff_is_looping(&pool->backoff);

    if (!backoff_fail(&pool->backoff, created_ns, now_ns))
        return;
    text_copy(pool->fault, sizeof(pool->fault), (struct span){fault, strcspn(fault, "\n")});
    alarm_hasten(&supervisor.wake, MAX(pool->backoff.resume_ns, now_ns));
    if (!was_looping && backoff_is_looping(&pool->backoff))
        log_error("pool %s is in a crash loop; it backs off, up to %s, and keeps trying: %s",
                  pool->name, text_duration(BACKOFF_MAX_NS).text, pool->fault);
}

static void reset_backoff(struct pool *pool, int64_t created_ns)
{
    bool was_looping = backoff_is_looping(&pool->backoff);

    backoff_reset(&pool->backoff, created_ns);
    if (was_looping && !backoff_is_looping(&pool->backoff))
        log_info("pool %s is out of its crash loop", pool->name);
}

bool pool_failure_is_new(const struct child *child)
{
    const struct generation *generation = child->generation;
    const struct backoff *backoff = &generation->pool->backoff;

    if (generation == generation->pool->next && generation->failure.size > 0)
        return false;
    return !backoff_is_looping(backoff) && !backoff_is_looping(&generation->kills) &&
           child->created_ns >= backoff->failed_ns;
}

bool pool_may_start(const struct pool *pool)
{
    return supervisor_time_has_come(MAX(pool->backoff.resume_ns, pool->serving->kills.resume_ns));
}

/* A kill from outside is a strike only if nothing shows that the pool can start a worker, as when
 * the code takes more memory to load than there is. Otherwise it only slows the next start. */
static void count_loss(const struct child *child, bool early, const char *why)
{
    struct generation *generation = child->generation;
    const bool killed = exit_was_killed(child);

    if (!early || (killed && child->ready_ns != 0)) {
        if (child->role == ROLE_WORKER)
            reset_backoff(generation->pool, child->created_ns);
        generation->kills =
            (struct backoff){.resume_ns = early ? child->created_ns + KILL_GAP_NS : 0};
    } else if (killed && generation_has_serving_worker(generation)) {
        backoff_fail(&generation->kills, child->created_ns, clock_now_ns());
    } else {
        pool_count_failure(generation->pool, child->created_ns, why);
    }
}

void pool_lost_child(struct child *child, bool early)
{
    struct generation *generation = child->generation;
    struct pool *pool = generation->pool;
    struct buf why = {0};

    if (child->failure.size > 0)
        buf_append(&why, child->failure.data, child->failure.size);
    else
        buf_printf(&why, "a %s %s", child_role_name(child), child->exit_info.account);
    warm_add_errors(&why, child);

    if (spares_include(child))
        spares_note_loss(child, buf_text(&why));
    else if (generation == pool->next && generation->failure.size == 0)
        buf_append(&generation->failure, why.data, why.size);
    else if (generation == pool->serving)
        count_loss(child, early, buf_text(&why));
    buf_release(&why);

    if (child->role == ROLE_TEMPLATE) {
        struct child *worker;

        TAILQ_FOREACH (worker, &generation->workers, sibling) {
            if (worker->life.state == CHILD_REQUESTED)
                child_dismiss(worker);
        }
    }
}

/* A new worker that has taken a request, or has lasted, ends the trouble that came before it. */
static void check_recovery(struct generation *generation)
{
    const struct child *worker;

    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        if (worker->life.state != CHILD_SERVING || !generation_can_fork(generation) ||
            exit_is_early(worker))
            continue;
        reset_backoff(generation->pool, worker->created_ns);
        if (generation->kills.failures > 0)
            backoff_reset(&generation->kills, worker->created_ns);
    }
}

static void shrink(struct generation *generation, int64_t now_ns)
{
    struct child *idlest = NULL;
    struct child *worker;

    if (generation->seat_count <= generation->range.min ||
        now_ns < generation->resized_ns + SHRINK_GAP_NS)
        return;
    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        if (worker->life.state == CHILD_SERVING && generation->seats[worker->index] &&
            worker->seen.looked_ns >= worker->seen.used_ns + SHRINK_IDLE_NS &&
            child_page(worker)->lingering == 0 && (idlest == NULL || worker->index > idlest->index))
            idlest = worker;
    }
    if (idlest == NULL)
        return;
    generation->seats[idlest->index] = false;
    generation->seat_count--;
    generation->resized_ns = now_ns;
    log_info("pool %s shrinks to %u workers", generation->pool->name, generation->seat_count);
}

void pool_reconcile(struct pool *pool)
{
    int64_t now_ns = clock_now_ns();

    if (pool->serving != NULL) {
        if (pool->backoff.failures > 0 || pool->serving->kills.failures > 0)
            check_recovery(pool->serving);
        shrink(pool->serving, now_ns);
    }
    seats_fill(pool);
    for (struct generation *each = TAILQ_FIRST(&pool->generations), *next; each; each = next) {
        next = TAILQ_NEXT(each, entry);
        generation_tidy(each);
    }
    if (TAILQ_EMPTY(&pool->generations))
        pool_destroy(pool);
}

void pool_grow(struct pool *pool, uint32_t waiting)
{
    struct generation *generation = pool->serving;

    if (generation == NULL || generation->seat_count >= generation->range.max ||
        backoff_is_looping(&pool->backoff))
        return;

    uint32_t coming = seats_unfilled(generation); /* help that is already on its way */
    if (waiting <= coming)
        return;

    /* It at most doubles, since a burst may be over before the new workers are up. */
    uint32_t step = MIN(waiting - coming, MAX(generation->seat_count, 1U));
    generation_resize(generation, generation->seat_count + step);
    log_info("pool %s grows to %u workers", pool->name, generation->seat_count);
}

void pool_scale(struct pool *pool, struct worker_range range)
{
    struct generation *generations[] = {pool->serving, pool->next};

    for (size_t i = 0; i < COUNT_OF(generations); i++) {
        if (generations[i] != NULL) {
            generations[i]->range = range;
            generation_resize(generations[i], generations[i]->seat_count);
        }
    }
    log_info("pool %s is scaled to %u..%u workers", pool->name, range.min, range.max);
}

static bool has_orphans(const struct pool *pool)
{
    const struct generation *generation;
    const struct child *worker;

    TAILQ_FOREACH (generation, &pool->generations, entry) {
        TAILQ_FOREACH (worker, &generation->workers, sibling) {
            if (worker->orphaned && child_is_present(worker))
                return true;
        }
    }
    return false;
}

uint32_t pool_draining_generations(const struct pool *pool)
{
    const struct generation *generation;
    uint32_t count = 0;

    TAILQ_FOREACH (generation, &pool->generations, entry)
        count += generation->config == NULL && seats_have_drainers(generation);
    return count;
}

static const char *trouble_of(const struct generation *generation)
{
    const struct child *worker;

    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        if (worker->life.state == CHILD_SERVING)
            return worker->trouble;
    }
    return "";
}

/* The gateway of a listener that has been removed is no longer the site's. */
static void name_site(const struct generation *generation, struct pool_health *health)
{
    const char *name = generation->config != NULL ? generation->config->listener : NULL;
    const struct config_listener *listener =
        name != NULL ? config_find_listener(supervisor.config, name) : NULL;

    if (listener == NULL || listener->web == NULL)
        return;
    text_copy(health->site, sizeof(health->site), span_of(listener->web));
    text_copy(health->site_listener, sizeof(health->site_listener), span_of(name));
}

void pool_health(const struct pool *pool, struct pool_health *health)
{
    const struct generation *generation = pool->serving != NULL ? pool->serving : pool->next;

    memset(health, 0, sizeof(*health)); /* it is compared as bytes */
    memcpy(health->pool, pool->name, sizeof(health->pool));
    health->has_orphans = has_orphans(pool);
    health->service = pool->service;
    health->min_workers = generation->range.min;
    health->max_workers = generation->range.max;
    health->backing_off = backoff_is_looping(&pool->backoff);
    if (health->backing_off)
        text_copy(health->fault, sizeof(health->fault), span_of(pool->fault));
    text_copy(health->trouble, sizeof(health->trouble), span_of(trouble_of(generation)));
    name_site(generation, health);
    spares_report(generation, health);
}
