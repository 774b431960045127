/* internal.h: what the files of the router's core ask of each other. */
#ifndef MW_ROUTER_CORE_INTERNAL_H
#define MW_ROUTER_CORE_INTERNAL_H

#include "router/core/core.h"
#include "wire/plain.h"

/* How long past an attempt's limit its caller waits for a verdict. The promise is 250 ms. */
#define VERDICT_WAIT_NS (240 * MILLISECOND)

/* What a blocking method is taken to cost until it has been measured: too much to queue behind. */
#define SLOW_COST_NS (10 * MILLISECOND)

static inline struct core *worker_core(const struct worker *worker)
{
    return worker->client.core;
}

/* client.c. Every answer to every call passes through client_answer. */
void client_answer(struct client *client, const struct reply_to *to, const struct wire_error *error,
                   struct span result);
void client_add_request(struct client *client, struct request *request);
void client_remove_request(struct client *client, struct request *request);
bool client_cancel(struct client *client, int64_t msgid, struct span envelope);
bool client_may_call(const struct client *client, struct span method, bool admin);

/* For a client that has not asked for typed values: plain_spell, within max_message. */
struct plain_outcome client_spell_plainly(struct core *core, struct buf *out, struct span value,
                                          unsigned enclosing);

/* access_log.c */
void access_log_write(const struct call *call, const struct wire_error *error, uint64_t request,
                      int64_t took_ns);

/* request.c */
struct request_id {
    char text[REQUEST_ID_SIZE];
};

struct request_id request_id_text(uint64_t id);
struct request *request_create(const struct call *call);
void request_set_method(struct request *request, struct method *method);

/* The one place where a request is answered. It fills in the error's `request` and `attempts`,
 * and spells typed values plainly unless the caller reads them.
 * The request must be LOOSE, and is then freed, or STARTED, and its worker is then told. */
void request_answer(struct request *request, struct wire_error *error, struct span result);

/* Answers with an error from any state. Does nothing if it has been answered. */
void request_fail(struct request *request, enum mw_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);
void request_cancel_children(struct request *request);
void request_destroy(struct core *core, struct request *request);

/* admit.c: queues a LOOSE request in its method's pool, or answers why not. */
void admit_request(struct request *request);
void admit_again(struct core *core, struct request_list *requests);

/* Answers each queued request of the pool that may wait no longer. */
void admit_review(struct core *core, struct pool *pool);
void admit_result(const struct call *call, struct span result);

/* background.c */
static inline bool is_background(const struct request *request)
{
    return request->job.size > 0;
}

/* How many attempts of a routed method can run at once. */
uint32_t background_slots(const struct method *method);

/* Answers the call, and returns true, if an earlier attempt at its job may still be running. */
bool background_refuses(const struct call *call, const struct method *method);

/* From a request's birth until it is freed, which is when a withheld error is delivered. */
void background_begin(struct core *core, struct request *request);
void background_withhold(struct request *request, const struct wire_error *error);
void background_end(struct core *core, struct request *request);

/* Around each attempt. */
void background_enter(struct core *core, struct request *request);
void background_leave(struct core *core, struct request *request);

/* A call waits behind jobs: from now on, and while calls keep coming, jobs leave them room. */
void background_make_way(struct core *core, struct pool *pool);
void background_end_reserve(struct core *core, struct timer *timer);

/* queue.c */
void queue_init(struct queue *queue);
void queue_push(struct queue *queue, struct request *request);
void queue_remove(struct request *request);
void queue_take_all(struct pool *pool, struct request_list *requests);
struct request *queue_peek(const struct queue *queue);

/* Removes the request that queue_peek gave, and lets the next client and queue have a turn. */
void queue_pop(struct queue *queue);
void queue_set_shut(struct queue *queue, bool shut);
void queue_pause_client(struct client *client, bool paused);
void queue_count_waiting(struct request *request, bool waiting);
bool queue_is_over_limit(const struct pool *pool);

/* The newest request of the client that takes the most room; NULL if nothing is queued. */
struct request *queue_pick_victim(struct pool *pool);

/* gate.c */
void gate_init(struct gate *gate);
void gate_update(struct core *core, struct gate *gate);
bool gate_is_full(const struct gate *gate);

/* The gate behind which the request has to wait now, or NULL. */
struct gate *gate_in_the_way(const struct request *request);
void gate_enter(struct core *core, struct request *request);
void gate_leave(struct core *core, struct request *request);
void gate_throttle(struct core *core, struct gate *gate, int64_t started_ns);
void gate_ease(struct core *core, struct gate *gate);

/* Gives a STARTED request a label. False if that puts the label over its limit. A request under a
 * label with a limit keeps that place when it is given one with none, and only changes its name. */
bool gate_label(struct core *core, struct request *request, struct span name, uint32_t limit);
void gate_drop_label(struct core *core, struct request *request);

/* What status and incidents show; NULL if it has no label. */
const char *gate_label_name(const struct request *request);

/* dispatch.c */
void dispatch_pool(struct core *core, struct pool *pool);
void dispatch_learn_cost(struct method *method, int64_t held_ns);
void dispatch_report_pressure(struct core *core, struct timer *timer);

/* offer.c */
enum channel_result offer_make(struct worker *worker, struct request *request, int64_t cost_ns);

/* Moves the offers that the worker has started to `started`. */
void offer_harvest(struct worker *worker);

/* Makes an OFFERED request LOOSE or, if that comes too late, STARTED. */
void offer_withdraw(struct request *request);

/* Takes back all that has not started, and queues it again. False if there was none. */
bool offer_withdraw_all(struct worker *worker);
void offer_patrol(struct core *core, struct timer *timer);

/* attempt.c */
void attempt_begin(struct worker *worker, struct request *request, int64_t cost_ns);
void attempt_mark_started(struct request *request, int64_t started_ns);
struct request *attempt_find(struct worker *worker, uint64_t id);

/* Frees the worker's slot. False if the request had been answered, and so is now gone too;
 * otherwise it is LOOSE. */
bool attempt_end(struct request *request);

/* deadline.c */
void deadline_update(struct core *core, struct request *request);
void deadline_fire(struct core *core, struct timer *timer);
void deadline_fire_deaf(struct core *core, struct timer *timer);

/* When an unanswered attempt's caller stops waiting for it. */
int64_t deadline_of_attempt(const struct request *request);

/* worker.c */
bool worker_serves(const struct worker *worker);
bool worker_takes_offers(const struct worker *worker);

/* Call after any change to a worker, to bring its pool's view of it up to date. */
void worker_refresh(struct worker *worker);
void worker_activate(struct worker *worker);
void worker_set_stalled(struct worker *worker, bool stalled);
void worker_suspect(struct worker *worker, enum overdue_kind kind, uint64_t attempt,
                    int64_t limit_ns);
void worker_clear_suspicion(struct worker *worker);
void worker_mark_corrupt(struct worker *worker, const char *evidence);

/* `culprit` is the attempt that it will never let go, or NULL if a handler asked. */
void worker_retire(struct worker *worker, const struct request *culprit);
void worker_destroy(struct worker *worker);

/* loss.c */
struct blame loss_blame(const struct worker *worker, const struct request *culprit);

/* Answers a request on a dying worker with its verdict. */
void loss_answer(struct request *request);

/* records.c: acts on all that the worker has published. */
void records_read(struct worker *worker);

/* The same, but it leaves the rest if that takes long. */
void records_read_some(struct worker *worker);

/* Splits `size` bytes off the front of a record's body. False if there are fewer. */
bool records_take(struct span *rest, size_t size, struct span *part);
bool records_take_head(struct span *rest, void *head, size_t size);

/* nested.c. False if the record is not valid. */
bool nested_take_call(struct worker *worker, const struct record *record);

/* control_ring.c */
extern const struct client_ops control_ring_ops;
void control_ring_signal(struct worker *worker, enum record_type type, uint64_t id);
void control_ring_error(struct worker *worker, int64_t call, struct span encoded);
void control_ring_flush(struct worker *worker);

/* deadlock.c */
void deadlock_break(struct core *core, struct timer *timer);

/* quarantine.c */
void quarantine_strike(struct core *core, const struct request *request, const char *incident);
void quarantine_forgive(struct core *core, const struct request *request);

/* Answers the request, and returns true, if it is quarantined. */
bool quarantine_refuses(struct core *core, struct request *request);
void quarantine_pack(struct core *core, struct buf *out);
size_t quarantine_clear(struct core *core);

/* routes.c */
struct method *routes_find(struct core *core, struct span name);
struct pool *routes_pool_named(struct core *core, const char *name);
void routes_init_pool(struct pool *pool);

/* Frees the pools and methods that are neither routed nor in use. */
void routes_sweep(struct core *core);

/* events.c */
const char *events_check_tag(struct span tag);
bool events_tag_is_reserved(struct span tag);

/* NULL, or the limit that stands in the way. */
const char *events_subscribe(const struct call *call, struct span glob);
void events_unsubscribe(const struct call *call, struct span glob);
void events_unsubscribe_all(struct client *client);
void events_fire_progress(struct core *core, const struct request *request, struct span data);
void events_fire_worker(const struct worker *worker, const char *tag, const char *account);

/* builtin.c. False if the method is not built in. */
bool builtin_serve(const struct call *call);

/* Finds an argument by its position or its name, as the caller chose. */
bool builtin_argument(const struct call *call, uint32_t position, const char *name,
                      struct span *value);

/* admin.c */
void admin_incidents(const struct call *call);
void admin_stack(const struct call *call);
void admin_reload(const struct call *call);
void admin_scale(const struct call *call);
void admin_stop(const struct call *call);
void admin_forget(struct core *core, struct request *request);

/* status.c */
void status_pack(struct core *core, bool histograms, struct buf *out);

/* health.c */
const char *health_obstacle(const struct core *core, struct pool *pool); /* NULL if it can serve */
const char *health_state(const struct core *core);
void health_pack(struct core *core, struct buf *out);

#endif
