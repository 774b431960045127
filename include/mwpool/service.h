/* service.h: what the pool's own services (the job store, the gateway, the bridge) and its Python
 * runtime need beyond worker.h. This header is not installed, and changes with the runtime. */
#ifndef MWPOOL_SERVICE_H
#define MWPOOL_SERVICE_H

#include <mwpool/worker.h>

/* The service's non-blocking listening socket, or -1. The supervisor holds it too, so connections
 * wait while a worker is replaced. Never shut it down. */
MW_PUBLIC int mw_service_listener(void);

/* For the service that has no listener, which is the store: the state folder that the server has
 * locked, open as O_PATH. Its name may lead to another by now. */
MW_PUBLIC int mw_service_state_dir(void);

/* A reload does not replace a running service. If it changes the service's settings, `changed` runs
 * from the loop, and mw_setting gives the new ones; what it gave before is freed when `changed`
 * returns, so other threads must work on copies. The reload's answer waits for that. The module's
 * `load` has accepted the same settings in a new template, which is where to refuse bad ones. */
MW_PUBLIC void mw_service_on_reload(void (*changed)(void));

/* Says what one `part` of the service, named by a constant, cannot do now: a clause that stands by
 * itself, such as "the job store cannot be written: the disk is full". NULL says that all is well
 * again. pool.health, pool.status and the metrics show it for as long as this worker lives; it is
 * not logged, and the server stays ready. To repeat it costs nothing. For the main thread. */
MW_PUBLIC void mw_service_set_trouble(const char *part, const char *trouble);

/* A gateway's counts, in memory that the router reads; see wire/gateway_figures.h. */
MW_PUBLIC struct gateway_figures *mw_service_figures(void);

/* With `marks_streams_`, a method's `streams` only lists it as one. A request then streams once
 * its handler calls mw_yield, mw_has_room or mw_on_room, and any other has an ordinary result. */

/* A method's `schema_` is an encoded map that describes it, or empty. The server only passes it on,
 * in pool.methods; services/gateway/openapi_document.c says what it holds. */
#define MW_SCHEMA_MAX (1024 * 1024)

/* ---- Typed values. Through worker.h all code gets their plain spelling, and a request that mixes
 * positional and named arguments is refused. A method with `typed_` gets its arguments as they were
 * sent. Whatever is sent, from any code, may hold typed values. ---- */

struct mw_service_request {
    void *context;             /* as mw_context */
    msgpack_object_bin params; /* as mw_params_bytes */
    msgpack_object_bin kwargs; /* an encoded map beside an array of params, which mw_args refuses */
    bool typed; /* its caller reads typed values; if not, the answer is spelled plainly for it */
    bool hides_tracebacks; /* its caller's listener does: leave them out of a result too */
};

/* All zeros once the request has ended. */
MW_PUBLIC struct mw_service_request mw_service_read(struct mw_request *request);

/* As mw_subscribe, for events as they were fired. */
MW_PUBLIC enum mw_code mw_service_subscribe_typed(const char *glob, mw_event_callback *callback,
                                                  void *context, uint64_t *subscription);

struct mw_service_call {
    struct mw_request *parent;
    const char *method;
    msgpack_object params;
    msgpack_object_bin kwargs; /* an encoded map beside an array of params, or empty */
    msgpack_object meta;
    int64_t timeout_ms;
    bool typed; /* the answer comes as it was given */

    /* With an id, of up to 255 bytes, this is one attempt at a job, and has no parent. If no worker
     * starts it within a moment it is answered `timeout`, and if it is throttled, `overloaded`.
     * Whether it started is known even if the router is lost. Its progress is fired as
     * mwpool/job/progress. Its answer, even to mw_call_cancel, comes only once its handler has let
     * go or died, and until then another attempt with this id is refused as `overloaded`. The pool
     * never runs it again after a lost worker: that is for the service to decide. */
    const char *job;
    uint32_t earlier_attempts; /* the handler's `attempt` counts on from here */
    uint64_t reservation;      /* or 0 */
};

/* As mw_call and mw_call_start. */
MW_PUBLIC struct mw_answer *mw_service_call(const struct mw_service_call *what);
MW_PUBLIC enum mw_code mw_service_call_start(const struct mw_service_call *what,
                                             mw_answer_callback *callback, void *context,
                                             uint64_t *call);

/* As mw_stream_start. */
MW_PUBLIC enum mw_code mw_service_stream_start(const struct mw_service_call *what,
                                               mw_stream_callback *ready, void *context,
                                               struct mw_stream **stream);

/* ---- Sites. A method with `site_` serves the listeners whose `web` names its pool, and no other
 * caller. wire/web.h says what it is sent, and max_message does not limit that. Its `concurrency_`,
 * unless 0, takes the place of its pool's. In such a pool any thread may use mw_retire,
 * mw_describe, and the calls, streams and subscriptions that have no callback. The functions below
 * are for such a method alone. ---- */

/* Gives the caller its result now, while the handler has work left, such as a reply's `close`. The
 * request keeps its slot and its limit until the handler ends it, with an answer that goes nowhere.
 * Nothing that the caller does from now on cancels it. From any thread. MW_CANCELLED if it is
 * overdue; a result that cannot be sent ends the request, as it does in mw_return. */
MW_PUBLIC enum mw_code mw_service_answer_early(struct mw_request *request, msgpack_object result);

/* A deferred request *lingers* from now on: it may be quiet for ever, and takes no `concurrency`
 * slot. Its code is still wedged if it holds the loop for its `timeout`. It has one more `timeout`
 * once its caller has left, unless it then answers early, and a limit once its worker is parting.
 * From any thread. */
MW_PUBLIC void mw_service_linger(struct mw_request *request);

enum mw_ending {
    MW_ENDING_NONE,
    MW_ENDING_CALLER_LEFT, /* nobody reads its answer, but it has the rest of its time */
    MW_ENDING_OVERDUE,     /* its time is up, and it must let go; this can follow the last */
};

/* Why it has been cancelled. For a site's method mw_on_cancel's callback runs at each change, and
 * the calls that it makes are cancelled only when it is overdue. From any thread. */
MW_PUBLIC enum mw_ending mw_service_ending(struct mw_request *request);

/* Runs from the loop, once, when this worker is to get no more requests: at a reload, a stop, or
 * its recycling. (A stop may still bring those of clients that had been let in.) What would
 * otherwise go on for ever, as a WebSocket does, should now end. */
MW_PUBLIC void mw_service_on_parting(void (*parting)(void));

/* The next encoded item from the request's caller, good until the next call or the request's end;
 * empty if none waits. To take one lets the caller send more. `callback` runs from the loop when
 * new ones have come. Main thread only. */
MW_PUBLIC msgpack_object_bin mw_service_next_item(struct mw_request *request);
MW_PUBLIC void mw_service_on_items(struct mw_request *request, mw_room_callback *callback,
                                   void *context);

/* Records an incident for a deferred request whose time is up. `stack` has Python's stacks, each
 * under a line of heading, the likeliest first. Main thread only. */
MW_PUBLIC void mw_service_report_stuck(struct mw_request *request, bool in_thread,
                                       const char *stack);

/* `find` says which request the calling thread works for, or NULL. It runs in a signal handler, in
 * any thread but the main one, as the process ends. If that thread has crashed, it may wait a
 * moment; if not, it answers only for a thread that keeps the others from running. */
typedef struct mw_request *mw_thread_request(bool has_crashed);
MW_PUBLIC void mw_service_on_thread_fault(mw_thread_request *find);

/* ---- Jobs ---- */

/* A service's result may pass max_message by so much, which is well within what clients allow for
 * an envelope. So it can wrap any value that a handler could return, or a client fire. */
#define MW_SERVICE_WRAPPING_BYTES 4096

/* Says how many jobs wait for each method: encoded names, each followed by its number. The server
 * names those that no pool serves. A reload calls `report` from the loop, to have them afresh. */
MW_PUBLIC void mw_service_report_jobs(msgpack_object_bin waiting);
MW_PUBLIC void mw_service_on_jobs_asked(void (*report)(void));

struct mw_service_reservation {
    const char *method;
    int64_t hold_ms;
    bool paced; /* without this, a method that has a rate or is throttled is `overloaded` */
};

/* Waits in a job's place until a worker can start it, and keeps that worker for `hold_ms`. The
 * result is whether the method is paced. The wait has no limit, takes no room in the queue and
 * makes way for calls, so ask for no more than the `slots` that pool.methods gives. */
MW_PUBLIC enum mw_code mw_service_reserve(const struct mw_service_reservation *what,
                                          mw_answer_callback *callback, void *context,
                                          uint64_t *reservation);

/* Frees the worker, unless a job has taken it. */
MW_PUBLIC void mw_service_release(uint64_t reservation);

/* Whether the request's caller could call this method itself, by its listener's `allow`. A job is
 * within a caller's reach only if its method is. */
MW_PUBLIC bool mw_service_caller_may_call(struct mw_request *request, const char *method);

/* Whether it would have been given this event, whose data is encoded, as a subscriber. */
MW_PUBLIC bool mw_service_caller_may_hear(struct mw_request *request, const char *tag,
                                          const void *data, size_t size);

#endif
