/* zeromq_peer.c: send to one ZeroMQ peer. A ROUTER cannot stop reading one peer, and counts its
 * queues in messages, so the bound in bytes is kept here: first on what libzmq holds, then on a
 * backlog. */
#include <errno.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/large.h"
#include "base/text.h"
#include "router/doors/zeromq.h"

#define BACKLOG_MAX_BYTES (32 * MIB)
#define IN_TRANSIT_MAX_BYTES (32 * MIB)
#define LARGE_BYTES (8 * KIB) /* smaller messages are bounded well enough by their number */

enum {
    FIRST_PROBE_AT = 1024,
};

/* Shared with libzmq's thread, which may let go of a message after its peer has gone. */
struct in_transit {
    _Atomic size_t bytes; /* plus one while the peer exists */
};

struct large_message {
    struct in_transit *account;
    size_t size;
    char bytes[];
};

/* A message's last frame is its head and then its tail. */
struct outgoing {
    struct span envelope;
    struct span head;
    struct span tail;
};

/* Ahead of each message in a backlog. */
struct waiting_message {
    size_t envelope_size;
    size_t body_size;
};

static struct peer *peer_of(struct connection *connection)
{
    return CONTAINER_OF(connection, struct peer, connection);
}

void peer_mark_dirty(struct peer *peer)
{
    if (peer->dirty)
        return;
    peer->dirty = true;
    TAILQ_INSERT_TAIL(&peer->port->zeromq->dirty, peer, dirty_entry);
}

static size_t in_transit_bytes(const struct peer *peer)
{
    return peer->given != NULL ? peer->given->bytes - 1 : 0;
}

static void in_transit_drop(struct in_transit *account, size_t bytes)
{
    if (atomic_fetch_sub(&account->bytes, bytes) == bytes)
        free(account);
}

static void free_large(UNUSED void *data, void *hint)
{
    struct large_message *message = hint;

    in_transit_drop(message->account, message->size);
    free(message);
}

static bool send_frame(struct peer *peer, struct span bytes, int flags)
{
    int sent;

    do
        sent = zmq_send(peer->port->socket.handle, bytes.data, bytes.size, flags | ZMQ_DONTWAIT);
    while (sent < 0 && errno == EINTR);
    return sent >= 0;
}

static bool make_large(struct peer *peer, zmq_msg_t *frame, size_t size)
{
    struct large_message *message = xmalloc(sizeof(*message) + size);

    if (peer->given == NULL) {
        peer->given = xmalloc(sizeof(*peer->given));
        atomic_init(&peer->given->bytes, 1);
    }
    *message = (struct large_message){peer->given, size};
    if (zmq_msg_init_data(frame, message->bytes, size, free_large, message) != 0) {
        free(message);
        return false;
    }
    peer->given->bytes += size;
    return true;
}

static bool make_body(struct peer *peer, zmq_msg_t *frame, const struct outgoing *message)
{
    const size_t size = message->head.size + message->tail.size;

    if (size >= LARGE_BYTES ? !make_large(peer, frame, size) : zmq_msg_init_size(frame, size) != 0)
        return false;
    char *bytes = zmq_msg_data(frame);
    large_advise(bytes, size);
    if (message->head.size > 0)
        memcpy(bytes, message->head.data, message->head.size);
    if (message->tail.size > 0)
        memcpy(bytes + message->head.size, message->tail.data, message->tail.size);
    return true;
}

static bool send_body(struct peer *peer, const struct outgoing *message)
{
    zmq_msg_t frame;
    int sent;

    /* The message has been begun, and must be ended. */
    if (!make_body(peer, &frame, message)) {
        send_frame(peer, NO_SPAN, 0);
        return false;
    }
    do
        sent = zmq_msg_send(&frame, peer->port->socket.handle, ZMQ_DONTWAIT);
    while (sent < 0 && errno == EINTR);
    (void)zmq_msg_close(&frame);
    return sent >= 0;
}

/* False if the message has to wait. Only the first frame is ever refused for want of room. */
static bool try_send(struct peer *peer, const struct outgoing *message)
{
    const struct span envelope = message->envelope;
    bool sent = true;

    if (in_transit_bytes(peer) >= IN_TRANSIT_MAX_BYTES)
        return false;
    peer->port->socket.stirred = true;
    if (!send_frame(peer, (struct span){peer->id, peer->id_size}, ZMQ_SNDMORE)) {
        peer->unreachable |= errno != EAGAIN;
        return peer->unreachable;
    }
    for (size_t at = 0; at < envelope.size; at += 1 + (uint8_t)envelope.data[at]) {
        const struct span frame = {envelope.data + at + 1, (uint8_t)envelope.data[at]};

        sent &= send_frame(peer, frame, ZMQ_SNDMORE);
    }
    if (!send_body(peer, message) || !sent)
        log_error("%s: a message was lost: %s", peer->connection.origin, zmq_strerror(errno));
    peer->sent_ns = peer->connection.core->now_ns;
    return true;
}

static void send_message(struct peer *peer, const struct outgoing *message)
{
    const struct waiting_message waiting = {message->envelope.size,
                                            message->head.size + message->tail.size};

    peer_mark_dirty(peer);
    if (peer->backlog.size == 0) {
        if (try_send(peer, message))
            return;
        peer->sent_ns = peer->connection.core->now_ns;
    }
    if (buf_reserve(&peer->backlog, sizeof(waiting) + waiting.envelope_size + waiting.body_size) ==
        NULL) {
        peer->unreachable = true;
        return;
    }
    buf_append(&peer->backlog, &waiting, sizeof(waiting));
    buf_append(&peer->backlog, message->envelope.data, message->envelope.size);
    buf_append(&peer->backlog, message->head.data, message->head.size);
    buf_append(&peer->backlog, message->tail.data, message->tail.size);
    connection_set_unsent(&peer->connection, peer->backlog.size);
}

/* Sends what has been packed into the shared buffer, followed by `tail`. */
static void send_packed(struct peer *peer, struct span envelope, struct span tail)
{
    struct buf *head = &peer->port->zeromq->message;

    if (head->failed)
        log_error("%s: a message was lost: out of memory", peer->connection.origin);
    else
        send_message(peer, &(struct outgoing){envelope, buf_span(head), tail});
    if (head->size > LARGE_BYTES)
        buf_release(head);
    buf_clear(head);
}

static void send_answer(struct connection *connection, const struct reply_to *to,
                        const struct wire_error *error, struct span result)
{
    struct peer *peer = peer_of(connection);

    if (rpc_pack_answer(&peer->port->zeromq->message, &peer->port->listener, to, error, &result))
        send_packed(peer, to->envelope, result);
}

static void send_event(struct connection *connection, struct span envelope,
                       const struct event *event)
{
    send_packed(peer_of(connection), envelope, event->notification);
}

static void send_missed(struct connection *connection, struct span envelope, uint64_t count)
{
    struct peer *peer = peer_of(connection);

    message_pack_notice(&peer->port->zeromq->message, "event.missed", count);
    send_packed(peer, envelope, NO_SPAN);
}

static void settle(struct connection *connection)
{
    peer_mark_dirty(peer_of(connection));
}

static const struct connection_ops peer_ops = {
    send_answer, send_event, send_missed, settle, BACKLOG_MAX_BYTES,
};

/* A subscriber that has left is found out only by sending to it, and its events may never come.
 * So whenever the table has doubled, each is told that it has missed no events. */
static void probe_subscribers(struct port *port)
{
    for (struct peer *peer = port->peers; peer != NULL; peer = peer->hh.next)
        if (peer->backlog.size == 0)
            events_probe(&peer->connection);
    port->probe_at = 2 * (size_t)HASH_COUNT(port->peers);
}

static struct peer *peer_create(struct port *port, struct span id)
{
    struct peer *peer = xcalloc(1, sizeof(*peer));

    if (HASH_COUNT(port->peers) >= MAX(port->probe_at, (size_t)FIRST_PROBE_AT))
        probe_subscribers(port);
    connection_begin(&peer->connection, port->zeromq->core, &peer_ops, &port->listener.access,
                     port->listener.spec.endpoint);
    peer->port = port;
    peer->id_size = id.size;
    memcpy(peer->id, id.data, id.size);
    HASH_ADD(hh, port->peers, id, id.size, peer);
    return peer;
}

struct peer *peer_for(struct port *port, struct span id)
{
    struct peer *peer = port->last_peer;

    id.size = MIN(id.size, (size_t)ROUTING_ID_MAX);
    if (peer == NULL || peer->id_size != id.size || memcmp(peer->id, id.data, id.size) != 0)
        HASH_FIND(hh, port->peers, id.data, id.size, peer);
    if (peer == NULL)
        peer = peer_create(port, id);
    peer->connection.gone = peer->unreachable = false; /* it may have come back under its old id */
    port->last_peer = peer;
    peer_mark_dirty(peer);
    return peer;
}

bool peer_admits(struct peer *peer)
{
    if (peer->connection.congested) {
        peer->connection.core->discarded++;
        if (!peer->discarding)
            log_warning("%s: discarding the requests of a peer with %s of answers unread",
                        peer->connection.origin, text_size(peer->backlog.size).text);
    }
    peer->discarding = peer->connection.congested;
    return !peer->discarding;
}

void peer_close(struct peer *peer)
{
    buf_release(&peer->backlog);
    cancel_connection(&peer->connection);
    peer->unreachable = false;
    peer_mark_dirty(peer);
}

static void send_backlog(struct peer *peer)
{
    struct buf *backlog = &peer->backlog;
    struct waiting_message waiting;

    while (backlog->size > 0 && !peer->unreachable) {
        memcpy(&waiting, backlog->data, sizeof(waiting));
        const struct span envelope = {backlog->data + sizeof(waiting), waiting.envelope_size};
        const struct span body = {envelope.data + envelope.size, waiting.body_size};
        if (!try_send(peer, &(struct outgoing){envelope, body}))
            break;
        buf_consume(backlog, sizeof(waiting) + envelope.size + waiting.body_size);
    }
    if (backlog->size == 0)
        buf_release(backlog);
    connection_set_unsent(&peer->connection, backlog->size);
    events_catch_up(&peer->connection);
}

static void peer_destroy(struct peer *peer)
{
    if (peer->port->last_peer == peer)
        peer->port->last_peer = NULL;
    HASH_DELETE(hh, peer->port->peers, peer);
    if (peer->given != NULL)
        in_transit_drop(peer->given, 1);
    free(peer);
}

void peer_flush(struct peer *peer)
{
    const struct core *core = peer->connection.core;
    bool is_stuck = core->now_ns - peer->sent_ns > core->settings.send_timeout_ns;

    if (peer->backlog.size > 0 && is_stuck) {
        log_warning(
            "%s: dropping the answers of a peer that has read nothing for %s (send_timeout)",
            peer->connection.origin, text_duration(core->settings.send_timeout_ns).text);
        peer_close(peer);
    }
    if (peer->backlog.size > 0)
        send_backlog(peer);
    if (peer->unreachable)
        peer_close(peer);
    if (peer->backlog.size > 0 ||
        (in_transit_bytes(peer) > 0 && !is_stuck && !peer->connection.gone))
        return;

    TAILQ_REMOVE(&peer->port->zeromq->dirty, peer, dirty_entry);
    peer->dirty = false;
    if (peer->connection.request_count == 0 && peer->connection.subscriber_count == 0)
        peer_destroy(peer);
}
