/* stream.c: the transport for unix: and tcp:// endpoints. Runs in libmwpool. Owns the socket. */
#include <errno.h>

#include "base/fd.h"
#include "client/transport.h"
#include "wire/scan.h"

#define READ_SIZE_MIN (64 * KIB)
#define READ_SIZE_MAX MIB

struct stream {
    struct transport base;
    int fd;
    int write_error; /* the stream ends with it, once all that came before has been read */
    size_t limit;
    struct buf in;
    struct scanner scanner;
};

static struct stream *stream_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct stream, base);
}

static void open_by_dial(struct transport *transport, const struct client_settings *settings)
{
    struct endpoint_text why;

    stream_of(transport)->fd = settings->dial(settings, &why);
    transport->watch[0] = (struct pollfd){.fd = stream_of(transport)->fd, .events = POLLOUT};
    if (transport->watch[0].fd < 0)
        transport_end(transport, 0, why.text);
}

static void stream_open(struct transport *transport, const struct client_settings *settings,
                        const struct endpoint_address *address)
{
    struct stream *stream = stream_of(transport);
    int family = address->storage.ss_family;

    stream->limit = settings->max_message + ENVELOPE_ALLOWANCE;
    if (settings->dial != NULL) {
        open_by_dial(transport, settings);
        return;
    }
    stream->fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (stream->fd < 0) {
        transport_end_errno(transport, errno);
        return;
    }
    if (family != AF_UNIX) /* the connection works without it too */
        (void)fd_tune_tcp(stream->fd, KEEPALIVE_IDLE_S, KEEPALIVE_INTERVAL_S, KEEPALIVE_PROBES);
    transport->watch[0] = (struct pollfd){.fd = stream->fd, .events = POLLOUT};
    if (connect(stream->fd, (const struct sockaddr *)&address->storage, address->size) < 0 &&
        errno != EINPROGRESS)
        transport_end_errno(transport, errno);
}

static void stream_check_connect(struct transport *transport)
{
    int error = 0;
    socklen_t size = sizeof error;

    if (poll(transport->watch, 1, 0) <= 0)
        return;
    if (getsockopt(stream_of(transport)->fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0)
        error = errno;
    if (error != 0) {
        transport_end_errno(transport, error);
        return;
    }
    transport->connected = true;
    transport->watch[0].events = POLLIN;
}

static void stream_write(struct transport *transport)
{
    struct stream *stream = stream_of(transport);
    struct buf *out = &transport->out;

    if (stream->write_error != 0)
        return;
    ssize_t sent = send(stream->fd, out->data, out->size, MSG_NOSIGNAL);
    if (sent >= 0) {
        buf_consume(out, (size_t)sent);
        transport->written += (uint64_t)sent;
        transport_trim(out);
    } else if (errno != EAGAIN && errno != EINTR) {
        /* The server may have said why it closed, and may have answered other calls. */
        stream->write_error = errno;
        transport->busy = true;
    }
    transport->watch[0].events = out->size > 0 ? POLLIN | POLLOUT : POLLIN;
}

static void hand_over_messages(struct stream *stream, transport_handler *handler, void *owner)
{
    while (stream->in.size > 0 && !stream->base.ended) {
        enum scan_result result = scan_next(&stream->scanner, buf_span(&stream->in), stream->limit);

        if (result == SCAN_MORE)
            return;
        if (result != SCAN_DONE) {
            transport_end_unreadable(&stream->base, result);
            return;
        }
        handler(owner, (struct span){stream->in.data, stream->scanner.offset});
        buf_consume(&stream->in, stream->scanner.offset);
        scan_reset(&stream->scanner);
    }
    transport_trim(&stream->in);
}

static void stream_read(struct transport *transport, transport_handler *handler, void *owner)
{
    struct stream *stream = stream_of(transport);
    size_t wanted = CLAMP(stream->in.size, READ_SIZE_MIN, READ_SIZE_MAX);
    char *end = buf_reserve(&stream->in, wanted);

    if (end == NULL) {
        transport_end_errno(transport, ENOMEM);
        return;
    }
    ssize_t received = recv(stream->fd, end, wanted, 0);
    transport->busy = received == (ssize_t)wanted || stream->write_error != 0;
    if (received > 0) {
        buf_commit(&stream->in, (size_t)received);
        hand_over_messages(stream, handler, owner);
    } else if (received == 0) {
        transport_end(transport, 0, "the server closed it");
    } else if (errno != EAGAIN && errno != EINTR) {
        transport_end_errno(transport, errno);
    } else if (stream->write_error != 0) {
        transport_end_errno(transport, stream->write_error);
    }
}

static void stream_close(struct transport *transport)
{
    struct stream *stream = stream_of(transport);

    /* A forked child may still hold the descriptor, and close alone would then end nothing. */
    if (stream->fd >= 0)
        (void)shutdown(stream->fd, SHUT_RDWR);
    fd_close(&stream->fd);
    buf_release(&stream->in);
}

const struct transport_kind stream_transport = {
    .size = sizeof(struct stream),
    .open = stream_open,
    .check_connect = stream_check_connect,
    .write = stream_write,
    .read = stream_read,
    .close = stream_close,
};
