/* zeromq_outbox.c: send to one ZeroMQ peer. libzmq counts its queues in messages, so the bound in
 * bytes is kept here: first on what libzmq holds, then on a backlog. */
#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/alloc.h"
#include "base/block.h"
#include "base/large.h"
#include "base/text.h"
#include "router/doors/zeromq.h"

#define CONGESTED_BYTES (64 * MIB)
#define IN_TRANSIT_MAX_BYTES (32 * MIB)
#define TRACK_EVERY_BYTES (8 * KIB)
#define FRAME_BYTES sizeof(zmq_msg_t) /* the least that libzmq spends on one */

/* With CURVE, libzmq makes a copy of the message that it is writing. Smaller ones are ignored. */
#define LARGE_COPY_BYTES (64 * KIB)

/* How long others wait for a peer that sits on its copy of an event. Past that the copy is one more
 * thing that a stalled peer holds, which a sweep bounds. */
#define PACED_PATIENCE_NS (2 * SECOND)

/* libzmq does not say when it has let go of a message. */
#define RETRY_MIN_NS MILLISECOND
#define RETRY_MAX_NS (100 * MILLISECOND)

/* Shared with libzmq's thread, which may let go of a message after its peer has gone. */
struct in_transit {
    _Atomic size_t bytes; /* plus one while the peer can be reached */
    _Atomic size_t shared_bytes;
};

/* Messages leave libzmq in order, so one stands for the small ones before it too. */
struct tracked_message {
    struct in_transit *account;
    size_t weight;
    struct block *block; /* or its bytes follow */
    char bytes[];
};

/* A message's last frame is its head and then its tail, or else all of a block. */
struct outgoing {
    struct span envelope;
    struct span head;
    struct span tail;
    struct block *block;
};

/* Ahead of each message in a backlog. */
struct waiting_message {
    size_t envelope_size;
    size_t body_size;
    struct block *block;
};

static struct peer *peer_of(struct connection *connection)
{
    return CONTAINER_OF(connection, struct peer, connection);
}

static size_t shared_size(const struct block *block)
{
    return block != NULL ? block->bytes.size : 0;
}

static void mark_dirty(struct peer *peer)
{
    if (peer->dirty)
        return;
    peer->dirty = true;
    TAILQ_INSERT_TAIL(&peer->port->zeromq->dirty, peer, dirty_entry);
}

static size_t in_transit_bytes(const struct outbox *outbox)
{
    return outbox->given != NULL ? outbox->given->bytes - 1 : 0;
}

static size_t unsent_bytes(const struct outbox *outbox)
{
    return in_transit_bytes(outbox) + outbox->backlog.size + outbox->shared_bytes;
}

size_t outbox_own_bytes(const struct peer *peer)
{
    const struct outbox *outbox = &peer->outbox;
    const size_t shared = outbox->given != NULL ? outbox->given->shared_bytes : 0;
    const size_t given = in_transit_bytes(outbox); /* which may have fallen meanwhile */
    const size_t own = given - MIN(shared, given) + outbox->backlog.size;

    return own - MIN(peer->connection.copied_bytes, own) + outbox->encrypted_bytes;
}

static void in_transit_drop(struct in_transit *account, size_t bytes)
{
    if (atomic_fetch_sub(&account->bytes, bytes) == bytes)
        free(account);
}

static void free_tracked(UNUSED void *data, void *hint)
{
    struct tracked_message *message = hint;

    message->account->shared_bytes -= shared_size(message->block);
    in_transit_drop(message->account, message->weight);
    block_release(&message->block);
    free(message);
}

static bool make_tracked(struct outbox *outbox, zmq_msg_t *frame, size_t size, struct block *block)
{
    struct tracked_message *message = xmalloc(sizeof(*message) + size);

    if (outbox->given == NULL) {
        outbox->given = xcalloc(1, sizeof(*outbox->given));
        outbox->given->bytes = 1;
    }
    *message = (struct tracked_message){outbox->given, outbox->untracked_bytes,
                                        block != NULL ? block_hold(block) : NULL};
    outbox->given->bytes += message->weight;
    outbox->given->shared_bytes += shared_size(block);
    outbox->tracked_bytes += message->weight;
    outbox->untracked_bytes = 0;
    if (zmq_msg_init_data(frame, block != NULL ? block->bytes.data : message->bytes,
                          size + shared_size(block), free_tracked, message) == 0)
        return true;
    free_tracked(NULL, message);
    return false;
}

static bool make_body(struct outbox *outbox, zmq_msg_t *frame, const struct outgoing *message)
{
    const size_t size = message->head.size + message->tail.size;

    outbox->untracked_bytes += FRAME_BYTES + size + shared_size(message->block);
    const bool is_tracked = outbox->untracked_bytes >= TRACK_EVERY_BYTES ||
                            message->block != NULL || outbox->encrypted_bytes > 0;
    if (is_tracked ? !make_tracked(outbox, frame, size, message->block)
                   : zmq_msg_init_size(frame, size) != 0)
        return false;
    char *bytes = zmq_msg_data(frame);
    large_advise(bytes, size);
    if (message->head.size > 0)
        memcpy(bytes, message->head.data, message->head.size);
    if (message->tail.size > 0)
        memcpy(bytes + message->head.size, message->tail.data, message->tail.size);
    return true;
}

/* All that follows the routing id, none of which is ever refused for want of room. */
static bool send_frames(struct peer *peer, const struct outgoing *message)
{
    struct zsocket *socket = &peer->port->socket;
    const struct span envelope = message->envelope;
    bool whole = true;
    zmq_msg_t body;
    int sent;

    for (size_t at = 0; at < envelope.size; at += 1 + (uint8_t)envelope.data[at]) {
        const struct span frame = {envelope.data + at + 1, (uint8_t)envelope.data[at]};

        whole &= zsocket_send(socket, frame, ZMQ_SNDMORE);
        peer->outbox.untracked_bytes += FRAME_BYTES + frame.size;
    }
    if (!make_body(&peer->outbox, &body, message)) {
        (void)zsocket_send(socket, NO_SPAN, 0); /* the message has been begun, and must be ended */
        return false;
    }
    do
        sent = zmq_msg_send(&body, socket->handle, ZMQ_DONTWAIT);
    while (sent < 0 && errno == EINTR);
    (void)zmq_msg_close(&body);
    return whole && sent >= 0;
}

static bool others_wait_for_copies(const struct zeromq *zeromq)
{
    return zeromq->core->now_ns - zeromq->paced_wanted_ns < RETRY_MAX_NS;
}

/* An event may have thousands of subscribers, so it is encrypted for only some at a time. */
static bool may_encrypt_event(struct peer *peer, size_t size)
{
    struct zeromq *zeromq = peer->port->zeromq;
    const size_t others = zeromq->paced_bytes - peer->outbox.paced_bytes;
    const bool fits = others == 0 || others + size <= budget_bytes(zeromq) / 8;

    if (peer->outbox.paced_bytes > 0 || peer->outbox.yields)
        return fits && !others_wait_for_copies(zeromq);
    if (!fits) {
        zeromq->paced_wanted_ns = zeromq->core->now_ns;
        if (in_transit_bytes(&peer->outbox) == 0)
            peer->outbox.moved_ns = zeromq->core->now_ns; /* the wait is not its fault */
    }
    return fits;
}

static void set_paced(struct peer *peer, size_t bytes)
{
    peer->port->zeromq->paced_bytes += bytes - peer->outbox.paced_bytes;
    peer->outbox.paced_bytes = bytes;
}

/* False if the message has to wait. */
static bool try_send(struct peer *peer, const struct outgoing *message)
{
    struct outbox *outbox = &peer->outbox;
    const size_t size = message->head.size + message->tail.size + shared_size(message->block);
    const bool is_copied = peer->port->curve && size >= LARGE_COPY_BYTES;

    if (in_transit_bytes(outbox) >= IN_TRANSIT_MAX_BYTES ||
        (is_copied && message->block != NULL && !may_encrypt_event(peer, size)))
        return false;
    if (!zsocket_send(&peer->port->socket, (struct span){peer->id, peer->id_size}, ZMQ_SNDMORE)) {
        outbox->failed |= errno != EAGAIN;
        return outbox->failed;
    }
    if (!send_frames(peer, message)) {
        log_error("%s: cutting off a peer that a message could not be sent to: %s",
                  peer->connection.origin, zmq_strerror(errno));
        outbox->failed = true;
    }
    if (is_copied) {
        outbox->encrypted_bytes = MAX(outbox->encrypted_bytes, size);
        outbox->encrypted_until = outbox->tracked_bytes;
    }
    if (is_copied && message->block != NULL) {
        set_paced(peer, MAX(outbox->paced_bytes, size));
        outbox->paced_until = outbox->tracked_bytes;
    }
    return true;
}

static void add_to_backlog(struct outbox *outbox, const struct outgoing *message)
{
    const struct waiting_message waiting = {
        message->envelope.size, message->head.size + message->tail.size, message->block};

    if (buf_reserve(&outbox->backlog,
                    sizeof(waiting) + waiting.envelope_size + waiting.body_size) == NULL) {
        outbox->failed = true;
        return;
    }
    buf_append(&outbox->backlog, &waiting, sizeof(waiting));
    buf_append(&outbox->backlog, message->envelope.data, message->envelope.size);
    buf_append(&outbox->backlog, message->head.data, message->head.size);
    buf_append(&outbox->backlog, message->tail.data, message->tail.size);
    if (message->block != NULL)
        outbox->shared_bytes += shared_size(block_hold(message->block));
}

static struct outgoing first_waiting(const struct outbox *outbox)
{
    const char *envelope = outbox->backlog.data + sizeof(struct waiting_message);
    struct waiting_message waiting;

    memcpy(&waiting, outbox->backlog.data, sizeof(waiting));
    return (struct outgoing){{envelope, waiting.envelope_size},
                             {envelope + waiting.envelope_size, waiting.body_size},
                             .block = waiting.block};
}

static void drop_first(struct outbox *outbox)
{
    struct outgoing first = first_waiting(outbox);

    outbox->shared_bytes -= shared_size(first.block);
    block_release(&first.block);
    buf_consume(&outbox->backlog,
                sizeof(struct waiting_message) + first.envelope.size + first.head.size);
    if (outbox->backlog.size == 0)
        buf_release(&outbox->backlog);
}

static void send_message(struct peer *peer, const struct outgoing *message)
{
    struct outbox *outbox = &peer->outbox;

    /* Nothing may follow a message that was lost, or a stream would have a gap. */
    if (!peer->owns_id || outbox->failed)
        return;
    mark_dirty(peer);
    if (unsent_bytes(outbox) + outbox->encrypted_bytes == 0)
        outbox->moved_ns = peer->connection.core->now_ns;
    if (outbox->backlog.size > 0 || !try_send(peer, message))
        add_to_backlog(outbox, message);
    connection_set_unsent(&peer->connection, unsent_bytes(outbox));
}

/* Sends what has been packed into the door's buffer, followed by `tail`. */
static void send_packed(struct peer *peer, struct span envelope, struct span tail)
{
    struct buf *head = &peer->port->zeromq->message;

    if (head->failed) {
        peer->outbox.failed = true;
        mark_dirty(peer);
    } else {
        send_message(peer, &(struct outgoing){envelope, buf_span(head), tail});
    }
    if (head->size > TRACK_EVERY_BYTES)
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

static void send_item(struct connection *connection, const struct reply_to *to, struct span item)
{
    struct peer *peer = peer_of(connection);

    message_pack_item_head(&peer->port->zeromq->message, to->msgid);
    send_packed(peer, to->envelope, item);
}

static void send_missed(struct connection *connection, struct span envelope, uint64_t count)
{
    struct peer *peer = peer_of(connection);

    message_pack_notice(&peer->port->zeromq->message, "event.missed", count);
    send_packed(peer, envelope, NO_SPAN);
}

static void send_event(struct connection *connection, struct span envelope,
                       const struct event *event)
{
    struct peer *peer = peer_of(connection);

    send_message(peer,
                 &(struct outgoing){envelope, event->block == NULL ? event->notification : NO_SPAN,
                                    .block = event->block});
    /* libzmq shows that its copy has gone only by taking up another message. */
    if (peer->port->curve && shared_size(event->block) >= LARGE_COPY_BYTES)
        send_missed(connection, envelope, 0);
}

static void settle(UNUSED struct connection *connection)
{
    /* A peer that has ended is destroyed by a sweep. */
}

const struct connection_ops peer_ops = {
    send_answer, send_item, send_event, send_missed, settle, CONGESTED_BYTES,
};

/* Only the kernel shows whether a large message is on its way out. */
static void note_progress(struct peer *peer)
{
    struct outbox *outbox = &peer->outbox;
    const size_t released = outbox->tracked_bytes - in_transit_bytes(outbox);
    const int64_t now_ns = peer->connection.core->now_ns;
    int queued = 0;

    (void)ioctl(peer->fd, SIOCOUTQ, &queued); /* fails only for a listening socket */
    outbox->yields = outbox->paced_bytes > 0;
    if (queued != outbox->kernel_bytes || released != outbox->released_bytes)
        outbox->moved_ns = now_ns;
    if (released > outbox->paced_until || now_ns - outbox->moved_ns > PACED_PATIENCE_NS)
        set_paced(peer, 0);
    /* Nothing need follow an answer, so its copy is taken to have gone once the socket is idle. */
    if (outbox->paced_bytes == 0 &&
        (released > outbox->encrypted_until || (released == outbox->tracked_bytes && queued == 0)))
        outbox->encrypted_bytes = 0;
    outbox->kernel_bytes = queued;
    outbox->released_bytes = released;
}

static void retry(UNUSED struct core *core, struct timer *timer)
{
    struct peer *peer = CONTAINER_OF(timer, struct peer, outbox.retry_timer);

    note_progress(peer);
    mark_dirty(peer);
}

void outbox_begin(struct peer *peer)
{
    peer->outbox.retry_timer.fire = retry;
}

void outbox_end(struct peer *peer)
{
    struct outbox *outbox = &peer->outbox;

    while (outbox->backlog.size > 0)
        drop_first(outbox);
    buf_release(&outbox->backlog);
    if (outbox->given != NULL)
        in_transit_drop(outbox->given, 1);
    outbox->given = NULL;
    outbox->encrypted_bytes = 0;
    set_paced(peer, 0);
    timer_stop(&peer->connection.core->timers, &outbox->retry_timer);
    if (peer->dirty)
        TAILQ_REMOVE(&peer->port->zeromq->dirty, peer, dirty_entry);
    peer->dirty = false;
    connection_set_unsent(&peer->connection, 0);
}

static void wait_for_reader(struct peer *peer)
{
    struct core *core = peer->connection.core;
    const struct outbox *outbox = &peer->outbox;
    const int64_t idle_ns = core->now_ns - outbox->moved_ns;

    if (idle_ns > core->settings.send_timeout_ns) {
        log_warning("%s: cutting off a peer that has read nothing for %s (send_timeout)",
                    peer->connection.origin, text_duration(core->settings.send_timeout_ns).text);
        peer_cut_off(peer);
    } else {
        timer_set(&core->timers, &peer->outbox.retry_timer,
                  core->now_ns + CLAMP(idle_ns / 4, RETRY_MIN_NS, RETRY_MAX_NS));
    }
}

static void flush(struct peer *peer)
{
    struct outbox *outbox = &peer->outbox;

    while (outbox->backlog.size > 0 && !outbox->failed) {
        const struct outgoing first = first_waiting(outbox);

        if (!try_send(peer, &first))
            break;
        drop_first(outbox);
    }
    connection_set_unsent(&peer->connection, unsent_bytes(outbox));
    events_catch_up(&peer->connection);
    if (outbox->failed)
        peer_cut_off(peer);
    else if (outbox->retry_timer.place == 0 &&
             peer->connection.unsent_bytes + outbox->encrypted_bytes > 0)
        wait_for_reader(peer);
}

void outbox_flush(struct zeromq *zeromq)
{
    struct peer *peer;

    while ((peer = TAILQ_FIRST(&zeromq->dirty)) != NULL) {
        TAILQ_REMOVE(&zeromq->dirty, peer, dirty_entry);
        peer->dirty = false;
        flush(peer);
    }
}
