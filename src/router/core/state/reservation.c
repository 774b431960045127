/* reservation.c: keep a slot for a job while its service stores that it is running. It counts as an
 * attempt does, and lapses if the job does not come, so a slow store holds up no call for long. */
#include <stdlib.h>

#include "base/alloc.h"
#include "router/core/state/state.h"

static void count(struct reservation *reservation, int change)
{
    struct worker *worker = reservation->worker;
    struct method *method = reservation->method;
    struct core *core = worker_core(worker);

    if (reservation->deferred)
        worker->deferred_count += (size_t)change;
    else
        worker->is_reserved = change > 0;
    method->users += (size_t)change;
    method->gate.reserved += (uint32_t)change;
    gate_count(core, &method->gate, change);
    gate_count(core, &worker->pool->jobs, change * (int)reservation->job_places);
    worker_refresh(worker);
}

static void lapse(UNUSED struct core *core, struct timer *timer)
{
    reservation_cancel(CONTAINER_OF(timer, struct reservation, timer));
}

static struct reservation_key key_of(struct connection *connection, uint64_t call)
{
    return (struct reservation_key){worker_of(connection)->spec.worker, call};
}

void reservation_make(struct worker *worker, const struct request *request)
{
    struct core *core = worker_core(worker);
    struct reservation *reservation = xmalloc(sizeof(*reservation));
    const bool deferred = request->method->spec.deferred;

    *reservation = (struct reservation){
        .key = key_of(request->connection, (uint64_t)request->to.msgid),
        .worker = worker,
        .method = request->method,
        .deferred = deferred,
        .job_places = gate_job_places(worker->pool, deferred),
        .asked_ns = request->arrived_ns,
        .next_start_ns = request->method->gate.next_start_ns,
        .timer.fire = lapse,
    };
    HASH_ADD(hh, core->reservations, key, sizeof(reservation->key), reservation);
    LIST_INSERT_HEAD(&worker->reservations, reservation, entry);
    timer_set(&core->timers, &reservation->timer, core->now_ns + as_reserve(request)->hold_ns);
    count(reservation, 1);
}

struct reservation *reservation_find(struct connection *connection, uint64_t call)
{
    const struct reservation_key key = key_of(connection, call);
    struct reservation *reservation;

    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key has no padding */
    HASH_FIND(hh, connection->core->reservations, &key, sizeof(key), reservation);
    return reservation;
}

static void destroy(struct reservation *reservation)
{
    struct core *core = worker_core(reservation->worker);

    HASH_DELETE(hh, core->reservations, reservation);
    LIST_REMOVE(reservation, entry);
    timer_stop(&core->timers, &reservation->timer);
    count(reservation, -1);
    free(reservation);
}

bool reservation_use(struct reservation *reservation)
{
    struct worker *worker = reservation->worker;
    struct gate *gate = &reservation->method->gate;
    const int64_t next_start_ns = reservation->next_start_ns;

    destroy(reservation);
    if (!worker_takes_offers(worker)) {
        gate_reopen(worker_core(worker), gate, next_start_ns);
        return false;
    }
    gate_start_late(worker_core(worker), gate);
    return true;
}

void reservation_cancel(struct reservation *reservation)
{
    gate_reopen(worker_core(reservation->worker), &reservation->method->gate,
                reservation->next_start_ns);
    destroy(reservation);
}
