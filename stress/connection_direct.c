/* connection_direct.c: a connection over a bare transport, which hands over every message. */
#include <errno.h>

#include "base/alloc.h"
#include "connection.h"
#include "run.h"
#include "traffic.h"
#include "violations.h"
#include "wire/message.h"

static void direct_send(struct connection *conn, struct request *request)
{
    const struct message call = {
        .kind = MESSAGE_REQUEST,
        .msgid = (uint32_t)request->serial,
        .method = span_of(request->spec.method->name),
        .params = requests_params(request),
        .timeout_ns = request->spec.deadline_ns,
        .stream = request->spec.reader != READER_NONE,
        .acks = request->spec.reader >= READER_PROMPT,
    };

    message_pack_call(&conn->transport->out, &call);
}

static void direct_acknowledge(struct connection *conn, const struct request *request)
{
    static struct buf params;

    buf_clear(&params);
    message_pack_ack_params(&params, (uint32_t)request->serial, request->reading.pace.taken);

    const struct message ack = {
        .kind = MESSAGE_NOTIFICATION,
        .method = span_of(STREAM_ACK),
        .params = buf_span(&params),
    };
    message_pack_call(&conn->transport->out, &ack);
}

static void direct_cancel(struct connection *conn, const struct request *request)
{
    message_pack_notice(&conn->transport->out, "pool.cancel", (uint32_t)request->serial);
}

static void on_message(void *conn, struct span message)
{
    requests_receive(conn, message);
}

static void update_watchers(struct connection *conn)
{
    for (size_t i = 0; i < TRANSPORT_FDS; i++) {
        const short wanted = conn->transport->watch[i].events;
        const int events =
            (wanted & POLLIN && !conn->paused ? EV_READ : 0) | (wanted & POLLOUT ? EV_WRITE : 0);

        ev_io_stop(run.loop, &conn->watchers[i]);
        ev_io_modify(&conn->watchers[i], events);
        if (events != 0)
            ev_io_start(run.loop, &conn->watchers[i]);
    }
}

/* Reports the two ends that are more than a lost connection. */
static void check_end(const struct transport *transport)
{
    if (transport->error == EMFILE || transport->error == ENFILE || transport->error == ENOMEM)
        run_abort(STATUS_USAGE, "cannot hold %u connections: %s", run.options.connections,
                  transport->why);
    if (transport->error == EBADMSG)
        violations_add(VIOLATION_WRONG, NULL, "the server sent bytes that are not MessagePack");
}

static void direct_flush(struct connection *conn)
{
    struct transport *transport = conn->transport;

    if (transport->out.failed)
        transport_end_errno(transport, ENOMEM);
    if (!transport->ended && !transport->connected)
        transport->kind->check_connect(transport);
    if (!transport->ended && transport->connected && transport->busy && !conn->paused)
        transport->kind->read(transport, on_message, conn);
    if (transport->had_envelope)
        violations_add(VIOLATION_WRONG, NULL, "the server sent a frame before an answer");
    transport->had_envelope = false;
    if (transport->ended) {
        check_end(transport);
        traffic_lose(conn);
        return;
    }
    if (transport->connected && transport->out.size > 0)
        transport->kind->write(transport);
    if (conn->half_closing && transport->out.size == 0)
        (void)shutdown(transport->watch[0].fd, SHUT_WR); /* if it fails, the next read says why */
    if (transport->busy && !conn->paused)
        traffic_wake(conn);
    update_watchers(conn);
}

static void on_ready(struct ev_loop *loop UNUSED, ev_io *watcher, int events)
{
    struct connection *conn = watcher->data;

    run_read_clock();
    conn->transport->busy |= (events & EV_READ) != 0;
    direct_flush(conn);
}

static bool direct_open(struct connection *conn)
{
    conn->transport = xcheck(transport_open(&conn->target->settings, &conn->target->address));
    if (conn->transport->ended) {
        check_end(conn->transport);
        transport_close(&conn->transport);
        return false;
    }
    for (size_t i = 0; i < TRANSPORT_FDS; i++) {
        ev_io_init(&conn->watchers[i], on_ready, conn->transport->watch[i].fd, 0);
        conn->watchers[i].data = conn;
    }
    return true;
}

static void direct_close(struct connection *conn)
{
    for (size_t i = 0; i < TRANSPORT_FDS; i++)
        ev_io_stop(run.loop, &conn->watchers[i]);
    transport_close(&conn->transport);
}

const struct connection_kind connection_stream = {
    "stream",     direct_open,  direct_send,        direct_cancel,
    direct_flush, direct_close, direct_acknowledge,
};

const struct connection_kind connection_zeromq = {
    "zeromq",     direct_open,  direct_send,        direct_cancel,
    direct_flush, direct_close, direct_acknowledge,
};
