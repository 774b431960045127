/* http.h: HTTP/1.1 on a client's socket: one request at a time, and its reply. It knows no path. */
#ifndef MW_SERVICES_GATEWAY_HTTP_H
#define MW_SERVICES_GATEWAY_HTTP_H

#include <llhttp.h>

#include "services/gateway/client.h"
#include "services/gateway/head.h"
#include "services/gateway/status.h"

#define HTTP_LENGTH_UNKNOWN UINT64_MAX

enum request_state {
    REQUEST_HEAD, /* until all of it has come */
    REQUEST_BODY,
    REQUEST_WHOLE,
    REQUEST_SWITCHED,  /* to another protocol, by a 101 */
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
    bool has_body; /* by its framing; perhaps an empty one */
    bool is_version_1_1;
    bool offers_upgrade; /* by both Upgrade and Connection, in a version that has it */
    bool keeps_alive;    /* the handler may clear it */

    /* The rest is for http.c. */
    llhttp_t parser;
    size_t head_bytes;
    size_t framing_bytes;  /* since the last byte of the body: a chunk's extensions, or trailers */
    const char *unchecked; /* the first byte of this piece whose line ends are yet to be checked */
    char last_byte;        /* of the piece before */
    bool has_target, awaits_continue, has_served, has_probed;
    bool sends_chunks, ends_at_close, is_cut; /* of the reply */
    int64_t expected_ns;                      /* since when this request could have come */
    int64_t read_deadline_ns, alarm_ns;
    struct buf reply_headers;
    const struct http_tunnel *tunnel;
};

/* What has the socket after a 101, as client.h's protocol: it writes to the client's output, and
 * sees to `wake_ns` and hang-ups itself. The handler hears nothing more but `release`. */
struct http_tunnel {
    void (*receive)(struct http *http, struct span *input);
    bool (*sent)(struct http *http);
};

/* A reply's head, less what frames it. */
struct http_start {
    unsigned status;
    struct span reason; /* empty for the usual one */
    struct span lines;  /* headers, each with its CR and LF */
    bool has_date;      /* among those */
    bool has_no_body;   /* whatever its length says */
    uint64_t length;    /* or HTTP_LENGTH_UNKNOWN */
};

/* What serves the requests. Once it has made a whole reply, it hears no more of that request. */
struct http_handler {
    size_t size;    /* of its own struct, which starts with the http and is zeroed at first */
    unsigned files; /* as in struct protocol */
    void (*head)(struct http *http);
    void (*body)(struct http *http, struct span piece);
    void (*end)(struct http *http);
    void (*turn)(struct http *http);    /* after each turn's writes; client_wake asks for another */
    void (*alarm)(struct http *http);   /* see http_set_alarm */
    void (*hang_up)(struct http *http); /* it must finish the reply, unless http_is_still_read */
    /* It must reply, whole and at once. This can come in place of `head`, or after it. */
    void (*unreadable)(struct http *http, unsigned status, const char *why);
    void (*release)(struct http *http); /* at the close */
};

void http_open(struct ev_loop *loop, int listener, const struct http_handler *server);

/* From now on nobody is accepted, and each reply is its connection's last. It is idle once no
 * request is open, or likely to be on its way. */
void http_drain(void);
bool http_is_draining(void);
bool http_is_idle(void);

struct http *http_next(const struct http *previous); /* the first, after NULL */

/* Calls the handler's `alarm` once, after this span, in place of an earlier one. NEVER for none. */
void http_set_alarm(struct http *http, int64_t span_ns);

/* For `hang_up`: whether the client seems to have closed only its sending half. If so, `hang_up`
 * is called again from time to time. */
bool http_is_still_read(struct http *http);

/* Before the reply. Neither may hold a line break. */
void http_add_header(struct http *http, const char *name, const char *value);

/* A reply may come before the request's end. This takes over `body`, and leaves it zeroed. */
void http_reply(struct http *http, unsigned status, const char *media_type, struct buf *body);

/* A reply of unknown length. For HEAD it is whole at once, and the others do nothing. */
void http_start_stream(struct http *http, unsigned status, const char *media_type);
void http_write_stream(struct http *http, struct buf *bytes); /* takes them over */
void http_share_stream(struct http *http, struct block *block);
void http_end_stream(struct http *http);

/* Any reply. The handler writes as many bytes as it has said, and then ends it as a stream. */
void http_start_reply(struct http *http, const struct http_start *start);
void http_write(struct http *http, struct span bytes);

/* Ends a reply that has started, and its connection, so that the client can tell that some is
 * missing. What has been written is still sent. */
void http_cut(struct http *http);

/* Answers a whole request with 101 and these header lines. To end the tunnel is to send what has
 * been written, and then to close in good order. */
void http_switch(struct http *http, struct span lines, const struct http_tunnel *tunnel);
void http_end_tunnel(struct http *http);

#endif
