/* exchange.h: a request to one of the gateway's own routes, the call that it makes, and its reply.
 * Whoever serves a request ends it with exactly one of the functions that reply, at once or from a
 * callback. The struct lasts as long as its client, and is used again for the next request. */
#ifndef MW_SERVICES_GATEWAY_EXCHANGE_H
#define MW_SERVICES_GATEWAY_EXCHANGE_H

#include <mwpool/service.h>

#include "services/gateway/accept.h"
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
typedef void notification_handler(struct exchange *exchange, const struct message *notification,
                                  uint64_t shared);

/* What makes a reply over many turns. */
struct reply_writer {
    void (*turn)(struct exchange *exchange); /* as in http_handler */
    /* Its stream ends now, with this error; it may write a last word. May be NULL. */
    void (*cut)(struct exchange *exchange, const struct wire_error *error);
    void (*release)(struct exchange *exchange); /* once, however the reply ends */
};

struct exchange {
    struct http http;
    struct mw_connection *connection; /* in the router; NULL until a call needs it */

    const struct route *route;
    struct caller caller;
    char name[NAME_BYTES_MAX + 1]; /* the method or job in the path */
    int64_t deadline_ns;           /* the caller's, by clients_now_ns; or NEVER */
    struct accepted accepted;
    struct body_reader payload;

    answer_handler *on_answer;             /* while it waits for a call */
    notification_handler *on_notification; /* while it has a subscription, or reads a stream */
    struct own_call *own_call;

    const struct reply_writer *writer; /* or NULL. Each of the next three is one writer's own. */
    struct feed feed;
    struct items *items;
    struct document *document;

    unsigned status;  /* of a reply that is still being written; else 0 */
    struct body body; /* that reply */
};

static inline struct exchange *exchange_of(struct http *http)
{
    return CONTAINER_OF(http, struct exchange, http);
}

/* Reads the headers that any request may have. False if it has refused the request. */
bool exchange_begin(struct exchange *exchange);

/* Writes some more of a large reply or a stream, if there is one. */
void exchange_continue(struct exchange *exchange);

/* Cancels its call, ends its subscription and frees what it holds. It can begin again. */
void exchange_release(struct exchange *exchange);

/* Takes over `body`. */
void exchange_reply(struct exchange *exchange, unsigned status, const char *media_type,
                    struct buf *body);
void exchange_reply_answer(struct exchange *exchange, const struct message *answer);
void exchange_reply_as(struct exchange *exchange, unsigned status, const struct message *answer);
void exchange_end_stream(struct exchange *exchange);

/* These return false, for `return fine || exchange_refuse(...)`. */
bool exchange_refuse(struct exchange *exchange, enum mw_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);
bool exchange_refuse_as(struct exchange *exchange, unsigned status, enum mw_code code,
                        const char *message);

/* Ends it at whatever point it has reached: a stream is cut, and anything else gets this error.
 * A `status` of 0 is the code's own. */
void exchange_fail(struct exchange *exchange, unsigned status, const struct wire_error *error);

/* Calls as the request's caller, with its deadline and meta, or else refuses the request. Releases
 * `params`. For `composed`, see worker/door.h. */
void exchange_call(struct exchange *exchange, const char *method, struct buf *params, bool composed,
                   answer_handler *handler);

/* The same, for a method of the caller's choice whose items are to come as they are made. The loss
 * of the router comes as an answer too. */
void exchange_stream(struct exchange *exchange, const char *method, struct buf *params,
                     notification_handler *on_item, answer_handler *on_answer);

/* Asks one of the router's own methods, on the caller's behalf, for all that it can tell. */
void exchange_query(struct exchange *exchange, const char *method, answer_handler *handler);

/* Calls as the gateway itself, with no arguments, whatever the listener allows. */
void exchange_ask(struct exchange *exchange, const char *method, int64_t timeout_ms,
                  answer_handler *handler);

#endif
