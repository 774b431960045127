/* transport_zeromq.c: a connection over a ZeroMQ DEALER socket. */
#include <errno.h>
#include <zmq.h>

#include "connection.h"
#include "run.h"

static void *context;

/* The descriptor signals only changes, and any call may consume one: so read to the end. */
static void zeromq_flush(struct connection *conn)
{
    zmq_msg_t frame;

    zmq_msg_init(&frame);
    while (!conn->paused) {
        if (zmq_msg_recv(&frame, conn->socket, ZMQ_DONTWAIT) >= 0) {
            run_read_clock();
            requests_receive(conn, (struct span){zmq_msg_data(&frame), zmq_msg_size(&frame)});
        } else if (errno != EINTR) {
            break;
        }
    }
    zmq_msg_close(&frame);
    if (conn->paused)
        ev_io_stop(run.loop, &conn->reader);
    else
        ev_io_start(run.loop, &conn->reader);
}

static void on_signalled(struct ev_loop *loop UNUSED, ev_io *watcher, int events UNUSED)
{
    zeromq_flush(watcher->data);
}

/* The socket has no high-water mark, because the connection's window bounds it. */
static void send_output(struct connection *conn)
{
    while (zmq_send(conn->socket, conn->output.data, conn->output.size, ZMQ_DONTWAIT) < 0) {
        if (errno == EAGAIN)
            break; /* libzmq has given the peer up, so the answer will be found missing */
        if (errno != EINTR)
            run_abort(STATUS_USAGE, "cannot send on ZeroMQ: %s", zmq_strerror(errno));
    }
    buf_clear(&conn->output);
}

static void zeromq_send(struct connection *conn, struct request *request)
{
    connection_pack_request(conn, request);
    send_output(conn);
}

static void zeromq_cancel(struct connection *conn, const struct request *request)
{
    connection_pack_cancel(conn, request);
    send_output(conn);
}

static bool set_option(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof(value)) == 0;
}

static bool set_keys(void *socket)
{
    const struct client_keys *keys = &run.options.keys;
    char public_key[Z85_KEY_SIZE];

    return keys->secret[0] == '\0' ||
           (zmq_curve_public(public_key, keys->secret) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, keys->server, Z85_KEY_SIZE) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, public_key, Z85_KEY_SIZE) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, keys->secret, Z85_KEY_SIZE) == 0);
}

static bool zeromq_open(struct connection *conn)
{
    const struct target *target = conn->target;
    int fd;
    size_t size = sizeof(fd);

    if (context == NULL && ((context = zmq_ctx_new()) == NULL ||
                            zmq_ctx_set(context, ZMQ_MAX_SOCKETS, IN_FLIGHT_MAX) < 0))
        return false;
    conn->socket = zmq_socket(context, ZMQ_DEALER);
    if (conn->socket == NULL)
        return false;
    if (!set_option(conn->socket, ZMQ_LINGER, 0) || !set_option(conn->socket, ZMQ_SNDHWM, 0) ||
        !set_option(conn->socket, ZMQ_IPV6, target->address.storage.ss_family == AF_INET6) ||
        !set_keys(conn->socket) || zmq_getsockopt(conn->socket, ZMQ_FD, &fd, &size) < 0 ||
        zmq_connect(conn->socket, endpoint_format_zmq(&target->endpoint).text) < 0)
        run_abort(STATUS_USAGE, "cannot set up a ZeroMQ socket: %s", zmq_strerror(errno));
    ev_io_init(&conn->reader, on_signalled, fd, EV_READ);
    conn->reader.data = conn;
    return true;
}

static void zeromq_close(struct connection *conn)
{
    ev_io_stop(run.loop, &conn->reader);
    zmq_close(conn->socket);
    buf_release(&conn->output);
}

const struct transport transport_zeromq = {
    "zeromq", zeromq_open, zeromq_send, zeromq_cancel, zeromq_flush, zeromq_close,
};
