/* exchange.h: one HTTP request and its reply. Whoever serves a request ends it with exactly one of
 * the functions that reply, at once or from a callback; until then its connection is suspended,
 * which also keeps libmicrohttpd from freeing it. */
#ifndef MW_SERVICES_GATEWAY_EXCHANGE_H
#define MW_SERVICES_GATEWAY_EXCHANGE_H

#include <microhttpd.h>

#include "services/common/body.h"

enum {
    NAME_BYTES_MAX = 255, /* of a method or a job's id */
    STATUS_CLIENT_CLOSED = 499,
    STATUS_LIMIT = 600,
};

enum header {
    HEADER_HOST,
    HEADER_CONTENT_TYPE,
    HEADER_CONTENT_LENGTH,
    HEADER_ACCEPT,
    HEADER_AUTHORIZATION,
    HEADER_EXPECT,
    HEADER_ORIGIN,
    HEADER_FETCH_SITE,
    HEADER_TIMEOUT,
    HEADER_REQUEST_ID, /* from here on, they go in `meta` */
    HEADER_TRACEPARENT,
    HEADER_TRACESTATE,
    HEADER_COUNT,
};

struct connection;
struct errand;
struct route;
struct stream;

struct exchange {
    struct connection *connection;
    struct MHD_Connection *http;
    const char *headers[HEADER_COUNT]; /* NULL where there is none */
    const struct route *route;
    char name[NAME_BYTES_MAX + 1]; /* the method or job in the path */
    int64_t timeout_ms;
    enum body_format format, reply_format;

    msgpack_sbuffer payload;
    struct body params; /* the payload, converted */

    struct errand *errand; /* the call that it waits for */
    struct stream *stream; /* its events */
    struct mw_answer *kept;

    unsigned status; /* 0 until it has a reply */
    struct MHD_Response *response;
};

typedef void answer_handler(struct exchange *exchange, const struct mw_answer *answer);

/* How many replies have had each status. */
extern uint64_t exchange_replies[STATUS_LIMIT];

/* Reads the headers that any request may have. False if it has refused the request. */
bool exchange_read_headers(struct exchange *exchange);
void exchange_release(struct exchange *exchange);

/* Decodes part of a URL. False unless the result is UTF-8 with no NUL, and fits. */
bool exchange_decode(const char *escaped, size_t size, char *text, size_t capacity);

/* Takes over `response`; NULL, for want of memory, closes the connection. */
void exchange_reply(struct exchange *exchange, unsigned status, struct MHD_Response *response,
                    const char *media_type);
void exchange_reply_body(struct exchange *exchange, unsigned status, struct body body);
void exchange_reply_answer(struct exchange *exchange, const struct mw_answer *answer);

/* These return false, for `return fine || exchange_refuse(...)`. */
bool exchange_refuse(struct exchange *exchange, enum mw_code code, const char *format, ...)
    MW_PRINTF(3);
bool exchange_refuse_as(struct exchange *exchange, unsigned status, enum mw_code code,
                        const char *message);

/* After a reply, in the same turn of the loop. */
void exchange_add_header(struct exchange *exchange, const char *name, const char *value);

/* Calls with the request's timeout and meta. If it cannot, it refuses the request. */
void exchange_call(struct exchange *exchange, const char *method, msgpack_object params,
                   answer_handler *handler);

/* Cancels the call, whose handler still runs. */
void exchange_cancel(struct exchange *exchange);

/* Stops waiting for a router that has said nothing, and refuses the request. */
void exchange_give_up(struct exchange *exchange);

#endif
