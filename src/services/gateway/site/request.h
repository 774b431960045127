/* request.h: a request to a site, from its head to its line in the access log. The struct lasts as
 * long as its client, and is used again for the next request. */
#ifndef MW_SERVICES_GATEWAY_SITE_REQUEST_H
#define MW_SERVICES_GATEWAY_SITE_REQUEST_H

#include "services/gateway/forwarded.h"
#include "services/gateway/site/backlog.h"
#include "services/gateway/site/upload.h"

enum site_ending {
    ENDING_NONE,
    ENDING_WHOLE, /* once the backlog has gone */
    ENDING_CUT,
};

struct site_reply {
    unsigned status;  /* 0 until its head is sent */
    uint64_t length;  /* of the body that is to be sent, or HTTP_LENGTH_UNKNOWN */
    uint64_t size;    /* of that body so far */
    uint64_t surplus; /* bytes that came beyond it */
    bool has_no_body;
    enum site_ending ending;
    struct backlog backlog;
};

struct site_request {
    struct http http;

    /* The connection's, which are found for its first call. */
    struct mw_connection *connection; /* in the router */
    char *server_name;
    uint16_t server_port;
    struct address_text peer_name;

    bool is_open;
    bool is_calling;
    struct forwarded from;
    struct caller caller;
    struct upload upload;
    struct site_reply reply;
    struct tunnel *tunnel; /* once it is a WebSocket */
};

static inline struct site_request *site_request_of(struct http *http)
{
    return CONTAINER_OF(http, struct site_request, http);
}

void request_begin(struct site_request *request);

/* Such as "GET /orders/7": printable ASCII, without the query. It lasts until the next call. */
struct span request_title(const struct site_request *request);

/* Its call is over: it has been answered, or else it is cancelled. */
void request_drop_call(struct site_request *request);

/* Logs it, and frees what it holds. It can begin again. */
void request_finish(struct site_request *request);

#endif
