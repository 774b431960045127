/* stream.h: the unix and TCP transport. */
#ifndef MW_ROUTER_DOORS_STREAM_H
#define MW_ROUTER_DOORS_STREAM_H

#include <ev.h>

#include "base/output.h"
#include "router/doors/rpc.h"

enum stream_state {
    STREAM_OPEN,
    STREAM_DISCARDING, /* its framing is lost: input is dropped while its answers go out */
    STREAM_LINGERING,  /* all is sent; it is given a moment to read that before a close resets it */
    STREAM_HALF_CLOSED,
    STREAM_CLOSED, /* it lasts until its notifications have run */
};

struct stream {
    struct connection connection;
    struct streams *streams;
    const struct listener *listener;
    enum stream_state state;
    int fd;
    ev_io reader;
    ev_io writer;

    struct buf in; /* the start of a message; or, if `unparsed`, whole ones held back */
    struct scanner scanner;
    bool unparsed;
    bool deferred; /* the first of those is costly, and waits in `deferred` */
    struct output out;
    size_t counted_bytes; /* its share of `buffered_bytes`; events have a budget of their own */
    int64_t holding_ns;   /* since when that has been more than a little */
    int64_t read_ns;      /* when input and output last moved */
    int64_t written_ns;
    struct timer timer;

    bool dirty;
    TAILQ_ENTRY(stream) entry;
    TAILQ_ENTRY(stream) dirty_entry;
    TAILQ_ENTRY(stream) deferred_entry;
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
    bool shares_descriptors; /* with libzmq, which accepts before it can be refused */

    TAILQ_HEAD(, stream) all;
    TAILQ_HEAD(, stream) dirty; /* with something to write or to decide */
    TAILQ_HEAD(, stream) deferred;
    uint64_t flushed_effort; /* the core's, when the last turn ended */
    size_t buffered_bytes;

    /* libev cannot watch for a hang-up alone, so half-closed connections are in this epoll set. */
    int hangup_fd;
    ev_io hangup_watcher;
    char scratch[64 * 1024];
};

/* stream_listeners.c. NULL with errno. */
struct streams *streams_create(struct core *core, struct ev_loop *loop);
void streams_destroy(struct streams **streamsp);

/* Takes over `fd`. */
struct listener *streams_listen(struct streams *streams, const struct listener_spec *spec,
                                struct span body, int fd);

/* For a closed listener, again and again: ends its connections that have no call left. True once
 * none remains, and it has been freed. */
bool streams_retire(struct listener *listener);

/* After a reload, since send_timeout may now be shorter. */
void streams_review(struct streams *streams, const struct listener *listener);

/* Writes what the turn has produced. */
void streams_flush(struct streams *streams);
bool streams_have_unsent(const struct streams *streams);

/* stream.c */
void stream_create(struct streams *streams, const struct listener *listener, int fd);
void stream_flush(struct stream *stream);
void stream_mark_dirty(struct stream *stream);

/* Closes the socket and cancels the calls. The memory goes in a later stream_flush. */
void stream_close(struct stream *stream);

/* stream_input.c */
void stream_read(struct ev_loop *loop, ev_io *watcher, int events);
void stream_parse_held(struct stream *stream);

/* Takes no more messages, so that it ends once its answers have gone. */
void stream_discard_input(struct stream *stream);

/* Gives a turn's worth of time to the streams whose costly calls have had to wait, in order. */
void streams_take_deferred(struct streams *streams);
void stream_undefer(struct stream *stream);

/* Refuses the message that is on its way, and everything after it. */
void stream_give_up_input(struct stream *stream, enum mw_code code, const char *why);

#endif
