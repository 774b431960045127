/* state.h: the lowest layer of the router's core. It keeps the books, and answers no request. Each
 * file calls only those that are listed before it. */
#ifndef MW_ROUTER_CORE_STATE_STATE_H
#define MW_ROUTER_CORE_STATE_STATE_H

#include "router/core/state/types.h"
#include "wire/plain.h"

/* How long past an attempt's limit its caller waits for a verdict. The promise is 250 ms. */
#define VERDICT_WAIT_NS (240 * MILLISECOND)

/* How soon after an offer the router looks whether it has started. */
#define OFFER_CHECK_NS MILLISECOND

/* How long a job that is stored as running may wait to start, before it goes back to its service.
 */
#define JOB_WAIT_NS (250 * MILLISECOND)

/* A worker that is recycled keeps its streams, but for less than the supervisor would wait. */
#define DRAINING_STREAM_MAX_NS (SECOND * 3600 * 23)

#define as_outside(common) CONTAINER_OF(common, struct outside_request, request)
#define as_nested(common) CONTAINER_OF(common, struct nested_request, request)
#define as_job(common) CONTAINER_OF(common, struct job_request, request)
#define as_reserve(common) CONTAINER_OF(common, struct reserve_request, request)
#define as_batch(common) CONTAINER_OF(common, struct batch_request, request)

/* The body may end the member's attempt, but not the batch's. */
#define FOR_EACH_MEMBER(member, of)                                                                \
    for (size_t place_ = 0; place_ < (of)->size; place_++)                                         \
        if (((member) = (of)->members[place_]) != NULL)

/* The worker's started attempts that do not linger, newest first. There may be very many that do.
 */
#define FOR_EACH_ACTIVE(request, worker)                                                           \
    for ((request) = TAILQ_LAST(&(worker)->started, request_list);                                 \
         (request) != NULL && !(request)->attempt.lingers;                                         \
         (request) = TAILQ_PREV(request, request_list, entry))

/* Of a connection that a nested call or a job came on, or that carries others. */
static inline struct worker *worker_of(struct connection *connection)
{
    return CONTAINER_OF(connection, struct worker, connection);
}

static inline struct core *worker_core(const struct worker *worker)
{
    return worker->connection.core;
}

static inline bool request_is_answered(const struct request *request)
{
    return request->state == REQUEST_CANCELLING || request->state == REQUEST_DONE;
}

static inline bool request_is_running(const struct request *request)
{
    return request->state == REQUEST_STARTED || request->state == REQUEST_CANCELLING;
}

static inline bool request_is_for_job(const struct request *request)
{
    return request->class == CLASS_JOB || request->class == CLASS_RESERVE;
}

static inline bool request_runs_jobs(const struct request *request)
{
    return request->class == CLASS_JOB ||
           (request->class == CLASS_BATCH && as_batch(request)->is_all_jobs);
}

/* What takes the worker's slot, and has the limits: its batch, or else itself. */
static inline struct request *request_runner(const struct request *request)
{
    return request->batch != NULL ? &request->batch->request : (struct request *)request;
}

/* Whether its handler waits for a slow reader. */
static inline bool request_is_held(const struct request *request)
{
    return request->items != NULL && request->items->credit <= 0;
}

/* Whether it lingers, and nobody has told it to end. It then has no timeout. */
static inline bool request_may_be_quiet(const struct request *request)
{
    return request->attempt.lingers && request->attempt.told_ns == 0;
}

/* Whether its handler should have stopped. A site's goes on without its caller. */
static inline bool request_is_called_off(const struct request *request)
{
    return request->attempt.site ? request->attempt.is_overdue : request_is_answered(request);
}

static inline struct request *request_parent(const struct request *request)
{
    return request->class == CLASS_NESTED ? as_nested(request)->parent : NULL;
}

/* Whether a stop keeps it from starting. What has started needs its nested calls, and the services,
 * which go last, keep what others would lose. A site serves the clients that it has let in. */
static inline bool request_meets_stop(const struct core *core, const struct request *request)
{
    const struct pool *pool = request->method != NULL ? request->method->pool : NULL;

    return core->stopping && request_parent(request) == NULL &&
           !(core->sites_go_on && pool != NULL && request->method->spec.site) &&
           (core->services_stopping || pool == NULL || !pool->health.service);
}

static inline unsigned request_depth(const struct request *request)
{
    if (request->class == CLASS_BATCH)
        return as_batch(request)->depth;
    return request->class == CLASS_NESTED ? as_nested(request)->depth : 0;
}

/* request_state.c */
enum request_move {
    MOVE_QUEUE,
    MOVE_OFFER,
    MOVE_START,
    MOVE_ASK,
    MOVE_RELEASE, /* from its queue, its worker or the supervisor */
    MOVE_ANSWER,
    MOVE_COUNT,
};

void request_move(struct request *request, enum request_move move);

/* access_log.c */
struct request_id {
    char text[REQUEST_ID_SIZE];
};

struct request_id request_id_text(uint64_t id);
/* `http_status` counts only for a site's call, and is 0 if its application has given none. */
void access_log_write(const struct call *call, const struct wire_error *error, uint64_t request,
                      int64_t took_ns, unsigned http_status);

/* queue.c */
void queue_init(struct queue *queue);
void queue_push(struct queue *queue, struct request *request);
void queue_remove(struct request *request);
void queue_push_asked(struct request *request);
void queue_remove_asked(struct request *request);
void queue_take_all(struct pool *pool, struct request_list *requests);
struct request *queue_peek(const struct queue *queue);

/* The same, but past those that are for jobs. */
struct request *queue_peek_call(const struct queue *queue);

/* Removes a request that one of those gave, and lets the next caller and queue have a turn. */
void queue_pop(struct request *request);
void queue_set_shut(struct queue *queue, bool shut);

/* Pauses or resumes the connection's requests, now that its `congested` has changed. */
void queue_follow_congestion(struct connection *connection);
void queue_count_waiting(struct request *request, bool waiting);
bool queue_is_over_limit(const struct pool *pool);

/* The newest request of the caller that takes the most room; NULL if nothing is queued. */
struct request *queue_pick_victim(struct pool *pool);

/* gate.c */
void gate_init(struct gate *gate);
void gate_update(struct core *core, struct gate *gate);
bool gate_is_full(const struct gate *gate);

/* The gate behind which the request has to wait now, or NULL. */
struct gate *gate_in_the_way(const struct request *request);

/* By a rate or by throttling. */
bool gate_is_paced(const struct gate *gate);

/* A request has been let through, so the next must wait its turn. */
void gate_pass(struct core *core, struct gate *gate);

/* That request starts only now. */
void gate_start_late(struct core *core, struct gate *gate);

/* It has not started, so another may, unless the gate has moved on from `next_start_ns`. */
void gate_reopen(struct core *core, struct gate *gate, int64_t next_start_ns);

/* For batch_wait: after a request has been put in its method's queue, and after a batch has been
 * taken from there. */
void gate_note_arrival(struct core *core, const struct request *request);
void gate_note_batch(struct core *core, struct method *method);
void gate_set_fill(struct gate *gate, int64_t until_ns);

/* What a job counts for at its pool's `jobs` gate. */
uint32_t gate_job_places(const struct pool *pool, bool deferred);
void gate_count(struct core *core, struct gate *gate, int change);
void gate_enter(struct core *core, struct request *request);
void gate_leave(struct core *core, struct request *request);
void gate_throttle(struct core *core, struct gate *gate, int64_t started_ns);
void gate_ease(struct core *core, struct gate *gate);

/* Gives a running request a label. False if that puts the label over its limit. A request under a
 * label with a limit keeps that place when it is given one with none, and only changes its name. */
bool gate_label(struct core *core, struct request *request, struct span name, uint32_t limit);
void gate_drop_label(struct core *core, struct request *request);

/* What status and incidents show; NULL if it has no label. */
const char *gate_label_name(const struct request *request);

/* methods.c: finds a method, or makes a blank one. */
struct method *methods_add(struct core *core, const struct method_spec *spec, const char *pool);

/* What a name means on this connection; NULL if no pool serves it. */
struct method *methods_find(const struct connection *connection, struct span name);

/* Of what methods_find gave. */
enum audience methods_audience(const struct connection *connection, const struct method *method);

/* connection.c */
void connection_begin(struct connection *connection, struct core *core,
                      const struct connection_ops *ops, const struct access *access,
                      const char *origin);
void connection_carry(struct connection *carrier, struct connection *connection);
void connection_leave_carrier(struct connection *connection);
void connection_set_unsent(struct connection *connection, size_t bytes);

/* Just before an event is added to what it has unsent. */
void connection_count_event(struct connection *connection, const struct event *event);

/* Every answer to every call passes through here, but a job's error that is withheld. */
void connection_answer(struct connection *connection, const struct reply_to *to,
                       const struct wire_error *error, struct span result);
void connection_add_request(struct connection *connection, struct request *request,
                            struct span caller);
void connection_remove_request(struct request *request);
struct request *connection_find_request(struct connection *connection, int64_t msgid,
                                        struct span envelope);

/* For a reader that has not asked for typed values: plain_spell, within max_message. */
struct plain_outcome connection_spell_plainly(struct core *core, struct buf *out, struct span value,
                                              unsigned enclosing);

/* events.c */
const char *events_check_tag(struct span tag);
bool events_tag_is_reserved(struct span tag);

/* NULL, or the limit that stands in the way. */
const char *events_subscribe(const struct call *call, struct span glob);
void events_unsubscribe(const struct call *call, struct span glob);
void events_unsubscribe_all(struct connection *connection);

/* If these rights no longer allow subscribing, ends the subscriptions of all who have them. */
void events_end_denied(struct core *core, const struct access *access);

/* Call when some of a connection's output has gone, to tell it what it missed. */
void events_catch_up(struct connection *connection);
void events_fire(struct core *core, struct span tag, struct span data);
void events_fire_progress(struct core *core, const struct request *request, struct span data);
void events_fire_worker(const struct worker *worker, const char *tag, const char *account);

/* Events are held from the router's start, for the history. This gives them to the job store, which
 * has just subscribed, or with NULL to nobody. No more are held. */
void events_end_early(struct core *core, struct connection *store);

/* worker.c */
struct worker *worker_find(struct core *core, uint64_t id);
bool worker_serves(const struct worker *worker);

/* The `concurrency` slots that are taken. */
size_t worker_used_slots(const struct worker *worker);
bool worker_has_free_slot(const struct worker *worker);
bool worker_takes_offers(const struct worker *worker);

/* Call after any change to a worker, to bring its pool's view of it up to date. */
void worker_refresh(struct worker *worker);
void worker_activate(struct worker *worker);
void worker_set_stalled(struct worker *worker, bool stalled);
void worker_suspect(struct worker *worker, enum overdue_kind kind, uint64_t attempt,
                    int64_t limit_ns);
void worker_clear_suspicion(struct worker *worker);
void worker_mark_corrupt(struct worker *worker, const char *evidence);

/* control_ring.c */
extern const struct connection_ops control_ring_ops;
void control_ring_send(struct worker *worker, enum record_type type, uint64_t id,
                       const struct span *parts, size_t count);
void control_ring_signal(struct worker *worker, enum record_type type, uint64_t id);
void control_ring_send_event(struct worker *worker, enum record_type type, uint64_t id,
                             const struct event *event);
void control_ring_flush(struct worker *worker);
void control_ring_release(struct worker *worker);

/* deadline.c */
struct limit {
    enum overdue_kind kind;
    int64_t span_ns;
    int64_t due_ns;
};

void deadline_update(struct core *core, struct request *request);

/* When the reader of a held stream has read nothing for too long, and when a stream must end
 * because its worker is leaving. NEVER where they do not apply. */
int64_t deadline_reader_due_ns(const struct request *request);
int64_t deadline_stream_end_ns(const struct request *request);

/* The worker is to get no more requests. Its streams have one timeout from then, unless they had
 * less; a site's go by a rule of their own. */
void deadline_end_streams(struct worker *worker, int64_t leaving_ns);

/* Of a running attempt: its timeout or its stall_timeout. */
struct limit deadline_nearest_limit(const struct request *request);

/* How long a deferred attempt has to let go, once its time is up. */
int64_t deadline_let_go_ns(const struct request *request);

/* When kill_on_cancel has passed, when the attempt must be judged, and when the answer is due. */
int64_t deadline_kill_due_ns(const struct request *request);
int64_t deadline_attempt_due_ns(const struct request *request);
int64_t deadline_answer_due_ns(const struct request *request);

/* When an unanswered attempt's caller stops waiting for it. */
int64_t deadline_of_attempt(const struct request *request);

/* items.c. False if the handler had no credit for it. */
bool items_send(struct request *request, struct span item);

/* Its reader has taken so many in all. */
void items_acknowledge(struct request *request, uint64_t count);

/* Lets a held handler go on, if its reader has caught up. */
void items_review(struct request *request);

/* An item from a site's caller, for a handler that has sent one. Any code but MW_OK means that it
 * was not passed on, and says who is at fault. */
enum mw_code items_pass_in(struct request *request, struct span item);

/* The handler has taken so many of those in all. */
void items_note_taken(struct request *request, uint64_t count);
void items_end(struct request *request);

/* reservation.c. One for a method with batches opens its party. */
void reservation_make(struct worker *worker, const struct request *request);

/* False unless the request's method has a party with room. */
bool reservation_join(const struct request *request);
struct reservation *reservation_find(struct connection *connection, uint64_t call);

/* Each frees it, and its slot: for the job that it was made for, or for any request. False if its
 * worker cannot take that job after all, or is still kept for others of its party. */
bool reservation_use(struct reservation *reservation);
void reservation_cancel(struct reservation *reservation);

/* request.c */
struct request *request_create(const struct call *call);
void request_set_method(struct request *request, struct method *method);

/* When it has been answered, and when it is DONE. */
void request_leave_connection(struct request *request);
void request_destroy(struct core *core, struct request *request);

/* batch.c. The one argument of a call to a method with batches; empty if it has not just one. */
struct span batch_argument(const struct request *request);

/* Takes the list's UNPLACED requests. */
struct request *batch_create(struct request_list *members, size_t count);

/* Frees an UNPLACED batch that never started, and lists its members, which are UNPLACED too. */
void batch_dissolve(struct request *batch, struct request_list *members);

/* attempt.c */
void attempt_begin(struct worker *worker, struct request *request, int64_t cost_ns);
void attempt_mark_started(struct request *request, int64_t started_ns);
void attempt_linger(struct request *request);

/* Frees the worker's slot. One that may have started is ended through answer_end_attempt, and a
 * batch then only after its members. */
void attempt_end(struct request *request);

/* offer.c */
enum channel_result offer_make(struct worker *worker, struct request *request, int64_t cost_ns);

/* Moves the offers that the worker has started to `started`. */
void offer_harvest(struct worker *worker);
struct request *offer_find_started(struct worker *worker, uint64_t id);

/* The request's latest offer never started, or had no effect. */
void offer_void(struct core *core, const struct request *request);

/* Makes an OFFERED request UNPLACED or, if that comes too late, STARTED. Not for a batch, but for a
 * member of one; the others are then queued again, and the batch is freed. */
void offer_withdraw(struct request *request);

#endif
