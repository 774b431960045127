/* zeromq.c: the transport for zmq+ipc:// and zmq+tcp:// endpoints. Runs in libmwpool. Owns a
 * DEALER socket, its monitor, and a context unless the settings lend one.
 *
 * libzmq would reconnect unseen, and so hide that answers have been lost. Here the monitor's first
 * report of a failure ends the transport. Nothing lingers, so ending the context never waits. */
#include <errno.h>
#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <zmq.h>

#include "client/transport.h"
#include "wire/read.h"
#include "wire/scan.h"

enum {
    READ_BATCH = 256,
    /* In effect never. With -1, libzmq drops the answers that came just before a disconnect. */
    RECONNECT_MS = 24 * 3600 * 1000,
};

struct zeromq {
    struct transport base;
    void *own_context;
    void *dealer;
    void *monitor;
    const char *error; /* the transport ends with it, once all that came before has been read */
};

static const char refused[] = "nothing accepts connections there";

static struct zeromq *zeromq_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct zeromq, base);
}

static bool set_int(void *socket, int name, int value)
{
    return zmq_setsockopt(socket, name, &value, sizeof value) == 0;
}

static bool set_key(void *socket, int name, const char *key)
{
    return key[0] == '\0' || zmq_setsockopt(socket, name, key, CURVE_KEY_LENGTH + 1) == 0;
}

static bool watch_socket(void *socket, struct pollfd *watch)
{
    size_t size = sizeof watch->fd;

    watch->events = POLLIN;
    return zmq_getsockopt(socket, ZMQ_FD, &watch->fd, &size) == 0;
}

static bool open_dealer(struct zeromq *zeromq, void *context,
                        const struct client_settings *settings, int family)
{
    int64_t limit = (int64_t)(settings->max_message + ENVELOPE_ALLOWANCE);
    void *dealer = zmq_socket(context, ZMQ_DEALER);

    zeromq->dealer = dealer;
    return dealer != NULL && set_int(dealer, ZMQ_RECONNECT_IVL, RECONNECT_MS) &&
           set_int(dealer, ZMQ_IPV6, family == AF_INET6) && set_int(dealer, ZMQ_TCP_KEEPALIVE, 1) &&
           set_int(dealer, ZMQ_TCP_KEEPALIVE_IDLE, KEEPALIVE_IDLE_S) &&
           set_int(dealer, ZMQ_TCP_KEEPALIVE_INTVL, KEEPALIVE_INTERVAL_S) &&
           set_int(dealer, ZMQ_TCP_KEEPALIVE_CNT, KEEPALIVE_PROBES) &&
           zmq_setsockopt(dealer, ZMQ_MAXMSGSIZE, &limit, sizeof limit) == 0 &&
           set_key(dealer, ZMQ_CURVE_SERVERKEY, settings->server_key) &&
           set_key(dealer, ZMQ_CURVE_PUBLICKEY, settings->public_key) &&
           set_key(dealer, ZMQ_CURVE_SECRETKEY, settings->secret_key) &&
           watch_socket(dealer, &zeromq->base.watch[0]);
}

static bool open_monitor(struct zeromq *zeromq, void *context)
{
    static atomic_uint count;
    char address[32];
    int events = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_CONNECT_RETRIED |
                 ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;

    (void)snprintf(address, sizeof address, "inproc://monitor-%u", count++);
    zeromq->monitor = zmq_socket(context, ZMQ_PAIR);
    return zeromq->monitor != NULL && zmq_socket_monitor(zeromq->dealer, address, events) == 0 &&
           zmq_connect(zeromq->monitor, address) == 0 &&
           watch_socket(zeromq->monitor, &zeromq->base.watch[1]);
}

/* By number: libzmq would look a name up on its I/O thread, which closing waits for. */
static struct endpoint_text numeric_address(struct endpoint endpoint,
                                            const struct endpoint_address *address)
{
    if (!endpoint_is_file(&endpoint))
        (void)getnameinfo((const struct sockaddr *)&address->storage, address->size, endpoint.host,
                          sizeof endpoint.host, NULL, 0, NI_NUMERICHOST);
    return endpoint_format_zmq(&endpoint);
}

static void zeromq_open(struct transport *transport, const struct client_settings *settings,
                        const struct endpoint_address *address)
{
    struct zeromq *zeromq = zeromq_of(transport);
    struct endpoint_text target = numeric_address(settings->endpoint, address);
    void *context = settings->zeromq_context;

    if (context == NULL)
        context = zeromq->own_context = zmq_ctx_new();
    if (context == NULL || zmq_ctx_set(context, ZMQ_BLOCKY, 0) < 0 ||
        !open_dealer(zeromq, context, settings, address->storage.ss_family) ||
        !open_monitor(zeromq, context) || zmq_connect(zeromq->dealer, target.text) < 0)
        transport_end(transport, errno, zmq_strerror(errno));
}

static void note_event(struct zeromq *zeromq, uint16_t event)
{
    if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED)
        zeromq->base.connected = true;
    else if (zeromq->base.connected)
        zeromq->error = "the server closed it";
    else if (event == ZMQ_EVENT_CONNECT_RETRIED)
        zeromq->error = refused;
    else if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        zeromq->error = "the server does not accept this client's CURVE key";
    else
        zeromq->error = "the ZeroMQ handshake failed; check the kind of listener and the keys";
}

/* Each report is two frames: the event's number with a value, then the address. */
static void read_monitor(struct zeromq *zeromq)
{
    uint16_t event;

    while (zmq_recv(zeromq->monitor, &event, sizeof event, ZMQ_DONTWAIT) >= 0) {
        (void)zmq_recv(zeromq->monitor, NULL, 0, ZMQ_DONTWAIT);
        if (zeromq->error == NULL)
            note_event(zeromq, event);
    }
}

/* ZMQ_FD signals only changes, and any use of the socket may have swallowed one. */
static void update_busy(struct zeromq *zeromq)
{
    int wanted = zeromq->base.out.size > 0 ? ZMQ_POLLIN | ZMQ_POLLOUT : ZMQ_POLLIN;
    int events = 0;
    size_t size = sizeof events;

    zeromq->base.busy = zmq_getsockopt(zeromq->dealer, ZMQ_EVENTS, &events, &size) < 0 ||
                        (events & wanted) != 0 || zeromq->error != NULL;
}

static void zeromq_check_connect(struct transport *transport)
{
    struct zeromq *zeromq = zeromq_of(transport);

    read_monitor(zeromq);
    update_busy(zeromq);
    if (zeromq->error != NULL)
        transport_end(transport, zeromq->error == refused ? ECONNREFUSED : 0, zeromq->error);
}

static void zeromq_write(struct transport *transport)
{
    struct zeromq *zeromq = zeromq_of(transport);
    struct span rest = buf_span(&transport->out);
    struct span message;

    while (zeromq->error == NULL && read_value(&rest, &message)) {
        if (zmq_send(zeromq->dealer, message.data, message.size, ZMQ_DONTWAIT) < 0) {
            if (errno != EAGAIN && errno != EINTR)
                zeromq->error = zmq_strerror(errno);
            break;
        }
        transport->written += message.size;
        buf_consume(&transport->out, message.size);
    }
    transport_trim(&transport->out);
    update_busy(zeromq);
}

/* False if nothing was waiting. */
static bool read_frame(struct zeromq *zeromq, transport_handler *handler, void *owner)
{
    zmq_msg_t frame;

    (void)zmq_msg_init(&frame); /* cannot fail */
    bool received = zmq_msg_recv(&frame, zeromq->dealer, ZMQ_DONTWAIT) >= 0;
    if (received && zmq_msg_more(&frame)) {
        zeromq->base.had_envelope = true;
    } else if (received) {
        struct span message = {zmq_msg_data(&frame), zmq_msg_size(&frame)};
        enum scan_result result = scan_whole(message, 0);

        if (result == SCAN_DONE)
            handler(owner, message);
        else
            transport_end_unreadable(&zeromq->base, result);
    }
    (void)zmq_msg_close(&frame);
    return received;
}

static void zeromq_read(struct transport *transport, transport_handler *handler, void *owner)
{
    struct zeromq *zeromq = zeromq_of(transport);
    int count = 0;

    read_monitor(zeromq);
    while (count < READ_BATCH && !transport->ended && read_frame(zeromq, handler, owner))
        count++;
    if (count < READ_BATCH && zeromq->error != NULL)
        transport_end(transport, 0, zeromq->error);
    update_busy(zeromq);
}

static void zeromq_close(struct transport *transport)
{
    struct zeromq *zeromq = zeromq_of(transport);

    if (zeromq->dealer != NULL) {
        /* First: a report for a monitor that is gone would block the I/O thread. */
        (void)zmq_socket_monitor(zeromq->dealer, NULL, 0);
        (void)zmq_close(zeromq->dealer);
    }
    if (zeromq->monitor != NULL)
        (void)zmq_close(zeromq->monitor);
    while (zeromq->own_context != NULL && zmq_ctx_term(zeromq->own_context) < 0 && errno == EINTR)
        continue;
}

const struct transport_kind zeromq_transport = {
    .size = sizeof(struct zeromq),
    .open = zeromq_open,
    .check_connect = zeromq_check_connect,
    .write = zeromq_write,
    .read = zeromq_read,
    .close = zeromq_close,
};
