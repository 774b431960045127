/* headers.h: what a request's NATS headers say. */
#ifndef MW_SERVICES_NATS_HEADERS_H
#define MW_SERVICES_NATS_HEADERS_H

#include <nats/nats.h>

#include "services/common/body.h"

struct headers {
    enum body_format format;
    int64_t timeout_ns; /* or 0 */
    bool wants_pulses, may_cancel, would_resend, wants_stream;
    int prober_load; /* an enum pool_load, which is 0 unless this is a server's probe */
    bool typed;
    bool has_kwargs; /* in the payload, after the params */
    struct buf meta; /* an encoded map of strings, or empty */
};

/* NULL, or what is wrong with them. The caller releases `meta` either way. */
const char *headers_read(natsMsg *message, struct headers *headers);

#endif
