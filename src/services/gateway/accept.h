/* accept.h: what a request's Accept header asks for. */
#ifndef MW_SERVICES_GATEWAY_ACCEPT_H
#define MW_SERVICES_GATEWAY_ACCEPT_H

#include "services/common/body.h"

#define LINES_TYPE "application/x-ndjson"
#define EVENTS_TYPE "text/event-stream"

enum stream_format {
    STREAM_NONE,
    STREAM_LINES,
    STREAM_EVENTS,
};

struct accepted {
    enum body_format body;     /* for a reply that is no stream */
    enum stream_format stream; /* if it would rather have one */
};

/* `header` may be NULL. `own` is the format of the request's body. */
struct accepted accept_read(const char *header, enum body_format own);

const char *stream_media_type(enum stream_format format);

#endif
