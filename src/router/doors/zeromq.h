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
    size_t port_count;
    TAILQ_HEAD(, peer) dirty; /* with something to send or to decide */
    struct timer retry_timer;
    struct buf envelope; /* of the message being received: each frame is a length byte and bytes */
    struct buf message;  /* being sent */
};

/* zeromq.c. Failures are logged. */
struct zeromq *zeromq_create(struct core *core, struct ev_loop *loop);
void zeromq_destroy(struct zeromq **zeromqp, int64_t deadline_ns);

/* Takes over `fd`. */
bool zeromq_listen(struct zeromq *zeromq, const struct listener_spec *spec, struct span body,
                   int fd);
void zeromq_receive(struct zeromq *zeromq);

/* Sends backlogs. True if input is waiting, so that the loop must not sleep. */
bool zeromq_flush(struct zeromq *zeromq);
bool zeromq_has_unsent(const struct zeromq *zeromq);

/* zeromq_peer.c */
struct peer *peer_for(struct port *port, struct span id);

/* Whether a further request from it may run. */
bool peer_admits(struct peer *peer);

/* Sends its backlog. Frees it if nothing is left of it. */
void peer_flush(struct peer *peer);
void peer_close(struct peer *peer);

/* zap.c: answers libzmq's questions about which CURVE clients to let in. */
void zap_serve(struct zeromq *zeromq);

#endif
