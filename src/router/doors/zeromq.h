/* zeromq.h: the ZeroMQ transport: a ROUTER socket for each listener. */
#ifndef MW_ROUTER_DOORS_ZEROMQ_H
#define MW_ROUTER_DOORS_ZEROMQ_H

#include <ev.h>
#include <zmq.h>

#include "router/doors/rpc.h"

enum {
    ROUTING_ID_MAX = 255,
};

/* libzmq says through one descriptor that something may have changed, and only once. So a socket
 * is asked again whenever it has been used or that descriptor has fired. */
struct zsocket {
    void *handle;
    ev_io watcher;
    bool stirred;
};

/* One routing id. It exists while it has requests, subscriptions or unsent messages. */
struct peer {
    struct connection connection;
    struct port *port;
    struct buf backlog;       /* messages that libzmq has no room for */
    struct in_transit *given; /* the large ones that libzmq holds; NULL until the first */
    int64_t sent_ns;
    bool unreachable;
    bool discarding;
    uint8_t key[CURVE_KEY_BYTES]; /* with CURVE: that of its latest message */

    bool dirty;
    TAILQ_ENTRY(peer) dirty_entry;
    UT_hash_handle hh;
    size_t id_size;
    char id[ROUTING_ID_MAX];
};

struct port {
    struct listener listener;
    struct zeromq *zeromq;
    struct zsocket socket;
    char zap_domain[16];

    /* What the socket was bound with. libzmq copies these then, and never looks again. */
    bool curve;
    uint8_t secret_key[CURVE_KEY_BYTES];
    int64_t frame_max;

    struct peer *peers; /* a table */
    struct peer *last_peer;
    size_t probe_at; /* the number of peers at which vanished subscribers are looked for */
    SLIST_ENTRY(port) entry;
};

struct zeromq {
    struct core *core;
    struct ev_loop *loop;
    void *context;
    struct zsocket zap;
    SLIST_HEAD(, port) ports;
    TAILQ_HEAD(, peer) dirty; /* with something to send or to decide */
    struct timer retry_timer;
    struct buf envelope; /* of the message being received: each frame is a length byte and bytes */
    struct buf message;  /* being sent */
};

/* zeromq.c. Failures are logged. */
struct zeromq *zeromq_create(struct core *core, struct ev_loop *loop);
void zeromq_destroy(struct zeromq **zeromqp, int64_t deadline_ns);

struct listener *zeromq_add_port(struct zeromq *zeromq, const struct listener_spec *spec,
                                 struct span body);

/* Makes a port go by its listener's rules, at first and after each reload. It takes `fd`, and sets
 * it to -1, if that needs a new socket. */
bool zeromq_listen(struct listener *listener, int *fd);

/* For a closed listener, again and again. True once it owes no answer, and has been freed. */
bool zeromq_retire(struct listener *listener);
void zeromq_receive(struct zeromq *zeromq);

/* Sends backlogs. True if input is waiting, so that the loop must not sleep. */
bool zeromq_flush(struct zeromq *zeromq);
bool zeromq_has_unsent(const struct zeromq *zeromq);

/* zeromq_peer.c */
struct peer *peer_for(struct port *port, struct span id);

/* Whether a further request from it may run. */
bool peer_admits(struct peer *peer);

/* Has it flushed at the end of the turn. */
void peer_mark_dirty(struct peer *peer);

/* Sends its backlog. Frees it if nothing is left of it. */
void peer_flush(struct peer *peer);
void peer_close(struct peer *peer);

/* zap.c: answers libzmq's questions about which CURVE clients to let in. */
void zap_serve(struct zeromq *zeromq);

/* Prepares the listener's keys for zap_lists_key. */
void zap_sort_keys(struct listener *listener);
bool zap_lists_key(const struct listener *listener, const void *key);

/* Gives the key with which the frame's sender was let in. False if it has none. */
bool zap_key_of(const zmq_msg_t *frame, uint8_t key[CURVE_KEY_BYTES]);

#endif
