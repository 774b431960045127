/* zeromq_peer.c: the life of one ZeroMQ connection, and which one a message came by. Owns the
 * copy of its descriptor. */
#include <stdlib.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "router/doors/zeromq.h"

/* `list` may be NULL. */
static void list_as_silent(struct peer *peer, struct peer_list *list)
{
    if (peer->silent_list != NULL)
        TAILQ_REMOVE(peer->silent_list, peer, silent_entry);
    if (list != NULL)
        TAILQ_INSERT_TAIL(list, peer, silent_entry);
    peer->silent_list = list;
}

static struct peer *peer_create(struct port *port)
{
    struct peer *peer = xcalloc(1, sizeof(*peer));
    struct core *core = port->zeromq->core;

    connection_begin(&peer->connection, core, &peer_ops, &port->listener.access,
                     port->listener.spec.endpoint);
    peer->port = port;
    peer->fd = -1;
    peer->began_at = ++port->zeromq->serial;
    peer->input.read_ns = peer->input.moved_ns = core->now_ns;
    outbox_begin(peer);
    TAILQ_INSERT_TAIL(&port->peers, peer, entry);
    budget_wake(port->zeromq);
    return peer;
}

void peer_begin(struct port *port, int number)
{
    struct peer *peer = peer_create(port);

    peer->number = number;
    HASH_ADD(number_hh, port->by_number, number, sizeof(number), peer);
    list_as_silent(peer, &port->arrivals);
}

void peer_open(struct peer *peer, int fd)
{
    peer->fd = fd;
    peer->connection.core->zeromq_descriptors += PEER_DESCRIPTORS;
    list_as_silent(peer, &peer->port->zeromq->silent);
    budget_watch(peer);
}

struct peer *peer_at(const struct port *port, int number)
{
    struct peer *peer;

    HASH_FIND(number_hh, port->by_number, &number, sizeof(number), peer);
    return peer;
}

/* Nothing more can be sent to it. An opaque message may be one that expects no answer, so those
 * run all the same, as notifications do. */
static void lose(struct peer *peer)
{
    if (peer->fd >= 0) {
        budget_read_meter(peer);
        fd_close(&peer->fd);
        peer->connection.core->zeromq_descriptors -= PEER_DESCRIPTORS;
    }
    if (peer->owns_id)
        HASH_DELETE(id_hh, peer->port->by_id, peer);
    peer->owns_id = false;
    peer->input.moved_ns = peer->connection.core->now_ns;
    outbox_end(peer);
    if (!listener_is_opaque(&peer->port->listener))
        cancel_connection(&peer->connection);
}

void peer_refuse(struct peer *peer, int fd)
{
    /* A reset, since a peer that does not read would never come to a polite end. Both calls fail
     * only if the connection is over already. */
    const struct linger reset = {.l_onoff = 1, .l_linger = 0};

    (void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    (void)shutdown(fd, SHUT_RDWR);
    peer->cut_off = true;
    if (peer->ended_at == 0)
        list_as_silent(peer, NULL);
    lose(peer);
}

void peer_cut_off(struct peer *peer)
{
    peer_refuse(peer, peer->fd);
}

void peer_end(struct peer *peer)
{
    if (peer->ended_at != 0)
        return;
    peer->ended_at = ++peer->port->zeromq->serial;
    HASH_DELETE(number_hh, peer->port->by_number, peer);
    list_as_silent(peer, peer->handshake == 0 ? &peer->port->departed : NULL);
    lose(peer);
}

/* The connection that had the descriptor at that handshake. */
static struct peer *find_silent(struct port *port, int number, uint64_t handshake)
{
    struct peer *peer = peer_at(port, number);

    if (peer != NULL && peer->began_at < handshake && peer->handshake == 0)
        return peer;
    TAILQ_FOREACH_REVERSE (peer, &port->departed, peer_list, silent_entry) {
        if (peer->ended_at < handshake)
            break;
        if (peer->number == number && peer->began_at < handshake)
            return peer;
    }
    /* It ended so long ago that it has been forgotten. */
    peer = peer_create(port);
    peer->ended_at = peer->began_at;
    lose(peer);
    return peer;
}

/* A peer whose own routing id came after ZAP's has kept it, and libzmq then takes it from any
 * other connection, which can no longer be read or written. */
static void take_id(struct peer *peer, struct span id)
{
    struct port *port = peer->port;
    struct peer *holder;

    peer->id_size = MIN(id.size, sizeof(peer->id));
    memcpy(peer->id, id.data, peer->id_size);
    HASH_FIND(id_hh, port->by_id, peer->id, peer->id_size, holder);
    if (holder != NULL)
        peer_cut_off(holder);
    peer->owns_id = peer->fd >= 0;
    if (peer->owns_id)
        HASH_ADD(id_hh, port->by_id, id, peer->id_size, peer);
}

struct peer *peer_of_frame(struct port *port, const zmq_msg_t *frame, struct span id)
{
    const uint64_t handshake = zap_handshake_of(port->zeromq, id, frame);
    struct peer *peer = port->last_peer;

    if (peer == NULL || peer->handshake != handshake)
        HASH_FIND(handshake_hh, port->by_handshake, &handshake, sizeof(handshake), peer);
    if (peer == NULL && handshake != 0) {
        peer = find_silent(port, zmq_msg_get(frame, ZMQ_SRCFD), handshake);
        list_as_silent(peer, NULL);
        peer->handshake = handshake;
        HASH_ADD(handshake_hh, port->by_handshake, handshake, sizeof(handshake), peer);
        (void)zap_key_of(frame, peer->key); /* or it stays zero, which no listener lists */
        take_id(peer, id);
    }
    port->last_peer = peer;
    return peer;
}

void peer_destroy(struct peer *peer)
{
    struct port *port = peer->port;

    if (port->last_peer == peer)
        port->last_peer = NULL;
    if (peer->handshake != 0)
        HASH_DELETE(handshake_hh, port->by_handshake, peer);
    list_as_silent(peer, NULL);
    TAILQ_REMOVE(&port->peers, peer, entry);
    events_unsubscribe_all(&peer->connection);
    outbox_end(peer);
    free(peer);
}
