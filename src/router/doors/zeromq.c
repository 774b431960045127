/* zeromq.c: open and close the ZeroMQ sockets. Owns the context, and so the router's only other
 * threads. */
#include "router/doors/zeromq.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/fd.h"

/* libzmq drops a peer whose frame is over its limit, without a word. Up to this much past
 * max_message, the message is taken in so that it can be answered `too_large`. */
#define OVERSIZE_BYTES (256 * MIB)
#define LINGER_NS SECOND

enum {
    QUEUED_MESSAGES = 1000, /* in libzmq, to each peer */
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
    socket->stirred = false;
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

bool zsocket_receive(struct zsocket *socket, zmq_msg_t *frame)
{
    int size;

    do
        size = zmq_msg_recv(frame, socket->handle, ZMQ_DONTWAIT);
    while (size < 0 && errno == EINTR);
    return size >= 0;
}

bool zsocket_send(struct zsocket *socket, struct span frame, int flags)
{
    int sent;

    socket->stirred = true;
    do
        sent = zmq_send(socket->handle, frame.data, frame.size, flags | ZMQ_DONTWAIT);
    while (sent < 0 && errno == EINTR);
    return sent >= 0;
}

/* Whoever knew a peer's routing id could present it, and so take that peer's answers. libzmq counts
 * the ids of its own making up from rand(). */
static bool make_ids_secret(struct zeromq *zeromq)
{
    uint64_t bits[2];

    if (getrandom(bits, sizeof(bits), 0) != (ssize_t)sizeof(bits))
        return false;
    zeromq->secret = bits[0];
    srand((unsigned)bits[1]);
    return true;
}

struct zeromq *zeromq_create(struct core *core, struct ev_loop *loop)
{
    struct zeromq *zeromq = xcalloc(1, sizeof(*zeromq));

    zeromq->core = core;
    zeromq->loop = loop;
    TAILQ_INIT(&zeromq->silent);
    TAILQ_INIT(&zeromq->dirty);
    budget_begin(zeromq);
    zeromq->spare_fd = eventfd(0, EFD_CLOEXEC);
    zeromq->context = zmq_ctx_new();
    /* Before any listener: with nobody to ask, libzmq lets every CURVE client in. */
    if (zeromq->spare_fd < 0 || zeromq->context == NULL || !make_ids_secret(zeromq) ||
        !zsocket_open(zeromq, &zeromq->zap, ZMQ_ROUTER) ||
        zmq_bind(zeromq->zap.handle, "inproc://zeromq.zap.01") != 0) {
        log_error("cannot start ZeroMQ: %s", zmq_strerror(errno));
        zeromq_destroy(&zeromq, 0);
    }
    return zeromq;
}

/* The connections stay open until libzmq has written what it holds, or until the deadline. */
static void close_socket(struct port *port, int64_t deadline_ns)
{
    struct peer *peer;

    if (port->monitor.handle != NULL) {
        /* In this order: libzmq's thread waits for a report to be taken, and holds a lock then. */
        port_read_monitor(port);
        (void)zmq_socket_monitor(port->socket.handle, NULL, 0);
    }
    zsocket_close(port->zeromq, &port->monitor, 0);
    TAILQ_FOREACH (peer, &port->peers, entry)
        peer_end(peer);
    zsocket_close(port->zeromq, &port->socket, deadline_ns);
    port->skipping = false;
}

static void port_destroy(struct port *port, int64_t deadline_ns)
{
    struct peer *peer;

    close_socket(port, deadline_ns);
    while ((peer = TAILQ_FIRST(&port->peers)) != NULL)
        peer_destroy(peer);
    fd_close(&port->fd);
    listener_release(&port->listener);
    explicit_bzero(port->secret_key, sizeof(port->secret_key));
    free(port);
}

void zeromq_destroy(struct zeromq **zeromqp, int64_t deadline_ns)
{
    struct zeromq *zeromq = *zeromqp;
    struct port *port;

    if (zeromq == NULL)
        return;
    *zeromqp = NULL;
    while ((port = SLIST_FIRST(&zeromq->ports)) != NULL) {
        SLIST_REMOVE_HEAD(&zeromq->ports, entry);
        port_destroy(port, deadline_ns);
    }
    zap_release(zeromq);
    zsocket_close(zeromq, &zeromq->zap, 0);
    if (zeromq->context != NULL)
        (void)zmq_ctx_term(zeromq->context); /* bounded by the lingers; the process ends next */
    timer_stop(&zeromq->core->timers, &zeromq->budget.timer);
    fd_close(&zeromq->spare_fd);
    buf_release(&zeromq->envelope);
    buf_release(&zeromq->message);
    free(zeromq);
}

static bool require_curve(struct port *port)
{
    struct zsocket *socket = &port->socket;

    return set_int(socket, ZMQ_CURVE_SERVER, 1) &&
           zmq_setsockopt(socket->handle, ZMQ_CURVE_SECRETKEY, port->secret_key, CURVE_KEY_BYTES) ==
               0;
}

/* libzmq 4.3 aborts over a heartbeat, the peer's or its own, on a connection that failed while it
 * was not being read. So it sends none, and has no limit at which to stop reading. */
static bool configure(struct port *port)
{
    struct zsocket *socket = &port->socket;

    port->frame_max = (int64_t)(port->zeromq->core->settings.max_message + OVERSIZE_BYTES);
    port->curve = port->listener.spec.curve;
    memcpy(port->secret_key, port->listener.spec.secret_key, CURVE_KEY_BYTES);
    return set_int(socket, ZMQ_ROUTER_MANDATORY, 1) && set_int(socket, ZMQ_ROUTER_HANDOVER, 1) &&
           set_int(socket, ZMQ_SNDHWM, QUEUED_MESSAGES) && set_int(socket, ZMQ_RCVHWM, 0) &&
           set_int(socket, ZMQ_TCP_KEEPALIVE, 1) &&
           zmq_setsockopt(socket->handle, ZMQ_MAXMSGSIZE, &port->frame_max,
                          sizeof(port->frame_max)) == 0 &&
           zmq_setsockopt(socket->handle, ZMQ_ZAP_DOMAIN, port->zap_domain,
                          strlen(port->zap_domain)) == 0 &&
           (!port->curve || require_curve(port));
}

struct listener *zeromq_add_port(struct zeromq *zeromq, const struct listener_spec *spec,
                                 struct span body, int fd)
{
    struct port *port = xcalloc(1, sizeof(*port));

    listener_init(&port->listener, spec, body);
    port->zeromq = zeromq;
    port->fd = fd;
    TAILQ_INIT(&port->peers);
    TAILQ_INIT(&port->arrivals);
    TAILQ_INIT(&port->departed);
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

static bool open_monitor(struct port *port)
{
    char address[48];

    (void)snprintf(address, sizeof(address), "inproc://monitor-%" PRIu64, ++port->zeromq->serial);
    return zsocket_open(port->zeromq, &port->monitor, ZMQ_PAIR) &&
           zmq_socket_monitor(port->socket.handle, address,
                              ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED) == 0 &&
           zmq_connect(port->monitor.handle, address) == 0;
}

static bool bind_socket(struct port *port)
{
    /* With ZMQ_USE_FD, the address only names the transport. */
    const char *address = port->listener.spec.tcp ? "tcp://127.0.0.1:1" : "ipc://@mwpool";
    int fd = fcntl(port->fd, F_DUPFD_CLOEXEC, 0);

    if (fd >= 0 && set_int(&port->socket, ZMQ_USE_FD, fd) &&
        zmq_bind(port->socket.handle, address) == 0)
        return true;
    fd_close(&fd);
    return false;
}

bool port_renew(struct port *port, const char *why)
{
    struct peer *peer;

    TAILQ_FOREACH (peer, &port->peers, entry)
        if (peer->owns_id)
            cancel_all(&peer->connection, why);
    close_socket(port, port->zeromq->core->now_ns + LINGER_NS);
    if (zsocket_open(port->zeromq, &port->socket, ZMQ_ROUTER) && configure(port) &&
        open_monitor(port) && bind_socket(port))
        return true;
    log_error("cannot listen on %s: %s", port->listener.spec.endpoint, zmq_strerror(errno));
    return false;
}

/* They stay connected, so that they can be told why each later message is refused. */
static void cancel_revoked_peers(struct port *port)
{
    struct peer *peer;

    TAILQ_FOREACH (peer, &port->peers, entry)
        if (!zap_lists_key(&port->listener, peer->key))
            cancel_all(&peer->connection, KEY_REFUSAL);
}

bool zeromq_listen(struct listener *listener)
{
    struct port *port = CONTAINER_OF(listener, struct port, listener);

    zap_sort_keys(listener);
    if (!socket_fits(port))
        return port_renew(port, "a reload has changed this listener; connect again");
    if (port->curve)
        cancel_revoked_peers(port);
    return true;
}

bool zeromq_retire(struct listener *listener)
{
    struct port *port = CONTAINER_OF(listener, struct port, listener);
    const struct peer *peer;

    TAILQ_FOREACH (peer, &port->peers, entry)
        if (peer->connection.request_count > 0 || peer->connection.unsent_bytes > 0)
            return false;
    SLIST_REMOVE(&port->zeromq->ports, port, port, entry);
    port_destroy(port, port->zeromq->core->now_ns + LINGER_NS);
    return true;
}

void zeromq_receive(struct zeromq *zeromq)
{
    struct port *port;

    if (zeromq->zap.stirred)
        zap_serve(zeromq);
    SLIST_FOREACH (port, &zeromq->ports, entry) {
        if (port->monitor.stirred)
            port_read_monitor(port);
        if (port->socket.stirred)
            port_receive(port);
    }
}

bool zeromq_flush(struct zeromq *zeromq)
{
    bool has_input = zsocket_has_input(&zeromq->zap);
    struct port *port;

    outbox_flush(zeromq);
    SLIST_FOREACH (port, &zeromq->ports, entry) {
        has_input |= zsocket_has_input(&port->monitor);
        if (zsocket_has_input(&port->socket))
            has_input = true;
        else
            port->drains++;
    }
    return has_input;
}

bool zeromq_has_unsent(const struct zeromq *zeromq)
{
    const struct port *port;
    const struct peer *peer;

    SLIST_FOREACH (port, &zeromq->ports, entry)
        TAILQ_FOREACH (peer, &port->peers, entry)
            if (peer->outbox.backlog.size > 0)
                return true;
    return false;
}
