/* reservation.c: keep a slot for a job while its service stores that it is running. It counts as an
 * attempt does, and lapses if the job does not come, so a slow store holds up no call for long.
 * The reservations of a party count as one, from the first that is made to the last that ends. */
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

static struct reservation *create(struct worker *worker, const struct request *request)
{
    struct core *core = worker_core(worker);
    struct reservation *reservation = xmalloc(sizeof(*reservation));
    const bool deferred = request->method->spec.deferred;

    *reservation = (struct reservation){
        .key = key_of(request->connection, (uint64_t)request->to.msgid),
        .worker = worker,
        .method = request->method,
        .party = request->method->party,
        .deferred = deferred,
        .job_places = gate_job_places(worker->pool, deferred),
        .asked_ns = request->arrived_ns,
        .next_start_ns = request->method->gate.next_start_ns,
        .timer.fire = lapse,
    };
    HASH_ADD(hh, core->reservations, key, sizeof(reservation->key), reservation);
    LIST_INSERT_HEAD(&worker->reservations, reservation, entry);
    timer_set(&core->timers, &reservation->timer, core->now_ns + as_reserve(request)->hold_ns);
    return reservation;
}

void reservation_make(struct worker *worker, const struct request *request)
{
    struct method *method = request->method;

    if (method->spec.batch > 0) {
        method->party = xmalloc(sizeof(*method->party));
        *method->party = (struct party){worker, 1};
    }
    count(create(worker, request), 1);
}

bool reservation_join(const struct request *request)
{
    struct party *party = request->method->party;

    if (party == NULL || party->size >= request->method->spec.batch)
        return false;
    party->size++;
    create(party->worker, request);
    return true;
}

struct reservation *reservation_find(struct connection *connection, uint64_t call)
{
    const struct reservation_key key = key_of(connection, call);
    struct reservation *reservation;

    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key has no padding */
    HASH_FIND(hh, connection->core->reservations, &key, sizeof(key), reservation);
    return reservation;
}

/* Its jobs have begun to come, or will not, so it takes no more. False if others are left. */
static bool leave_party(struct reservation *reservation)
{
    struct party *party = reservation->party;

    if (party == NULL)
        return true;
    if (reservation->method->party == party)
        reservation->method->party = NULL;
    if (--party->size > 0)
        return false;
    free(party);
    return true;
}

/* True if that has freed the slot. */
static bool destroy(struct reservation *reservation)
{
    struct core *core = worker_core(reservation->worker);
    const bool is_last = leave_party(reservation);

    HASH_DELETE(hh, core->reservations, reservation);
    LIST_REMOVE(reservation, entry);
    timer_stop(&core->timers, &reservation->timer);
    if (is_last)
        count(reservation, -1);
    free(reservation);
    return is_last;
}

bool reservation_use(struct reservation *reservation)
{
    struct worker *worker = reservation->worker;
    struct gate *gate = &reservation->method->gate;
    const int64_t next_start_ns = reservation->next_start_ns;

    if (!destroy(reservation))
        return false;
    if (!worker_takes_offers(worker)) {
        gate_reopen(worker_core(worker), gate, next_start_ns);
        return false;
    }
    gate_start_late(worker_core(worker), gate);
    return true;
}

void reservation_cancel(struct reservation *reservation)
{
    struct core *core = worker_core(reservation->worker);
    struct gate *gate = &reservation->method->gate;
    const int64_t next_start_ns = reservation->next_start_ns;

    if (destroy(reservation))
        gate_reopen(core, gate, next_start_ns);
}
