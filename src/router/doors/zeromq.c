/* zeromq.c: the ZeroMQ sockets and their input. Owns the context, and so the router's only other
 * threads. */
#include "router/doors/zeromq.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"

/* libzmq drops a peer whose frame is over its limit, without a word. Up to this much past
 * max_message, the message is taken in so that it can be answered `too_large`. */
#define OVERSIZE_BYTES (256 * MIB)
#define RETRY_NS (10 * MILLISECOND)
#define LINGER_NS SECOND

#define KEY_REFUSAL "this client's CURVE key is no longer among `clients`"

enum {
    MESSAGES_PER_TURN = 32, /* few enough that workers start on a burst while the rest is read */
    ENVELOPE_MAX = 4096,
    QUEUED_MESSAGES = 1000, /* in libzmq, for each peer and each way */
};

static void stir(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    CONTAINER_OF(watcher, struct zsocket, watcher)->stirred = true;
}

static bool set_int(struct zsocket *socket, int option, int value)
{
    return zmq_setsockopt(socket->handle, option, &value, sizeof(value)) == 0;
}

static bool zsocket_open(struct zeromq *zeromq, struct zsocket *socket, int type)
{
    size_t size = sizeof(int);
    int fd;

    socket->handle = zmq_socket(zeromq->context, type);
    if (socket->handle == NULL || !set_int(socket, ZMQ_LINGER, 0) ||
        zmq_getsockopt(socket->handle, ZMQ_FD, &fd, &size) != 0)
        return false;
    socket->stirred = true;
    ev_io_init(&socket->watcher, stir, fd, EV_READ);
    ev_io_start(zeromq->loop, &socket->watcher);
    return true;
}

static void zsocket_close(struct zeromq *zeromq, struct zsocket *socket, int64_t deadline_ns)
{
    if (socket->handle == NULL)
        return;
    ev_io_stop(zeromq->loop, &socket->watcher);
    (void)set_int(socket, ZMQ_LINGER, clock_poll_ms(deadline_ns)); /* or else it stays 0 */
    (void)zmq_close(socket->handle);
    socket->handle = NULL;
}

/* Settles `stirred`: it stays set only while input is waiting. */
static bool zsocket_has_input(struct zsocket *socket)
{
    size_t size = sizeof(int);
    int events = 0;

    if (socket->stirred && zmq_getsockopt(socket->handle, ZMQ_EVENTS, &events, &size) == 0)
        socket->stirred = (events & ZMQ_POLLIN) != 0;
    return socket->stirred;
}

static void wake_for_retry(UNUSED struct core *core, UNUSED struct timer *timer)
{
    /* Every turn ends in zeromq_flush, so it is enough that there is one. */
}

struct zeromq *zeromq_create(struct core *core, struct ev_loop *loop)
{
    struct zeromq *zeromq = xcalloc(1, sizeof(*zeromq));

    zeromq->core = core;
    zeromq->loop = loop;
    zeromq->retry_timer.fire = wake_for_retry;
    TAILQ_INIT(&zeromq->dirty);
    zeromq->context = zmq_ctx_new();
    /* Before any listener: with nobody to ask, libzmq lets every CURVE client in. */
    if (zeromq->context == NULL || !zsocket_open(zeromq, &zeromq->zap, ZMQ_REP) ||
        zmq_bind(zeromq->zap.handle, "inproc://zeromq.zap.01") != 0) {
        log_error("cannot start ZeroMQ: %s", zmq_strerror(errno));
        zeromq_destroy(&zeromq, 0);
    }
    return zeromq;
}

void zeromq_destroy(struct zeromq **zeromqp, int64_t deadline_ns)
{
    struct zeromq *zeromq = *zeromqp;
    struct port *port;

    if (zeromq == NULL)
        return;
    *zeromqp = NULL;
    SLIST_FOREACH (port, &zeromq->ports, entry)
        for (struct peer *peer = port->peers; peer != NULL; peer = peer->hh.next)
            peer_close(peer);
    zeromq_flush(zeromq);
    while ((port = SLIST_FIRST(&zeromq->ports)) != NULL) {
        SLIST_REMOVE_HEAD(&zeromq->ports, entry);
        zsocket_close(zeromq, &port->socket, deadline_ns);
        listener_release(&port->listener);
        explicit_bzero(port->secret_key, sizeof(port->secret_key));
        free(port);
    }
    zsocket_close(zeromq, &zeromq->zap, 0);
    if (zeromq->context != NULL)
        (void)zmq_ctx_term(zeromq->context); /* bounded by the lingers; the process ends next */
    timer_stop(&zeromq->core->timers, &zeromq->retry_timer);
    buf_release(&zeromq->envelope);
    buf_release(&zeromq->message);
    free(zeromq);
}

static bool require_curve(struct port *port)
{
    struct zsocket *socket = &port->socket;

    return set_int(socket, ZMQ_CURVE_SERVER, 1) &&
           zmq_setsockopt(socket->handle, ZMQ_CURVE_SECRETKEY, port->secret_key, CURVE_KEY_BYTES) ==
               0 &&
           zmq_setsockopt(socket->handle, ZMQ_ZAP_DOMAIN, port->zap_domain,
                          strlen(port->zap_domain)) == 0;
}

/* No ZMTP heartbeats: with them libzmq 4.3 aborts when a peer dies while its queue is full. */
static bool configure(struct port *port)
{
    struct zsocket *socket = &port->socket;

    port->frame_max = (int64_t)(port->zeromq->core->settings.max_message + OVERSIZE_BYTES);
    port->curve = port->listener.spec.curve;
    memcpy(port->secret_key, port->listener.spec.secret_key, CURVE_KEY_BYTES);
    return set_int(socket, ZMQ_ROUTER_MANDATORY, 1) && set_int(socket, ZMQ_ROUTER_HANDOVER, 1) &&
           set_int(socket, ZMQ_SNDHWM, QUEUED_MESSAGES) &&
           set_int(socket, ZMQ_RCVHWM, QUEUED_MESSAGES) && set_int(socket, ZMQ_TCP_KEEPALIVE, 1) &&
           zmq_setsockopt(socket->handle, ZMQ_MAXMSGSIZE, &port->frame_max,
                          sizeof(port->frame_max)) == 0 &&
           (!port->curve || require_curve(port));
}

struct listener *zeromq_add_port(struct zeromq *zeromq, const struct listener_spec *spec,
                                 struct span body)
{
    struct port *port = xcalloc(1, sizeof(*port));

    listener_init(&port->listener, spec, body);
    port->zeromq = zeromq;
    (void)snprintf(port->zap_domain, sizeof(port->zap_domain), "%u", (unsigned)spec->number);
    SLIST_INSERT_HEAD(&zeromq->ports, port, entry);
    return &port->listener;
}

static bool socket_fits(const struct port *port)
{
    const struct listener_spec *spec = &port->listener.spec;

    return port->socket.handle != NULL && port->curve == spec->curve &&
           memcmp(port->secret_key, spec->secret_key, CURVE_KEY_BYTES) == 0 &&
           port->zeromq->core->settings.max_message <= (uint64_t)port->frame_max;
}

/* Its peers are told of their calls first. They then connect again by themselves. */
static void close_socket(struct port *port)
{
    for (struct peer *peer = port->peers; peer != NULL; peer = peer->hh.next) {
        cancel_all(&peer->connection, "a reload has changed this listener; connect again");
        peer_close(peer);
    }
    zsocket_close(port->zeromq, &port->socket, port->zeromq->core->now_ns + LINGER_NS);
}

/* libzmq cannot hang up on one peer, so each of its later messages is refused instead. */
static void drop_revoked_peers(struct port *port)
{
    for (struct peer *peer = port->peers; peer != NULL; peer = peer->hh.next) {
        if (zap_lists_key(&port->listener, peer->key))
            continue;
        cancel_all(&peer->connection, KEY_REFUSAL);
        peer_mark_dirty(peer);
    }
}

bool zeromq_listen(struct listener *listener, int *fd)
{
    struct port *port = CONTAINER_OF(listener, struct port, listener);
    const struct listener_spec *spec = &listener->spec;

    zap_sort_keys(listener);
    if (socket_fits(port)) {
        if (port->curve)
            drop_revoked_peers(port);
        return true;
    }
    close_socket(port);
    /* With ZMQ_USE_FD, the address only names the transport. */
    if (zsocket_open(port->zeromq, &port->socket, ZMQ_ROUTER) && configure(port) &&
        set_int(&port->socket, ZMQ_USE_FD, *fd) &&
        zmq_bind(port->socket.handle, spec->tcp ? "tcp://127.0.0.1:1" : "ipc://@mwpool") == 0) {
        *fd = -1;
        return true;
    }
    log_error("cannot listen on %s: %s", spec->endpoint, zmq_strerror(errno));
    return false;
}

static struct span span_of_frame(zmq_msg_t *frame)
{
    return (struct span){zmq_msg_data(frame), zmq_msg_size(frame)};
}

/* Leaves the last frame in `frame`. False if the others are too many or too long to send back. */
static bool receive_rest(struct port *port, zmq_msg_t *frame)
{
    struct buf *envelope = &port->zeromq->envelope;
    bool fits = true;

    buf_clear(envelope);
    /* A message arrives whole, so once its first frame is here only a signal can delay the rest. */
    for (;;) {
        if (zmq_msg_recv(frame, port->socket.handle, ZMQ_DONTWAIT) < 0) {
            if (errno == EINTR)
                continue;
            return false;
        }
        if (!zmq_msg_more(frame))
            return fits && !envelope->failed;
        const struct span bytes = span_of_frame(frame);
        const uint8_t size = (uint8_t)bytes.size;
        fits = fits && bytes.size <= UINT8_MAX && envelope->size + bytes.size < ENVELOPE_MAX;
        if (fits) {
            buf_append(envelope, &size, sizeof(size));
            buf_append(envelope, bytes.data, bytes.size);
        }
    }
}

static bool receive_one(struct port *port, zmq_msg_t *frame)
{
    if (zmq_msg_recv(frame, port->socket.handle, ZMQ_DONTWAIT) < 0)
        return false;
    /* It may have been sent after this turn began, and its deadlines must not count from before. */
    port->zeromq->core->now_ns = clock_now_ns();

    struct peer *peer = peer_for(port, span_of_frame(frame));
    const bool fits = receive_rest(port, frame);
    const struct arrival arrival = {&peer->connection, &port->listener,
                                    fits ? buf_span(&port->zeromq->envelope) : NO_SPAN,
                                    span_of_frame(frame)};

    if (!peer_admits(peer))
        return true;
    if (port->curve && !(zap_key_of(frame, peer->key) && zap_lists_key(&port->listener, peer->key)))
        rpc_refuse(&arrival, MW_DENIED, KEY_REFUSAL);
    else if (!fits)
        rpc_refuse(&arrival, MW_TOO_LARGE,
                   "the frames before the message are too many or too long");
    else
        rpc_take_framed(&arrival);
    return true;
}

static void receive_batch(struct port *port)
{
    const struct core *core = port->zeromq->core;
    const uint64_t effort = core->effort;
    zmq_msg_t frame;

    (void)zmq_msg_init(&frame); /* documented never to fail */
    for (int i = 0; i < MESSAGES_PER_TURN && !core_wants_a_break(core, effort); i++)
        if (!receive_one(port, &frame))
            break;
    (void)zmq_msg_close(&frame);
}

bool zeromq_retire(struct listener *listener)
{
    struct port *port = CONTAINER_OF(listener, struct port, listener);

    for (struct peer *peer = port->peers; peer != NULL; peer = peer->hh.next)
        peer_mark_dirty(peer);
    if (port->peers != NULL)
        return false;
    SLIST_REMOVE(&port->zeromq->ports, port, port, entry);
    zsocket_close(port->zeromq, &port->socket, port->zeromq->core->now_ns + LINGER_NS);
    listener_release(listener);
    explicit_bzero(port->secret_key, sizeof(port->secret_key));
    free(port);
    return true;
}

void zeromq_receive(struct zeromq *zeromq)
{
    struct port *port;

    if (zeromq->zap.stirred)
        zap_serve(zeromq);
    SLIST_FOREACH (port, &zeromq->ports, entry)
        if (port->socket.stirred)
            receive_batch(port);
}

bool zeromq_flush(struct zeromq *zeromq)
{
    struct core *core = zeromq->core;
    bool has_input = zsocket_has_input(&zeromq->zap);
    struct peer *next;
    struct port *port;

    for (struct peer *peer = TAILQ_FIRST(&zeromq->dirty); peer != NULL; peer = next) {
        next = TAILQ_NEXT(peer, dirty_entry);
        peer_flush(peer);
    }
    /* libzmq wakes us when a peer has room again, but not when it has let go of a large message. */
    if (!TAILQ_EMPTY(&zeromq->dirty))
        timer_hasten(&core->timers, &zeromq->retry_timer, core->now_ns + RETRY_NS);
    SLIST_FOREACH (port, &zeromq->ports, entry)
        has_input |= zsocket_has_input(&port->socket);
    return has_input;
}

bool zeromq_has_unsent(const struct zeromq *zeromq)
{
    const struct peer *peer;

    TAILQ_FOREACH (peer, &zeromq->dirty, dirty_entry)
        if (peer->backlog.size > 0)
            return true;
    return false;
}
