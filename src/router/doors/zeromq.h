/* zeromq.h: the ZeroMQ transport: a ROUTER socket for each listener.
 *
 * libzmq reads and writes the connections on a thread of its own. It does not say which of them a
 * message came by, how much it holds for each, or how to close one. The door learns those from
 * three sources:
 *
 *   the socket's monitor   the descriptor of each new connection, and its end (zeromq_monitor.c)
 *   ZAP                    a number for each handshake, which its messages then carry (zap.c)
 *   the kernel             how many bytes have come on a descriptor (zeromq_budget.c) */
#ifndef MW_ROUTER_DOORS_ZEROMQ_H
#define MW_ROUTER_DOORS_ZEROMQ_H

#include <ev.h>
#include <zmq.h>

#include "router/doors/rpc.h"
#include "router/doors/zeromq_meter.h"

enum {
    ROUTING_ID_MAX = 255,
    PEER_DESCRIPTORS = 2, /* libzmq's, and our copy */
};

/* libzmq says through one descriptor that something may have changed, and only once. So a socket
 * is asked again whenever it has been used or that descriptor has fired. */
struct zsocket {
    void *handle;
    ev_io watcher;
    bool stirred;
};

/* What has been sent to a peer, and has not reached the kernel. */
struct outbox {
    struct buf backlog;       /* messages that libzmq has no room for */
    size_t shared_bytes;      /* of the events that the backlog only points to */
    struct in_transit *given; /* those that libzmq holds; NULL until one has been tracked */
    size_t untracked_bytes;   /* given since the last tracked message */
    bool failed;              /* a message is missing, so the peer must be cut off */

    /* With CURVE: libzmq's own copy of a large message. It has gone once `released_bytes` passes
     * the mark beside it. */
    size_t encrypted_bytes, encrypted_until;
    size_t paced_bytes, paced_until; /* the same for an event: its part of the door's */
    bool yields;                     /* it has just had a part, so those who wait go first */

    /* What shows that the peer reads. */
    size_t tracked_bytes;  /* ever given to libzmq */
    size_t released_bytes; /* ever let go by it, when last asked */
    int kernel_bytes;      /* in the socket's send queue, then */
    int64_t moved_ns;
    struct timer retry_timer;
};

TAILQ_HEAD(peer_list, peer);

/* One connection. Its messages may still come out of libzmq after its end, so it is kept until
 * they have stopped coming and its requests are done. */
struct peer {
    struct connection connection;
    struct port *port;
    int fd;     /* our copy of its descriptor; -1 once it has ended or been cut off */
    int number; /* libzmq's descriptor, only as a name */
    uint64_t began_at, ended_at; /* by the door's `serial` */
    uint64_t handshake;          /* 0 until its first message */
    bool cut_off;
    uint8_t key[CURVE_KEY_BYTES]; /* with CURVE */

    uint64_t kernel_count; /* of the bytes received, when last asked */
    struct meter input;
    struct outbox outbox;

    bool dirty;
    TAILQ_ENTRY(peer) entry;
    struct peer_list *silent_list; /* until its first message: arrivals, silent or departed */
    TAILQ_ENTRY(peer) silent_entry;
    TAILQ_ENTRY(peer) dirty_entry;
    UT_hash_handle number_hh, handshake_hh, id_hh;
    bool owns_id; /* libzmq would deliver to this connection what is sent to `id` */
    size_t id_size;
    char id[ROUTING_ID_MAX];
};

struct port {
    struct listener listener;
    struct zeromq *zeromq;
    int fd; /* the listening socket; libzmq has a copy */
    struct zsocket socket;
    struct zsocket monitor;
    char zap_domain[16];

    /* What the socket was bound with. libzmq copies these then, and never looks again. */
    bool curve;
    uint8_t secret_key[CURVE_KEY_BYTES];
    int64_t frame_max;

    struct peer_list peers;
    struct peer_list arrivals; /* reported, but their descriptors are yet to be copied */
    struct peer_list departed; /* ended before their first message came out, in that order */
    struct peer *by_number, *by_handshake, *by_id; /* tables */
    struct peer *last_peer;
    int64_t round_trip_ns; /* to the newest peer */
    uint64_t drains;       /* how often libzmq has been found to have no message waiting */
    bool skipping;         /* the rest of the message being received is dropped */
    SLIST_ENTRY(port) entry;
};

struct budget {
    struct timer timer;
    int64_t swept_ns;
    int64_t purge_until_ns;
    int64_t resident_bytes;    /* the router's at the last sweep, or the least since */
    int64_t unexplained_bytes; /* what no peer was known to hold of it, at that sweep */

    /* When peers were last cut off for their overhead, and the router's memory then. */
    int64_t guessed_ns, guessed_at_bytes;
};

struct zeromq {
    struct core *core;
    struct ev_loop *loop;
    void *context;
    SLIST_HEAD(, port) ports;
    struct peer_list silent; /* open, and yet to send a message; oldest first */
    int spare_fd;            /* a place for a copy, even when descriptors have run out */
    uint64_t serial; /* puts the beginnings and ends of connections, and handshakes, in one order */

    struct zsocket zap;
    LIST_HEAD(, zap_request) handshakes; /* that wait for their replies */
    uint64_t secret;                     /* the start of each routing id that ZAP gives out */

    struct budget budget;
    size_t paced_bytes;      /* the encrypted copies of events that libzmq holds */
    int64_t paced_wanted_ns; /* when an event last had to wait for those */

    struct peer_list dirty; /* with something to send or to decide */
    struct buf envelope; /* of the message being received: each frame is a length byte and bytes */
    struct buf message;  /* being sent */
};

/* zeromq.c. Failures are logged. */
struct zeromq *zeromq_create(struct core *core, struct ev_loop *loop);
void zeromq_destroy(struct zeromq **zeromqp, int64_t deadline_ns);

/* Takes over `fd`. */
struct listener *zeromq_add_port(struct zeromq *zeromq, const struct listener_spec *spec,
                                 struct span body, int fd);

/* Makes a port go by its listener's rules, at first and after each reload. */
bool zeromq_listen(struct listener *listener);

/* For a closed listener, again and again. True once it owes no answer, and has been freed. */
bool zeromq_retire(struct listener *listener);

/* Gives it a new socket. Its peers' calls are cancelled with `why`, and they connect again. */
bool port_renew(struct port *port, const char *why);
void zeromq_receive(struct zeromq *zeromq);

/* Sends backlogs. True if input is waiting, so that the loop must not sleep. */
bool zeromq_flush(struct zeromq *zeromq);
bool zeromq_has_unsent(const struct zeromq *zeromq);

/* Receives a frame without waiting. False if there is none. */
bool zsocket_receive(struct zsocket *socket, zmq_msg_t *frame);
bool zsocket_send(struct zsocket *socket, struct span frame, int flags);

static inline struct span span_of_frame(zmq_msg_t *frame)
{
    return (struct span){zmq_msg_data(frame), zmq_msg_size(frame)};
}

/* zeromq_monitor.c: takes in all that has been reported. */
void port_read_monitor(struct port *port);

/* zeromq_input.c */
#define KEY_REFUSAL "this client's CURVE key is no longer among `clients`"
void port_receive(struct port *port);

/* zeromq_peer.c: libzmq has accepted a connection. */
void peer_begin(struct port *port, int number);

/* Takes over `fd`, a copy of its descriptor. */
void peer_open(struct peer *peer, int fd);

/* The connection for which libzmq has that descriptor, or NULL. */
struct peer *peer_at(const struct port *port, int number);

/* Who sent a frame. NULL if it came by no handshake that ZAP allowed. */
struct peer *peer_of_frame(struct port *port, const zmq_msg_t *frame, struct span id);

/* Makes libzmq close the connection. What it has sent and the router has not read is dropped. */
void peer_cut_off(struct peer *peer);

/* The same in place of peer_open, through a copy of its descriptor that stays the caller's. */
void peer_refuse(struct peer *peer, int fd);

/* libzmq has closed the connection. */
void peer_end(struct peer *peer);

/* For one that has ended and has no requests. */
void peer_destroy(struct peer *peer);

/* zeromq_outbox.c */
extern const struct connection_ops peer_ops;
void outbox_begin(struct peer *peer);

/* Drops the backlog. The memory that libzmq holds goes with the connection. */
void outbox_end(struct peer *peer);

/* The memory that it takes, but for events, which are bounded where they are fired. */
size_t outbox_own_bytes(const struct peer *peer);

/* Sends the backlogs of the peers that are dirty. */
void outbox_flush(struct zeromq *zeromq);

/* zeromq_budget.c */
void budget_begin(struct zeromq *zeromq);

/* There is a new peer, which a sweep will look at, and in the end destroy. */
void budget_wake(struct zeromq *zeromq);

/* Starts the kernel's count of its input; reads that count. */
void budget_watch(struct peer *peer);
void budget_read_meter(struct peer *peer);

/* What the peers may hold together. */
size_t budget_bytes(const struct zeromq *zeromq);

/* How many descriptors their connections may take. */
size_t budget_descriptors(const struct zeromq *zeromq);

/* zap.c: answers libzmq's questions about which clients to let in. */
void zap_serve(struct zeromq *zeromq);
void zap_release(struct zeromq *zeromq);

/* Prepares the listener's keys for zap_lists_key. */
void zap_sort_keys(struct listener *listener);
bool zap_lists_key(const struct listener *listener, const void *key);

/* The number of the handshake, and the key, with which the frame's sender was let in: 0 or false if
 * it has none. */
uint64_t zap_handshake_of(const struct zeromq *zeromq, struct span id, const zmq_msg_t *frame);
bool zap_key_of(const zmq_msg_t *frame, uint8_t key[CURVE_KEY_BYTES]);

#endif
