/* backend.h: the servers that do a plan's work. The private ones start when first needed. */
#ifndef MW_PLAN_BACKEND_H
#define MW_PLAN_BACKEND_H

#include <ev.h>

#include "base/clock.h"
#include "plan/plan.h"
#include "wire/answer.h"
#include "wire/read.h"

#define BACKEND_LIMIT_NS (SECOND * 86400 * 24) /* what "no limit" comes to */
#define BACKEND_HOSTED_METHOD "kingpin.run"

enum backend {
    BACKEND_NONE,
    BACKEND_HTTP,
    BACKEND_HOSTED,
    BACKEND_SERVER, /* the user's own */
    BACKEND_COUNT,
};

struct backends;
struct backend_call; /* a call in progress */

struct backends *backends_create(struct ev_loop *loop, const struct plan_settings *settings);

/* Blocks until the private pools have gone. */
void backends_destroy(struct backends **backendsp);

/* Blocks until it can take calls. False with a reason. */
bool backends_open(struct backends *backends, enum backend backend, struct buf *why);

/* Whether one more call would start without waiting in a queue. */
bool backends_have_room(const struct backends *backends, enum backend backend);

/* Calls an open backend. The callback runs once, from the loop, unless the call is cancelled.
 * NULL if the call was refused, and mw_client_error says why. */
struct backend_call *backends_start(struct backends *backends, enum backend backend,
                                    const char *method, struct span params,
                                    mw_answer_callback *callback, void *context);
void backends_cancel(struct backend_call **callp);

/* The latest mwpool/progress event of a hosted call, encoded; empty if there has been none. */
struct span backends_progress(const struct backend_call *call);

/* Opens, calls and blocks. Either a successful answer, to be freed, or NULL with a reason. */
struct mw_answer *backends_call(struct backends *backends, enum backend backend, const char *method,
                                struct span params, int64_t limit_ns, struct buf *why);

/* Whether the worker of a cancelled hosted actor may still be alive. That ends within seconds. */
bool backends_are_killing(const struct backends *backends);

#endif
