/* calls.h: the calls that have come from NATS and are not yet answered. */
#ifndef MW_SERVICES_NATS_CALLS_H
#define MW_SERVICES_NATS_CALLS_H

#include <sys/queue.h>

#include "services/nats/link.h"

struct call {
    TAILQ_ENTRY(call) entry;
    enum body_format format;
    bool typed;
    size_t size;
    struct pool *pool; /* or NULL */
    int64_t weight;
    double arrived_at;
    double pulse_at;    /* 0 if the caller wants no pulses */
    int64_t timeout_ms; /* 0 if the caller set none */
    char reply[];       /* the subject; empty if nobody waits */
};

void calls_receive(natsMsg *message);

/* Each of these ends the call. `started` is as in an error. */
void call_return(struct call *call, msgpack_object result);
void call_fail(struct call *call, enum mw_code code, bool started, const char *format, ...)
    MW_PRINTF(4);

bool calls_are_pending(void);

/* Sends the pulses that are due, and brings each pool's `call_load` and `has_backlog` up to date.
 */
void calls_review(void);

#endif
