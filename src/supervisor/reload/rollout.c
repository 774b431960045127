/* rollout.c: commit new generations, for all pools or none. Runs in the supervisor. Owns the
 * settings that a reload has read until they take effect. */
#include "supervisor/reload/rollout.h"

#include "supervisor/children/child.h"
#include "supervisor/children/generation.h"
#include "supervisor/children/pool.h"
#include "supervisor/children/router_child.h"
#include "supervisor/children/seats.h"
#include "supervisor/children/snapshot.h"
#include "supervisor/listeners.h"
#include "supervisor/notify.h"
#include "supervisor/owner.h"
#include "supervisor/reload/file_watch.h"
#include "supervisor/reload/outcome.h"
#include "supervisor/reload/unserved.h"
#include "supervisor/stop.h"

#define ASKS_MAX ((size_t)256)
#define DRAINING_GENERATIONS_MAX 16U

struct asks {
    uint64_t ids[ASKS_MAX];
    size_t count;
};

static struct {
    struct config *config; /* what is being rolled out to all pools, or NULL */
    bool applying;         /* it has been committed, and services have yet to apply it */
    struct asks waiting;   /* for those */
    bool wanted;
    struct asks queued; /* for the next */
} rollout;

static void answer(struct asks *asks, enum mw_code code, struct span body)
{
    for (size_t i = 0; i < asks->count; i++)
        router_reply(asks->ids[i], code, body);
    asks->count = 0;
}

static void start_services(const struct config *config)
{
    for (size_t i = 0; i < config->service_count; i++) {
        const struct config_pool *service = &config->services[i];
        struct pool *pool = pool_named(service->name);

        if (pool != NULL && pool->serving != NULL) {
            generation_reload_service(pool, config, service);
        } else {
            pool = pool != NULL ? pool : pool_create(service->name);
            pool->service = true;
            generation_start(pool, config, service, service->workers, NULL);
        }
    }
}

static void start_all(struct config *config)
{
    struct pool *pool;

    rollout.config = config;
    TAILQ_FOREACH (pool, &supervisor.pools, entry)
        generation_retire(&pool->next);
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_pool *wanted = &config->pools[i];
        struct worker_range range =
            supervisor.checking ? (struct worker_range){1, 1} : wanted->workers;

        pool = pool_named(wanted->name);
        pool = pool != NULL ? pool : pool_create(wanted->name);
        if (range.min == range.max)
            log_info("pool %s: starting %u worker%s", pool->name, range.min,
                     range.min == 1 ? "" : "s");
        else
            log_info("pool %s: starting %u..%u workers", pool->name, range.min, range.max);
        generation_start(pool, config, wanted, range, NULL);
    }
    if (!supervisor.checking)
        start_services(config);
}

static void give_up(void)
{
    struct pool *pool;

    TAILQ_FOREACH (pool, &supervisor.pools, entry)
        generation_retire(&pool->next);
    listeners_tidy();
    if (rollout.config != supervisor.config)
        config_destroy(&rollout.config);
    rollout.config = NULL;
}

static void fail_all(const char *why)
{
    give_up();
    if (supervisor.phase == PHASE_BOOTING) {
        outcome_failure("cannot start", why);
        if (supervisor.options.watch && config_has_site(supervisor.config)) {
            log_warning("the site will start when its code has been changed");
            answer(&rollout.waiting, MW_UNAVAILABLE, span_of(why));
            return;
        }
        stop_begin(1);
        if (owner_pid() != 0) /* or it would wait for the other workers' boots */
            stop_at_once();
        return;
    }
    outcome_failure("the reload failed, and nothing has changed", why);
    outcome_rollback_event(why);
    answer(&rollout.waiting, MW_UNAVAILABLE, span_of(why));
    notify_ready();
}

/* With `only`, the other pools stay as they are. Without, those with no next generation go,
 * except for the services that the settings still call for. */
static bool changes(const struct pool *pool, const struct pool *only)
{
    if (only != NULL)
        return pool == only;
    return pool->next != NULL || config_find_service(rollout.config, pool->name) == NULL;
}

static bool build_routes(struct routes *routes, const struct pool *only, struct buf *why)
{
    struct pool *pool;

    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        const struct generation *generation = changes(pool, only) ? pool->next : pool->serving;

        if (generation != NULL && !routes_add(routes, generation, why))
            return false;
    }
    return routes_finish(routes, why);
}

/* Leaves the one that has served as the next, to be retired. */
static void swap_generations(struct pool *pool)
{
    struct generation *serving = pool->next;

    pool->next = pool->serving;
    pool->serving = serving;
    if (serving == NULL)
        return;
    if (serving->inherits)
        generation_inherit(serving, pool->next, rollout.config);
    seats_end_trials(serving);
    snapshot_seal(serving->snapshot);
}

static void adopt_config(struct config *config)
{
    for (size_t i = 0; i < config->service_count; i++)
        pool_named(config->services[i].name)->serving->config = &config->services[i];
    log_set_style(config->log_style);
    supervisor.config = config;
    unserved_ask();
    config->needs_restart.listen |= !listeners_commit(config);
    router_send_settings();
    listeners_send();
}

/* The router learns of the new rules before the new methods, which they may guard; and of the new
 * workers before it is told to drain the old, so that there is no gap. */
static bool commit(const struct pool *only, struct buf *why)
{
    struct routes routes = {0};
    struct pool *pool;

    if (!build_routes(&routes, only, why)) {
        routes_release(&routes);
        return false;
    }
    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        if (changes(pool, only))
            swap_generations(pool);
        if (only == NULL)
            pool->backoff = (struct backoff){0};
    }
    if (only == NULL && rollout.config != supervisor.config)
        adopt_config(rollout.config);
    router_set_routes(&routes);
    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        if (changes(pool, only))
            generation_retire(&pool->next);
    }
    return true;
}

static void finish_boot(void)
{
    supervisor.phase = PHASE_SERVING;
    if (supervisor.checking)
        stop_begin(0);
    else
        outcome_ready();
    notify_ready();
}

static void finish_commit(struct config *old)
{
    const bool was_reload = old != rollout.config; /* at the boot too, if that had failed */

    rollout.config = NULL;
    if (supervisor.phase == PHASE_BOOTING)
        finish_boot();
    if (was_reload) {
        config_destroy(&old);
        rollout.applying = true;
    }
}

/* Whether any process could still act on the settings from before the reload. */
static bool awaits_services(void)
{
    const struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->settings_sent_ns != 0 && child_is_present(child))
            return true;
    }
    return false;
}

static void finish_reload(void)
{
    struct buf result = {0};

    rollout.applying = false;
    listeners_tidy();
    unserved_review();
    outcome_reload(&result);
    answer(&rollout.waiting, MW_OK, buf_span(&result));
    buf_release(&result);
    notify_ready();
}

static void advance_all(void)
{
    bool ready = supervisor.phase != PHASE_BOOTING || supervisor.checking || router_is_up();
    struct config *old = supervisor.config;
    struct buf why = {0};
    struct pool *pool;

    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        enum readiness readiness =
            pool->next != NULL ? generation_readiness(pool->next) : READINESS_READY;

        ready &= readiness == READINESS_READY;
        if (readiness == READINESS_FAILED && why.size == 0)
            buf_printf(&why, "pool %s: %s", pool->name, buf_text(&pool->next->failure));
    }
    if (ready && commit(NULL, &why))
        finish_commit(old);
    else if (why.size > 0)
        fail_all(buf_text(&why));
    buf_release(&why);
}

static void start_recovery(struct pool *pool)
{
    const struct generation *serving = pool->serving;

    if (serving == NULL || !serving->template->exit_counted || !pool_may_start(pool))
        return;
    generation_start(pool, supervisor.config, serving->config, serving->range, serving->snapshot);
    if (pool->next != NULL)
        pool->next->deployed = serving->deployed;
}

static void advance_recovery(struct pool *pool)
{
    struct generation *next = pool->next;
    enum readiness readiness = generation_readiness(next);

    if (readiness == READINESS_PENDING)
        return;
    if (readiness == READINESS_READY)
        buf_clear(&next->failure);
    if (readiness == READINESS_READY && commit(pool, &next->failure)) {
        log_info("pool %s has a new template; generation %u serves", pool->name, next->number);
        return;
    }
    if (!backoff_is_looping(&pool->backoff))
        log_error("pool %s cannot replace its template, and keeps trying: %s", pool->name,
                  buf_text(&next->failure));
    pool_count_failure(pool, clock_now_ns(), buf_text(&next->failure));
    generation_retire(&pool->next);
}

/* Each reload may leave a template and its workers behind for as long as a request may run. */
static bool has_room(struct buf *why)
{
    const struct pool *pool;

    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        if (pool_draining_generations(pool) >= DRAINING_GENERATIONS_MAX) {
            buf_printf(why,
                       "pool %s: %u earlier generations are still draining; reload once the "
                       "requests of one have ended",
                       pool->name, DRAINING_GENERATIONS_MAX);
            return false;
        }
    }
    return true;
}

static void start_reload(void)
{
    struct buf why = {0};

    rollout.wanted = false;
    rollout.waiting = rollout.queued;
    rollout.queued.count = 0;
    log_info("reloading");
    notify_reloading();

    if (has_room(&why))
        rollout.config =
            supervisor.options.reread(supervisor.options.context, supervisor.config, &why);
    if (rollout.config != NULL)
        file_watch_follow(rollout.config);
    if (rollout.config != NULL && listeners_prepare(rollout.config, &why))
        start_all(rollout.config);
    else
        fail_all(buf_text(&why));
    buf_release(&why);
    alarm_hasten(&supervisor.wake, clock_now_ns());
}

void rollout_advance(void)
{
    struct pool *pool;

    if (rollout.config != NULL)
        advance_all();
    /* A stop may drain for long, and its nested calls and its services need their templates. */
    if (supervisor.phase > PHASE_DRAINING || rollout.config != NULL)
        return;
    if (rollout.applying && !awaits_services() && !unserved_is_awaited())
        finish_reload();
    if (rollout.wanted && !rollout.applying) {
        start_reload();
        return;
    }
    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        if (pool->next == NULL)
            start_recovery(pool);
        if (pool->next != NULL)
            advance_recovery(pool);
    }
}

void rollout_boot(void)
{
    start_all(supervisor.config);
}

void rollout_reload(uint64_t ask)
{
    if (supervisor_is_stopping()) {
        router_reply(ask, MW_UNAVAILABLE, span_of("the server is stopping"));
    } else if (supervisor.options.reread == NULL) {
        router_reply(ask, MW_DENIED, span_of("this server has no settings to read again"));
    } else if (ask != 0 && rollout.queued.count == ASKS_MAX) {
        router_reply(ask, MW_OVERLOADED, span_of("too many callers are waiting for a reload"));
    } else {
        rollout.wanted = true;
        if (ask != 0)
            rollout.queued.ids[rollout.queued.count++] = ask;
    }
}

void rollout_cancel(void)
{
    give_up();
    rollout.wanted = rollout.applying = false;
    answer(&rollout.waiting, MW_UNAVAILABLE, span_of("the server is stopping"));
    answer(&rollout.queued, MW_UNAVAILABLE, span_of("the server is stopping"));
}

void rollout_forget_asks(void)
{
    rollout.waiting.count = 0;
    rollout.queued.count = 0;
}
