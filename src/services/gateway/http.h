/* http.h: HTTP/1.1 on a client's socket: one request at a time, and its reply. It knows no path. */
#ifndef MW_SERVICES_GATEWAY_HTTP_H
#define MW_SERVICES_GATEWAY_HTTP_H

#include <llhttp.h>

#include "services/gateway/client.h"
#include "services/gateway/head.h"
#include "services/gateway/status.h"

enum request_state {
    REQUEST_HEAD, /* until all of it has come */
    REQUEST_BODY,
    REQUEST_WHOLE,
    REQUEST_ABANDONED, /* its end will not be found, so no other can follow */
    REQUEST_LINGERING, /* the last reply has gone, and input is discarded */
};

enum reply_state {
    REPLY_NONE,
    REPLY_STREAMING,
    REPLY_WHOLE,
};

struct http {
    struct client client;
    struct head head;
    llhttp_method_t method;
    uint64_t content_length; /* 0 for a body in chunks */
    enum request_state request;
    enum reply_state reply;

    /* The rest is for http.c. */
    llhttp_t parser;
    size_t head_bytes;
    const char *unchecked; /* the first byte of this piece whose line ends are yet to be checked */
    char last_byte;        /* of the piece before */
    bool has_target, is_version_1_1, keeps_alive, awaits_continue;
    int64_t read_deadline_ns, alarm_ns;
    struct buf reply_headers;
};

/* What serves the requests. Once it has made a whole reply, it hears no more of that request. */
struct http_handler {
    size_t size; /* of its own struct, which starts with the http and is zeroed at first */
    void (*head)(struct http *http);
    void (*body)(struct http *http, struct span piece);
    void (*end)(struct http *http);
    void (*turn)(struct http *http);    /* after each turn's writes; client_wake asks for another */
    void (*alarm)(struct http *http);   /* see http_set_alarm */
    void (*hang_up)(struct http *http); /* it must finish the reply now */
    void (*release)(struct http *http); /* at the close; also if a request proves unreadable */
};

/* How many replies have had each status. */
extern uint64_t http_replies[STATUS_LIMIT];

void http_open(struct ev_loop *loop, int listener, const struct http_handler *server);

/* From now on nobody is accepted, and each reply is its connection's last. */
void http_drain(void);
bool http_is_draining(void);
bool http_is_idle(void);

struct http *http_next(const struct http *previous); /* the first, after NULL */

/* Calls the handler's `alarm` once, after this span, in place of an earlier one. NEVER for none. */
void http_set_alarm(struct http *http, int64_t span_ns);

/* Before the reply. Neither may hold a line break. */
void http_add_header(struct http *http, const char *name, const char *value);

/* A reply may come before the request's end. This takes over `body`, and leaves it zeroed. */
void http_reply(struct http *http, unsigned status, const char *media_type, struct buf *body);

/* A reply of unknown length. For HEAD it is whole at once, and the others do nothing. */
void http_start_stream(struct http *http, unsigned status, const char *media_type);
void http_write_stream(struct http *http, struct buf *bytes); /* takes them over */
void http_share_stream(struct http *http, struct block *block);
void http_end_stream(struct http *http);

#endif
