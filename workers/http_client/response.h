/* response.h: one HTTP response, gathered within bounds. */
#ifndef MW_HTTP_CLIENT_RESPONSE_H
#define MW_HTTP_CLIENT_RESPONSE_H

#include <mwpool/worker.h>

#include "base/buf.h"

#define RESPONSE_HEAD_BYTES_MAX (64 * KIB)
#define RESPONSE_FIELDS_MAX 256
#define RESPONSE_NO_ROOM "there is no room for the response"

/* Zeroed, with `body_bytes_max` set, it is ready for use. */
struct response {
    size_t body_bytes_max;
    bool body_too_large;
    const char *excess; /* NULL, or what else was too large */
    struct buf body;
    struct field *fields;
    size_t field_count;
    size_t latest;     /* the field that a folded line continues */
    size_t head_bytes; /* interim responses and trailers included */
};

/* libcurl's header and write callbacks. A short count means that something was too large. */
size_t response_take_line(char *line, size_t one, size_t size, void *context);
size_t response_take_body(char *data, size_t one, size_t size, void *context);

/* Answers the request with it. */
void response_send(const struct response *response, struct mw_request *request, long status,
                   const char *url);

/* Frees what it holds, and leaves it ready for the next response. */
void response_clear(struct response *response);

#endif
