/* policy.h: the middle layer of the router's core. It decides where a request goes and how it ends.
 * Each file calls only state/, and those that are listed before it. */
#ifndef MW_ROUTER_CORE_POLICY_POLICY_H
#define MW_ROUTER_CORE_POLICY_POLICY_H

#include "router/core/state/state.h"

/* answer.c: the one place where a request is answered. It fills in the error's `request` and
 * `attempts`, and spells typed values plainly unless the caller reads them.
 * The request must be UNPLACED, and is then freed, or STARTED, and its worker is then told. A
 * batch's error goes to each of its members that has no answer. */
void answer_request(struct request *request, struct wire_error *error, struct span result);

/* Answers with an error from any state. Does nothing if it has been answered. */
void answer_error(struct request *request, enum mw_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* A site's handler gives its result, and goes on. */
void answer_early(struct request *request, struct span result);

/* Tells a site's handler that its time is up, whether or not it has been answered. Does nothing for
 * any other, which its answer tells. */
void answer_call_off(struct request *request);

/* The handler has run to its end. If it is a cancelled job's, its service gets the result. */
void answer_keep_result(struct request *request, struct span result);

/* Ends the attempt, and cancels its calls. True if the request is still owed its answer, and so is
 * UNPLACED; otherwise it has been freed. */
bool answer_end_attempt(struct request *request);

/* cancel.c. False if there is no such request. */
bool cancel_request(struct connection *connection, int64_t msgid, struct span envelope);

/* Cancels its calls and ends its subscriptions. Its notifications still run, so its memory must
 * last until `request_count` is 0. */
void cancel_connection(struct connection *connection);

/* Ends its subscriptions and answers its calls, but leaves it open. */
void cancel_all(struct connection *connection, const char *why);

/* quarantine.c */
void quarantine_strike(struct core *core, const struct request *request, const char *incident);
void quarantine_forgive(struct core *core, const struct request *request);

/* Whether such a call has killed a worker of late. */
bool quarantine_suspects(struct core *core, const struct request *request);

/* Answers the request, and returns true, if it is quarantined. */
bool quarantine_refuses(struct core *core, struct request *request);
void quarantine_pack(struct core *core, struct buf *out);
size_t quarantine_clear(struct core *core);

/* ending.c: each is false if no correct worker would say so. `error` is NULL for a result. */
bool ending_finish(struct worker *worker, uint64_t id, const struct end_head *head,
                   const struct wire_error *error, struct span result);
bool ending_give_back(struct worker *worker, uint64_t id, bool throttled);

/* enqueue.c: queues an UNPLACED request in its method's pool, or answers why not and returns false.
 */
bool enqueue(struct request *request);
void enqueue_all(struct request_list *requests);

/* Answers each queued request of the pool that may wait no longer. */
void enqueue_review(struct pool *pool);

/* recall.c: takes back all that the worker has not started. False if there was no offer. */
bool recall_offers(struct worker *worker);
void recall_stale_offers(struct core *core, struct timer *timer);

/* The same, and it is offered nothing more. */
void recall_and_drain(struct worker *worker);

/* blame.c. `culprit` may be NULL. */
struct blame blame_describe(const struct worker *worker, const struct request *culprit);

/* Answers a request on a dying worker with its verdict. */
void blame_answer(struct request *request);

/* `culprit` is the attempt that the worker will never let go, or NULL if a handler asked. */
void blame_and_retire(struct worker *worker, const struct request *culprit);

/* expiry.c */
void expiry_fire(struct core *core, struct timer *timer);
void expiry_fire_deaf(struct core *core, struct timer *timer);
void expiry_fire_guard(struct core *core, struct timer *timer);

/* deadlock.c */
void deadlock_look_soon(struct core *core);
void deadlock_break(struct core *core, struct timer *timer);

/* job_share.c: how many attempts of a routed method's kind can run at once; and how many of its
 * requests, in batches if it has them. */
uint32_t job_share_pool_slots(const struct method *method);
uint32_t job_share_slots(const struct method *method);

/* A worker has been reserved for a job of the method. */
void job_share_pace(struct core *core, const struct method *method);

/* A call waits behind jobs: from now on, and while calls keep coming, jobs leave them room. */
void job_share_make_way(struct core *core, struct pool *pool);
void job_share_end_reserve(struct core *core, struct timer *timer);

/* gather.c: takes a QUEUED request, and those that may share a batch with it, out of the queues.
 * Returns how many they are. */
size_t gather_batch(struct request *first, struct request_list *members);

/* dispatch.c */
void dispatch_pool(struct core *core, struct pool *pool);

/* Hands an UNPLACED job to the worker that was kept for it, or else queues it. */
void dispatch_reserved(struct request *job, struct reservation *reservation);

/* Answers an UNPLACED request for a reservation, and returns true, if it can share one. */
bool dispatch_to_party(struct request *request);
void dispatch_learn_cost(struct method *method, int64_t held_ns);
void dispatch_report_pressure(struct core *core, struct timer *timer);

#endif
