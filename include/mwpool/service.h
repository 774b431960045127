/* service.h: what the pool's own services (the job store, the gateway, the bridge) need beyond
 * worker.h. This header is not installed, and changes with the runtime. */
#ifndef MWPOOL_SERVICE_H
#define MWPOOL_SERVICE_H

#include <mwpool/worker.h>

/* The service's non-blocking listening socket, or -1. The supervisor holds it too, so connections
 * wait while a worker is replaced. Never shut it down. */
MW_PUBLIC int mw_service_listener(void);

/* For bytes from outside: MW_OK if they are one whole array or map that a call can carry,
 * MW_TOO_LARGE if it nests too deep, else MW_BAD_REQUEST. Logs nothing. Any thread. */
MW_PUBLIC enum mw_code mw_service_check_params(const void *data, size_t size);

struct mw_service_job {
    const char *id; /* up to 255 bytes */
    const char *method;
    msgpack_object params, meta;
    uint32_t earlier_attempts; /* the handler's `attempt` counts on from here */
};

/* As mw_call_start with no parent, for one attempt at a job. It waits for a worker without limit,
 * takes no room in the queue and makes way for calls, so start no more than the `slots` that
 * pool.methods gives. Its progress is fired as mwpool/job/progress. Its answer, even to
 * mw_call_cancel, comes only once its handler has let go or died, and until then another attempt
 * with this id is refused as `overloaded`. The pool never runs it again after a lost worker: that
 * is for the service to decide. */
MW_PUBLIC enum mw_code mw_service_start_job(const struct mw_service_job *job,
                                            mw_answer_callback *callback, void *context,
                                            uint64_t *call);

#endif
