/* worker.c: the router's view of each worker: whether it may be offered work, and what the
 * supervisor has been told about it. */
#include "router/core/state/state.h"

struct worker *worker_find(struct core *core, uint64_t id)
{
    struct worker *worker;

    HASH_FIND(hh, core->workers, &id, sizeof(id), worker);
    return worker;
}

bool worker_serves(const struct worker *worker)
{
    return worker->state == WORKER_SERVING && !worker->corrupt &&
           worker->spec.generation == worker->pool->spec.generation;
}

size_t worker_used_slots(const struct worker *worker)
{
    return worker->deferred_count - MIN(worker->lingering_count, (size_t)LINGERING_MAX);
}

bool worker_has_free_slot(const struct worker *worker)
{
    return worker_used_slots(worker) < worker->pool->spec.concurrency;
}

bool worker_takes_offers(const struct worker *worker)
{
    const struct request *oldest = TAILQ_FIRST(&worker->offers);

    return worker->is_responsive && worker->holding_count == 0 && !worker->is_reserved &&
           !worker->has_split_batch && !worker->crowded && worker->blocked_on == NULL &&
           !worker->suspected && worker_has_free_slot(worker) &&
           (oldest == NULL || worker->next_offer - oldest->attempt.offer_number < OFFER_SLOTS);
}

static void tell_about(struct worker *worker, enum from_router type)
{
    struct core *core = worker_core(worker);
    const struct worker_ref ref = {worker->spec.worker};

    core->ops->report(core, type, SPAN_OF(ref), NO_SPAN);
}

void worker_refresh(struct worker *worker)
{
    struct pool *pool = worker->pool;
    bool responsive = worker_serves(worker) && !worker->stalled;

    pool->responsive = pool->responsive + responsive - worker->is_responsive;
    worker->is_responsive = responsive;
    pool->dirty = true;

    bool idle = worker->attempt_count == 0 && LIST_EMPTY(&worker->reservations) &&
                worker_takes_offers(worker);
    if (idle && !worker->is_idle)
        TAILQ_INSERT_HEAD(&pool->idle, worker, idle_entry);
    else if (!idle && worker->is_idle)
        TAILQ_REMOVE(&pool->idle, worker, idle_entry);
    worker->is_idle = idle;

    if (worker->state == WORKER_DRAINING && !worker->drained &&
        worker->attempt_count == worker->forgotten_count) {
        worker->drained = true;
        tell_about(worker, FROM_ROUTER_DRAINED);
    }
}

void worker_activate(struct worker *worker)
{
    if (worker->is_active)
        return;
    worker->is_active = true;
    TAILQ_INSERT_TAIL(&worker_core(worker)->active, worker, active_entry);
}

void worker_set_stalled(struct worker *worker, bool stalled)
{
    struct core *core = worker_core(worker);

    if (stalled != worker->stalled) {
        timer_set(&core->timers, &worker->deaf_timer,
                  stalled ? core->now_ns + worker->pool->spec.timeout_ns : NEVER);
        if (!stalled && worker->suspected && worker->suspect == 0)
            worker_clear_suspicion(worker);
    }
    worker->stalled = stalled;
    worker_refresh(worker);
}

void worker_suspect(struct worker *worker, enum overdue_kind kind, uint64_t attempt,
                    int64_t limit_ns)
{
    struct core *core = worker_core(worker);
    const struct overdue overdue = {worker->spec.worker, kind, attempt, limit_ns};
    const bool is_final = kind == OVERDUE_CORRUPT || kind == OVERDUE_KILL;

    /* One that has been told to close is under the supervisor's own deadline. */
    if (worker->state == WORKER_DYING || (!is_final && (worker->suspected || worker->drained)))
        return;
    worker->suspected = true;
    worker->suspect = attempt;
    worker_refresh(worker);
    core->ops->report(core, FROM_ROUTER_OVERDUE, SPAN_OF(overdue), NO_SPAN);
}

void worker_clear_suspicion(struct worker *worker)
{
    if (worker->corrupt || worker->state == WORKER_DYING)
        return;
    worker->suspected = false;
    worker_refresh(worker);
    tell_about(worker, FROM_ROUTER_CLEARED);
}

/* It leaves the worker's requests where they are, so that any caller may be walking them. */
void worker_mark_corrupt(struct worker *worker, const char *evidence)
{
    if (worker->corrupt)
        return;
    worker->corrupt = true;
    log_debug("worker %d %s", (int)worker->spec.pid, evidence);
    worker_suspect(worker, OVERDUE_CORRUPT, 0, 0);
}
