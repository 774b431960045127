/* service.h: what the pool's own services (the job store, the gateway, the bridge) and its Python
 * runtime need beyond worker.h. This header is not installed, and changes with the runtime. */
#ifndef MWPOOL_SERVICE_H
#define MWPOOL_SERVICE_H

#include <mwpool/worker.h>

/* The service's non-blocking listening socket, or -1. The supervisor holds it too, so connections
 * wait while a worker is replaced. Never shut it down. */
MW_PUBLIC int mw_service_listener(void);

/* A reload does not replace a running service. If it changes the service's settings, `changed` runs
 * from the loop, and mw_setting gives the new ones; what it gave before is freed when `changed`
 * returns, so other threads must work on copies. The reload's answer waits for that. The module's
 * `load` has accepted the same settings in a new template, which is where to refuse bad ones. */
MW_PUBLIC void mw_service_on_reload(void (*changed)(void));

/* ---- Typed values. Through worker.h all code gets their plain spelling, and a request that mixes
 * positional and named arguments is refused. A method with `typed_` gets its arguments as they were
 * sent. Whatever is sent, from any code, may hold typed values. ---- */

/* The named arguments that came beside an array of mw_params, as an encoded map; NULL if there are
 * none. mw_args refuses a request that has some. */
MW_PUBLIC const void *mw_service_kwargs(struct mw_request *request, size_t *size);

/* Whether the request's caller reads typed values. If not, the router spells the answer plainly. */
MW_PUBLIC bool mw_service_caller_is_typed(struct mw_request *request);

/* As mw_subscribe, for events as they were fired. */
MW_PUBLIC enum mw_code mw_service_subscribe_typed(const char *glob, mw_event_callback *callback,
                                                  void *context, uint64_t *subscription);

struct mw_service_call {
    struct mw_request *parent;
    const char *method;
    msgpack_object params;
    msgpack_object kwargs; /* a map beside an array of params, or nil */
    msgpack_object meta;
    int64_t timeout_ms;
    bool typed; /* the answer comes as it was given */
};

/* As mw_call and mw_call_start. */
MW_PUBLIC struct mw_answer *mw_service_call(const struct mw_service_call *what);
MW_PUBLIC enum mw_code mw_service_call_start(const struct mw_service_call *what,
                                             mw_answer_callback *callback, void *context,
                                             uint64_t *call);

/* ---- Jobs ---- */

/* Whether the request's caller could call this method itself, by its listener's `allow`. A job is
 * within a caller's reach only if its method is. */
MW_PUBLIC bool mw_service_caller_may_call(struct mw_request *request, const char *method);

struct mw_service_job {
    const char *id; /* up to 255 bytes */
    const char *method;
    msgpack_object params, kwargs, meta; /* as in mw_service_call */
    uint32_t earlier_attempts;           /* the handler's `attempt` counts on from here */
};

/* As a typed mw_service_call_start with no parent, for one attempt at a job. It waits for a worker
 * without limit, takes no room in the queue and makes way for calls, so start no more than the
 * `slots` that pool.methods gives. Its progress is fired as mwpool/job/progress. Its answer, even
 * to mw_call_cancel, comes only once its handler has let go or died, and until then another attempt
 * with this id is refused as `overloaded`. The pool never runs it again after a lost worker: that
 * is for the service to decide. */
MW_PUBLIC enum mw_code mw_service_start_job(const struct mw_service_job *job,
                                            mw_answer_callback *callback, void *context,
                                            uint64_t *call);

#endif
