/* headers.h: what a request's NATS headers say. */
#ifndef MW_SERVICES_NATS_HEADERS_H
#define MW_SERVICES_NATS_HEADERS_H

#include "services/nats/link.h"

struct headers {
    enum body_format format;
    int64_t timeout_ms; /* or 0 */
    bool wants_pulses;
    bool typed;
    bool has_kwargs;     /* in the payload, after the params */
    msgpack_object meta; /* a map of strings, or nil; it lasts no longer than the message */
    msgpack_zone *zone;
};

/* NULL, or what is wrong with them. Release them either way. */
const char *headers_read(natsMsg *message, struct headers *headers);
void headers_release(struct headers *headers);

#endif
