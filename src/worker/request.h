/* request.h: the attempts that this worker has in hand. Users' code knows each by a handle, which
 * finds nothing once the attempt has ended. All under the lock, unless said otherwise. */
#ifndef MW_WORKER_REQUEST_H
#define MW_WORKER_REQUEST_H

#include <uthash.h>

#include "worker/caller_items.h"
#include "worker/inbox.h"

/* An offer's record, split. */
struct offer {
    struct record record;
    struct offer_head head;
    struct span allow, job, method_name, meta, kwargs, params;
    const struct mw_method *method; /* or NULL */
};

enum admission {
    ADMISSION_PENDING,
    ADMISSION_GRANTED,
    ADMISSION_REFUSED,
};

struct request {
    struct mw_request *handle;
    const struct mw_method *method;
    uint64_t attempt;
    struct offer_head head;
    struct span allow, meta, kwargs, params;
    int64_t started_ns;
    int64_t timed_ns; /* its timeout counts from here, as the router's does */
    int64_t held_ns;  /* by its handler, once that has returned */
    bool in_handler, ended, cancelled;
    bool cut_short; /* its code has heard of that, so its answer is not that of the whole work */
    enum admission admission;

    mw_cancel_callback *on_cancel;
    void *cancel_context;
    struct delivery cancellation;

    /* A stream. Its items go to the router, or if its caller has not asked for them, to `list`. */
    bool yields;
    bool has_sent;    /* an item */
    bool has_refused; /* its last item, for want of room */
    bool uses_on_room;
    int64_t credit;
    struct buf list;
    uint32_t list_count;
    int64_t reported_ns; /* when the router last heard that the list grows */
    mw_room_callback *on_room;
    void *room_context;
    struct delivery room;

    /* A site's. Without `overdue`, to be cancelled means only that its caller has left. */
    bool overdue, answered_early, lingers;
    struct caller_items *caller_items; /* or NULL */

    /* A batch, and a member of one. Members keep their places for as long as their batch does. */
    struct request **members;
    size_t member_count;
    struct request *batch;

    /* Made when first asked for. */
    bool has_params, has_info;
    msgpack_object decoded_params;
    struct mw_info info;
    char id[REQUEST_ID_SIZE];
    char job[JOB_ID_MAX + 1];

    /* Memory, most of which the next request in this place uses again. */
    struct record_storage storage;
    struct buf copy;
    struct buf plain; /* the params, if they had to be spelled plainly */
    msgpack_zone *zone;

    SLIST_ENTRY(request) in_free;
    UT_hash_handle hh; /* all but the blocking one, by attempt */
};

/* Takes over the offer's record. The request holds the loop, and is in its handler. */
struct request *request_begin(struct offer *offer, int64_t now_ns);

/* A member of a batch, as a request of its own. Its `params` are its one argument. */
struct request *request_begin_member(struct request *batch, const struct offer *offer);

/* Gives a batch its one argument, the array of those of its members that have not ended. */
void request_close_ranks(struct request *batch);

/* Whether a blocking handler has returned with its stream unfinished. */
bool request_is_paused(void);

/* Its handler has returned. */
void request_leave_handler(struct request *request, int64_t now_ns);

/* Its last record has been sent, which for a batch is that of its members too. */
void request_end(struct request *request, int64_t now_ns);

/* NULL if it has ended. */
struct request *request_find(const struct mw_request *handle);
struct request *request_find_attempt(uint64_t attempt);

/* Not under the lock: checks the caller, then returns the request with the lock taken. NULL, with
 * no lock, after refusing the public `function`, which returns MW_DENIED. */
struct request *request_lock(const struct mw_request *handle, const char *function,
                             enum caller_rule rule);

/* Says on the page that `request`, or nobody, holds the loop. */
void request_hold(struct request *request, int64_t now_ns);

/* The loop is about to sleep. A paused stream still holds the worker, which reads no offers. */
void request_rest(void);

/* The request that holds the loop, or NULL. */
const struct request *request_holder(void);

/* Around a callback for `request`, or for none: drops the lock, then takes it again. */
void request_enter_callback(struct request *request);
void request_leave_callback(void);

int64_t request_deadline_ns(const struct request *request);

/* Its stream has moved. */
void request_restart_time(struct request *request, int64_t now_ns);

static inline bool request_is_batch(const struct request *request)
{
    return request->head.member_count > 0;
}

static inline bool request_streams(const struct request *request)
{
    return (request->head.flags & OFFER_STREAM) != 0;
}

/* Memory and decoded values that last as long as the request; NULL or false without memory. */
void *request_allocate(struct request *request, size_t size);
bool request_decode(struct request *request, struct span encoded, msgpack_object *value);

/* As request_lock, for a function that only a site's method may use. */
struct request *request_lock_site(const struct mw_request *handle, const char *function,
                                  enum caller_rule rule);

/* Whether its timeout stands still for now. */
static inline bool request_is_untimed(const struct request *request)
{
    return request->credit <= 0 || (request->lingers && !request->overdue &&
                                    (!request->cancelled || request->answered_early));
}

/* `overdue` is for a site's. */
void request_cancel(uint64_t attempt, bool overdue);

/* Whether it is cancelled, for its code to hear. Accepts NULL, for one that has ended. */
bool request_notice_cancel(struct request *request);

/* The worker closes, or has lost its router. */
void request_cancel_all(void);
void request_note_admission(uint64_t attempt, bool granted);

#endif
