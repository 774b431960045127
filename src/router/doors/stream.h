/* stream.h: the unix and TCP transport. */
#ifndef MW_ROUTER_DOORS_STREAM_H
#define MW_ROUTER_DOORS_STREAM_H

#include <ev.h>

#include "router/doors/rpc.h"

enum conn_state {
    CONN_OPEN,
    CONN_DISCARDING, /* its framing is lost: input is dropped while its answers go out */
    CONN_LINGERING,  /* all is sent; it is given a moment to read that before a close resets it */
    CONN_HALF_CLOSED,
    CONN_CLOSED, /* it lasts until its notifications have run */
};

struct conn {
    struct client client;
    struct streams *streams;
    const struct listener *listener;
    enum conn_state state;
    int fd;
    ev_io reader;
    ev_io writer;

    struct buf in; /* the start of a message; or, if `unparsed`, whole ones held back */
    struct scanner scanner;
    bool unparsed;
    struct buf out;
    size_t counted_bytes; /* its share of `buffered_bytes` */
    int64_t read_ns;      /* when input and output last moved */
    int64_t written_ns;
    struct timer timer;

    bool dirty;
    TAILQ_ENTRY(conn) entry;
    TAILQ_ENTRY(conn) dirty_entry;
};

struct acceptor {
    struct listener listener;
    struct streams *streams;
    ev_io watcher;
    SLIST_ENTRY(acceptor) entry;
};

struct streams {
    struct core *core;
    struct ev_loop *loop;
    SLIST_HEAD(, acceptor) acceptors;
    struct timer accept_timer;
    int64_t warned_ns;
    bool shares_descriptors; /* with ZeroMQ, which cannot be held to a limit */

    TAILQ_HEAD(, conn) conns;
    TAILQ_HEAD(, conn) dirty; /* with something to write or to decide */
    size_t buffered_bytes;

    /* libev cannot watch for a hang-up alone, so half-closed connections are in this epoll set. */
    int hangup_fd;
    ev_io hangup_watcher;
    char scratch[64 * 1024];
};

/* streams.c. NULL with errno. */
struct streams *streams_create(struct core *core, struct ev_loop *loop);
void streams_destroy(struct streams **streamsp);

/* Takes over `fd`. */
void streams_listen(struct streams *streams, const struct listener_spec *spec, struct span body,
                    int fd);

/* Writes what the turn has produced. */
void streams_flush(struct streams *streams);
bool streams_have_unsent(const struct streams *streams);

/* conn.c */
void conn_create(struct streams *streams, const struct listener *listener, int fd);
void conn_flush(struct conn *conn);
void conn_mark_dirty(struct conn *conn);

/* Closes the socket and cancels the calls. The memory goes in a later conn_flush. */
void conn_close(struct conn *conn);

/* conn_input.c */
void conn_read(struct ev_loop *loop, ev_io *watcher, int events);
void conn_parse_held(struct conn *conn);

/* Refuses the message that is on its way, and everything after it. */
void conn_give_up_input(struct conn *conn, enum mw_code code, const char *why);

#endif
