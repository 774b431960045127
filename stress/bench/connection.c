/* connection.c: speak MessagePack-RPC, ZeroMQ and NATS for the load generator. */
#include "connection.h"

#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <zmq.h>

#include "wire/message.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/scan.h"

enum {
    PATIENCE_MS = 10000,
};

static void open_zeromq(struct connection *conn, int port)
{
    char endpoint[64];

    (void)snprintf(endpoint, sizeof(endpoint), "tcp://127.0.0.1:%d", port);
    conn->socket = zmq_socket(zmq_ctx_new(), ZMQ_DEALER);
    if (conn->socket == NULL || zmq_connect(conn->socket, endpoint) != 0)
        err(1, "%s", endpoint);
}

void connection_open(struct connection *conn, enum protocol protocol, int port)
{
    const struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
    const int on = 1;

    *conn = (struct connection){.protocol = protocol, .fd = -1};
    if (protocol == PROTOCOL_ZEROMQ) {
        open_zeromq(conn, port);
        return;
    }
    conn->fd = socket(AF_INET, SOCK_STREAM, 0);
    if (conn->fd < 0 || setsockopt(conn->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
        connect(conn->fd, (const struct sockaddr *)&address, sizeof(address)) != 0)
        err(1, "port %d", port);
    conn->headers = "";
    if (protocol == PROTOCOL_NATS_BYTES) {
        conn->protocol = PROTOCOL_NATS;
        conn->headers = "NATS/1.0\r\nContent-Type: application/octet-stream\r\n\r\n";
    }
    if (conn->protocol == PROTOCOL_NATS)
        buf_printf(&conn->out, "CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB reply 1\r\n");
}

static void nats_publish(struct connection *conn, const char *subjects, struct span payload)
{
    const size_t extra = strlen(conn->headers);
    char head[400];
    int size = extra == 0 ? snprintf(head, sizeof(head), "PUB %s %zu\r\n", subjects, payload.size)
                          : snprintf(head, sizeof(head), "HPUB %s %zu %zu\r\n%s", subjects, extra,
                                     extra + payload.size, conn->headers);

    buf_append(&conn->out, head, (size_t)size);
    buf_append(&conn->out, payload.data, payload.size);
    buf_append(&conn->out, "\r\n", 2);
}

void connection_request(struct connection *conn, const char *method, struct span payload)
{
    static uint32_t msgid;

    if (conn->protocol == PROTOCOL_NATS) {
        char subjects[METHOD_NAME_MAX + sizeof(" reply")];

        (void)snprintf(subjects, sizeof(subjects), "%s reply", method);
        nats_publish(conn, subjects, payload);
        return;
    }
    pack_array(&conn->out, 4);
    pack_uint(&conn->out, MESSAGE_REQUEST);
    pack_uint(&conn->out, ++msgid);
    pack_str(&conn->out, span_of(method));
    pack_array(&conn->out, 1);
    pack_bin(&conn->out, payload);
    if (conn->protocol != PROTOCOL_ZEROMQ)
        return;
    if (zmq_send(conn->socket, "", 0, ZMQ_SNDMORE) < 0 ||
        zmq_send(conn->socket, conn->out.data, conn->out.size, 0) < 0)
        err(1, "zmq_send");
    buf_clear(&conn->out);
}

void connection_publish(struct connection *conn, struct span payload)
{
    if (conn->protocol == PROTOCOL_NATS) {
        nats_publish(conn, "news", payload);
        return;
    }
    pack_array(&conn->out, 3);
    pack_uint(&conn->out, MESSAGE_NOTIFICATION);
    pack_str(&conn->out, span_of("event.fire"));
    pack_array(&conn->out, 2);
    pack_str(&conn->out, span_of("news"));
    pack_bin(&conn->out, payload);
}

static void read_some(struct connection *conn)
{
    const size_t size = CLAMP(2 * conn->in.size, 64 * KIB, MIB);
    char *space = buf_reserve(&conn->in, size);
    ssize_t received = space != NULL ? recv(conn->fd, space, size, MSG_DONTWAIT) : -1;

    if (received == 0 || (received < 0 && errno != EAGAIN))
        errx(1, "the server closed the connection");
    buf_commit(&conn->in, (size_t)MAX(received, 0));
}

static bool wait_for(struct connection *conn, short events, int timeout_ms)
{
    return poll(&(struct pollfd){conn->fd, events, 0}, 1, timeout_ms) == 1;
}

void connection_subscribe(struct connection *conn)
{
    static const char request[] = "\x94\x00\x01\xaf"
                                  "event.subscribe\x91\xa4news";
    const struct span reply =
        span_of(conn->protocol == PROTOCOL_NATS ? "PONG\r\n" : "\x94\x01\x01\xc0\xc3");

    if (conn->protocol == PROTOCOL_NATS)
        buf_printf(&conn->out, "SUB news 2\r\nPING\r\n");
    else
        buf_append(&conn->out, request, sizeof(request) - 1);
    connection_flush(conn);
    while (conn->in.size == 0 ||
           memmem(conn->in.data, conn->in.size, reply.data, reply.size) == NULL) {
        if (!wait_for(conn, POLLIN, PATIENCE_MS))
            errx(1, "the subscription was not confirmed");
        read_some(conn);
    }
    buf_clear(&conn->in);
}

void connection_flush(struct connection *conn)
{
    while (conn->out.size > 0) {
        ssize_t sent = send(conn->fd, conn->out.data, conn->out.size, MSG_DONTWAIT | MSG_NOSIGNAL);

        if (sent < 0 && (errno != EAGAIN || !wait_for(conn, POLLOUT, PATIENCE_MS)))
            err(1, "send");
        buf_consume(&conn->out, (size_t)MAX(sent, 0));
    }
}

/* The peers without a pool send the request back as it is; an event has its tag first. */
static struct span payload_of(struct span bytes)
{
    struct message message;
    struct span payload;
    uint32_t count;

    if (message_parse(bytes, &message) != NULL || message.error.size > 0)
        errx(1, "a call failed");
    struct span rest = message.kind == MESSAGE_ANSWER ? message.result : message.params;
    if (message.kind != MESSAGE_ANSWER && read_array(&rest, &count))
        (void)read_str(&rest, &payload);
    if (!read_bin(&rest, &payload))
        errx(1, "a message has no payload");
    return payload;
}

static bool take_rpc(struct connection *conn, connection_handler *handler, void *context)
{
    struct scanner scanner;

    scan_reset(&scanner);
    enum scan_result result = scan_next(&scanner, buf_span(&conn->in), SIZE_MAX / 2);
    if (result == SCAN_MORE)
        return false;
    if (result != SCAN_DONE)
        errx(1, "the server sent no MessagePack");
    handler(context, conn, payload_of((struct span){conn->in.data, scanner.offset}));
    buf_consume(&conn->in, scanner.offset);
    return true;
}

static bool take_nats(struct connection *conn, connection_handler *handler, void *context)
{
    const char *line = conn->in.data;
    const char *end = memchr(line, '\n', conn->in.size);

    if (end == NULL)
        return false;
    size_t size = (size_t)(end + 1 - line);
    if (line[0] == 'M' || line[0] == 'H') {
        const char *last = memrchr(line, ' ', size);
        const size_t total = strtoul(last, NULL, 10);
        const size_t headers =
            line[0] == 'H' ? strtoul(memrchr(line, ' ', (size_t)(last - line)), NULL, 10) : 0;

        size += total + 2;
        if (size > conn->in.size)
            return false;
        handler(context, conn, (struct span){end + 1 + headers, total - headers});
    } else if (line[0] == '-') {
        errx(1, "NATS says %.*s", (int)size, line);
    } else if (line[0] == 'P' && line[1] == 'I') {
        buf_printf(&conn->out, "PONG\r\n");
    }
    buf_consume(&conn->in, size);
    return true;
}

static void receive_zeromq(struct connection *conn, int timeout_ms, connection_handler *handler,
                           void *context)
{
    zmq_msg_t frame;

    (void)zmq_msg_init(&frame);
    if (zmq_setsockopt(conn->socket, ZMQ_RCVTIMEO, &timeout_ms, sizeof(timeout_ms)) != 0)
        err(1, "zmq_setsockopt");
    bool has_delimiter = zmq_msg_recv(&frame, conn->socket, 0) >= 0;
    if (has_delimiter && zmq_msg_recv(&frame, conn->socket, 0) >= 0)
        handler(context, conn,
                payload_of((struct span){zmq_msg_data(&frame), zmq_msg_size(&frame)}));
    (void)zmq_msg_close(&frame);
}

void connection_receive(struct connection *conn, int timeout_ms, connection_handler *handler,
                        void *context)
{
    if (conn->protocol == PROTOCOL_ZEROMQ) {
        receive_zeromq(conn, timeout_ms, handler, context);
        return;
    }
    if (timeout_ms > 0 && !wait_for(conn, POLLIN, timeout_ms))
        return;
    read_some(conn);
    while (conn->in.size > 0 &&
           (conn->protocol == PROTOCOL_NATS ? take_nats : take_rpc)(conn, handler, context))
        ;
}
