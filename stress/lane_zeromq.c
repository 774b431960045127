/* lane_zeromq.c: a lane over a ZeroMQ DEALER socket. */
#include <errno.h>
#include <zmq.h>

#include "lane.h"
#include "run.h"

static void *context;

/* The descriptor signals only changes, and any call may consume one: so read to the end. */
static void zeromq_flush(struct lane *lane)
{
    zmq_msg_t frame;

    zmq_msg_init(&frame);
    while (!lane->deaf) {
        if (zmq_msg_recv(&frame, lane->socket, ZMQ_DONTWAIT) >= 0) {
            run_read_clock();
            ledger_receive(lane, (struct span){zmq_msg_data(&frame), zmq_msg_size(&frame)});
        } else if (errno != EINTR) {
            break;
        }
    }
    zmq_msg_close(&frame);
    if (lane->deaf)
        ev_io_stop(run.loop, &lane->reader);
    else
        ev_io_start(run.loop, &lane->reader);
}

static void on_signalled(struct ev_loop *loop UNUSED, ev_io *watcher, int events UNUSED)
{
    zeromq_flush(watcher->data);
}

/* The socket has no high-water mark, because the lane's window bounds it. */
static void send_output(struct lane *lane)
{
    while (zmq_send(lane->socket, lane->output.data, lane->output.size, ZMQ_DONTWAIT) < 0) {
        if (errno == EAGAIN)
            break; /* libzmq has given the peer up, so the answer will be found missing */
        if (errno != EINTR)
            run_abort(STATUS_USAGE, "cannot send on ZeroMQ: %s", zmq_strerror(errno));
    }
    buf_clear(&lane->output);
}

static void zeromq_send(struct lane *lane, struct entry *entry)
{
    lane_pack_request(lane, entry);
    send_output(lane);
}

static void zeromq_cancel(struct lane *lane, const struct entry *entry)
{
    lane_pack_cancel(lane, entry);
    send_output(lane);
}

static bool set_option(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof(value)) == 0;
}

static bool set_keys(void *socket)
{
    const struct options *options = &run.options;
    char public_key[Z85_KEY_SIZE];

    return options->secret_key[0] == '\0' ||
           (zmq_curve_public(public_key, options->secret_key) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, options->server_key, Z85_KEY_SIZE) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, public_key, Z85_KEY_SIZE) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, options->secret_key, Z85_KEY_SIZE) == 0);
}

static bool zeromq_open(struct lane *lane)
{
    const struct target *target = lane->target;
    int fd;
    size_t size = sizeof(fd);

    if (context == NULL && ((context = zmq_ctx_new()) == NULL ||
                            zmq_ctx_set(context, ZMQ_MAX_SOCKETS, IN_FLIGHT_MAX) < 0))
        return false;
    lane->socket = zmq_socket(context, ZMQ_DEALER);
    if (lane->socket == NULL)
        return false;
    if (!set_option(lane->socket, ZMQ_LINGER, 0) || !set_option(lane->socket, ZMQ_SNDHWM, 0) ||
        !set_option(lane->socket, ZMQ_IPV6, target->address.storage.ss_family == AF_INET6) ||
        !set_keys(lane->socket) || zmq_getsockopt(lane->socket, ZMQ_FD, &fd, &size) < 0 ||
        zmq_connect(lane->socket, endpoint_format_zmq(&target->endpoint).text) < 0)
        run_abort(STATUS_USAGE, "cannot set up a ZeroMQ socket: %s", zmq_strerror(errno));
    ev_io_init(&lane->reader, on_signalled, fd, EV_READ);
    lane->reader.data = lane;
    return true;
}

static void zeromq_close(struct lane *lane)
{
    ev_io_stop(run.loop, &lane->reader);
    zmq_close(lane->socket);
    buf_release(&lane->output);
}

const struct transport transport_zeromq = {
    "zeromq", zeromq_open, zeromq_send, zeromq_cancel, zeromq_flush, zeromq_close,
};
