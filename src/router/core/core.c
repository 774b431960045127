/* core.c: one turn of the router's policy. */
#include "router/core/core.h"

#include "wire/traceback.h"

/* While attempts run the router looks at the clock this often, so that it notices a freeze. */
#define HEARTBEAT_NS (50 * MILLISECOND)
#define TRIM_AFTER_NS SECOND

void core_init(struct core *core, const struct core_ops *ops, uint64_t first_request)
{
    core->ops = ops;
    core->last_request = first_request;
    core->settings.shutdown_timeout_ns = NEVER;
    core->offer_timer.fire = recall_stale_offers;
    core->deadlock_timer.fire = deadlock_break;
    TAILQ_INIT(&core->pools);
    TAILQ_INIT(&core->active);
    TAILQ_INIT(&core->offering);
    TAILQ_INIT(&core->asked);
    TAILQ_INIT(&core->nested);
    TAILQ_INIT(&core->subscribers);
    routes_init_pool(&core->unrouted);
}

void core_release(struct core *core)
{
    core->stopping = true;
    quarantine_clear(core);
    routes_replace(core, &(struct routing){0});
    timers_release(&core->timers);
    buf_release(&core->unserved_jobs);
}

static bool any_pool_dirty(const struct core *core)
{
    const struct pool *pool;

    TAILQ_FOREACH (pool, &core->pools, entry)
        if (pool->dirty)
            return true;
    return false;
}

void core_turn(struct core *core)
{
    struct worker *worker;
    struct timer *timer;
    struct pool *pool;

    TAILQ_FOREACH (worker, &core->active, active_entry) {
        records_read_some(worker);
        control_ring_flush(worker);
        worker->crowded = false;
        worker_refresh(worker);
    }
    while ((timer = timers_take_due(&core->timers, core->now_ns)) != NULL)
        timer->fire(core, timer);
    TAILQ_FOREACH (pool, &core->pools, entry)
        if (pool->dirty)
            dispatch_pool(core, pool);
    TAILQ_FOREACH (worker, &core->active, active_entry)
        channel_wake(worker->channel);

    if (stop_has_fallen_quiet(core))
        stop_report_quiet(core);
}

bool core_sleep(struct core *core)
{
    struct worker *next;

    for (struct worker *worker = TAILQ_FIRST(&core->active); worker != NULL; worker = next) {
        next = TAILQ_NEXT(worker, active_entry);
        channel_wake(worker->channel);
        if (channel_can_trim(worker->channel))
            timer_set(&core->timers, &worker->trim_timer, core->now_ns + TRIM_AFTER_NS);
        if (worker->corrupt || worker->state == WORKER_DYING ||
            channel_sleep(worker->channel, 1U << RING_OUT)) {
            TAILQ_REMOVE(&core->active, worker, active_entry);
            worker->is_active = false;
        }
    }
    return TAILQ_EMPTY(&core->active) && !any_pool_dirty(core) && !stop_has_fallen_quiet(core);
}

int64_t core_next_deadline_ns(const struct core *core)
{
    int64_t due_ns = timers_next_ns(&core->timers);

    return core->attempt_count > core->lingering_count ? MIN(due_ns, core->now_ns + HEARTBEAT_NS)
                                                       : due_ns;
}

static void postpone(int64_t *moment_ns, int64_t by_ns, int64_t now_ns)
{
    if (*moment_ns != 0)
        *moment_ns = MIN(*moment_ns + by_ns, now_ns);
}

void core_allow_for_freeze(struct core *core, int64_t frozen_ns)
{
    for (struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next) {
        struct request *request;

        offer_harvest(worker);
        TAILQ_FOREACH (request, &worker->started, entry) {
            postpone(&request->attempt.started_ns, frozen_ns, core->now_ns);
            postpone(&request->attempt.timed_ns, frozen_ns, core->now_ns);
            postpone(&request->attempt.progress_ns, frozen_ns, core->now_ns);
            postpone(&request->attempt.listed_ns, frozen_ns, core->now_ns);
            postpone(&request->attempt.told_ns, frozen_ns, core->now_ns);
            postpone(&request->attempt.expired_ns, frozen_ns, core->now_ns);
            if (request->items != NULL)
                request->items->moved_ns = core->now_ns;
            deadline_update(core, request);
            items_review(request);
        }
        if (worker->deaf_timer.place != 0)
            timer_set(&core->timers, &worker->deaf_timer, worker->deaf_timer.due_ns + frozen_ns);
    }
}

void core_take_reply(struct core *core, const struct ask_reply *reply, struct span body)
{
    struct wire_error error = {.code = reply->code, .started = true, .message = body};
    struct request *request;

    TAILQ_FOREACH (request, &core->asked, entry) {
        if (request->id != reply->id)
            continue;
        if (request->connection->access->hides_tracebacks)
            error.message = traceback_headline(body);
        queue_remove_asked(request);
        answer_request(request, reply->code == MW_OK ? NULL : &error, body);
        return;
    }
}
