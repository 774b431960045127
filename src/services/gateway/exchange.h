/* exchange.h: a request to one of the gateway's own routes, the call that it makes, and its reply.
 * Whoever serves a request ends it with exactly one of the functions that reply, at once or from a
 * callback. The struct lasts as long as its client, and is used again for the next request. */
#ifndef MW_SERVICES_GATEWAY_EXCHANGE_H
#define MW_SERVICES_GATEWAY_EXCHANGE_H

#include <mwpool/service.h>

#include "services/common/body.h"
#include "services/gateway/caller.h"
#include "services/gateway/feed.h"

/* The router answers its own methods at once, so this long a silence means that it is wedged. */
#define ROUTER_PATIENCE_NS (2 * SECOND)

#define BODY_IS_LATE "X-Timeout-Ms passed before all of the body had come"

enum {
    NAME_BYTES_MAX = 255, /* of a method or a job's id */
};

struct exchange;
struct own_call;
struct route;

typedef void answer_handler(struct exchange *exchange, const struct message *answer);
typedef void event_handler(struct exchange *exchange, const struct message *event, uint64_t shared);

struct exchange {
    struct http http;
    struct mw_connection *connection; /* in the router; NULL until a call needs it */

    const struct route *route;
    struct caller caller;
    char name[NAME_BYTES_MAX + 1]; /* the method or job in the path */
    int64_t deadline_ns;           /* the caller's, by clients_now_ns; or NEVER */
    enum body_format reply_format;
    struct body_reader payload;

    answer_handler *on_answer; /* while it waits for a call */
    event_handler *on_event;   /* while it has a subscription */
    struct own_call *own_call;
    struct feed feed;

    unsigned status;  /* of a reply that is still being written; else 0 */
    struct body body; /* that reply */
};

static inline struct exchange *exchange_of(struct http *http)
{
    return CONTAINER_OF(http, struct exchange, http);
}

/* Reads the headers that any request may have. False if it has refused the request. */
bool exchange_begin(struct exchange *exchange);

/* Writes some more of a large reply, if there is one. */
void exchange_continue(struct exchange *exchange);

/* Cancels its call, ends its subscription and frees what it holds. It can begin again. */
void exchange_release(struct exchange *exchange);

/* Takes over `body`. */
void exchange_reply(struct exchange *exchange, unsigned status, const char *media_type,
                    struct buf *body);
void exchange_reply_answer(struct exchange *exchange, const struct message *answer);
void exchange_reply_as(struct exchange *exchange, unsigned status, const struct message *answer);

/* These return false, for `return fine || exchange_refuse(...)`. */
bool exchange_refuse(struct exchange *exchange, enum mw_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);
bool exchange_refuse_as(struct exchange *exchange, unsigned status, enum mw_code code,
                        const char *message);

/* Ends it at whatever point it has reached: a stream just ends, and anything else gets this error.
 * A `status` of 0 is the code's own. */
void exchange_fail(struct exchange *exchange, unsigned status, const struct wire_error *error);

/* Calls as the request's caller, with its deadline and meta, or else refuses the request. Releases
 * `params`. For `composed`, see worker/door.h. */
void exchange_call(struct exchange *exchange, const char *method, struct buf *params, bool composed,
                   answer_handler *handler);

/* Calls as the gateway itself, with no arguments, whatever the listener allows. */
void exchange_ask(struct exchange *exchange, const char *method, int64_t timeout_ms,
                  answer_handler *handler);

#endif
