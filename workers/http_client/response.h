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
    bool head_ended;   /* the final one; further lines are trailers */
};

/* These take what libcurl has read. False means that something was too large. */
bool response_take_line(struct response *response, const char *line, size_t size);
bool response_take_body(struct response *response, const char *data, size_t size);

/* The first value of the field with this name, which is in lower case; "" if there is none. A NUL
 * follows the last value. */
struct span response_field(struct response *response, const char *name);

/* Answers the request with it. */
void response_send(const struct response *response, struct mw_request *request, long status,
                   const char *url);

/* Frees what it holds, and leaves it ready for the next response. */
void response_clear(struct response *response);

#endif
