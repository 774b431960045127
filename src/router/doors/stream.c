/* stream.c: one stream connection's output and its end. Answers gather in a buffer during a turn
 * and go out in one write. Owns the socket. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/large.h"
#include "base/text.h"
#include "router/doors/stream.h"

#define LINGER_NS (5 * SECOND)
#define KEPT_BUFFER_BYTES (64 * KIB)

static struct conn *conn_of(struct client *client)
{
    return CONTAINER_OF(client, struct conn, client);
}

void conn_mark_dirty(struct conn *conn)
{
    if (conn->dirty)
        return;
    conn->dirty = true;
    TAILQ_INSERT_TAIL(&conn->streams->dirty, conn, dirty_entry);
}

static void note_output(struct conn *conn)
{
    if (conn->client.unsent_bytes == 0)
        conn->written_ns = conn->client.core->now_ns;
    client_set_unsent(&conn->client, conn->out.size);
    conn_mark_dirty(conn);
}

static void send_answer(struct client *client, const struct reply_to *to,
                        const struct wire_error *error, struct span result)
{
    struct conn *conn = conn_of(client);

    if (!rpc_pack_answer(&conn->out, conn->listener, to, error, &result))
        return;
    large_reserve(&conn->out, result.size);
    buf_append(&conn->out, result.data, result.size);
    note_output(conn);
}

static void send_event(struct client *client, UNUSED struct span envelope,
                       const struct event *event)
{
    buf_append(&conn_of(client)->out, event->notification.data, event->notification.size);
    note_output(conn_of(client));
}

static void send_missed(struct client *client, UNUSED struct span envelope, uint64_t count)
{
    rpc_pack_missed(&conn_of(client)->out, count);
    note_output(conn_of(client));
}

static void settle(struct client *client)
{
    conn_mark_dirty(conn_of(client));
}

static const struct client_ops conn_ops = {send_answer, send_event, send_missed, settle, 4 * MIB};

static void on_writable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    conn_mark_dirty(CONTAINER_OF(watcher, struct conn, writer));
}

/* When the client will have kept us waiting too long. */
static int64_t patience_ends_ns(const struct conn *conn)
{
    int64_t timeout_ns = conn->client.core->settings.send_timeout_ns;

    if (conn->out.size > 0)
        return conn->written_ns + timeout_ns;
    if (conn->state == CONN_LINGERING)
        return conn->written_ns + LINGER_NS;
    return conn->in.size > 0 ? conn->read_ns + timeout_ns : NEVER;
}

static void lose_patience(struct core *core, struct timer *timer)
{
    struct conn *conn = CONTAINER_OF(timer, struct conn, timer);

    if (core->now_ns < patience_ends_ns(conn)) {
        timer_set(&core->timers, timer, patience_ends_ns(conn));
    } else if (conn->out.size > 0) {
        log_warning("%s: closing a connection that has read nothing for %s (send_timeout)",
                    conn->listener->spec.endpoint,
                    text_duration(core->settings.send_timeout_ns).text);
        conn_close(conn);
    } else if (conn->state == CONN_LINGERING) {
        conn_close(conn);
    } else {
        conn_give_up_input(conn, MW_BAD_REQUEST,
                           "the rest of the message did not come within send_timeout");
    }
}

void conn_create(struct streams *streams, const struct listener *listener, int fd)
{
    struct conn *conn = xcalloc(1, sizeof(*conn));

    client_init(&conn->client, streams->core, &conn_ops, &listener->access,
                listener->spec.endpoint);
    conn->streams = streams;
    conn->listener = listener;
    conn->fd = fd;
    conn->timer.fire = lose_patience;
    ev_io_init(&conn->reader, conn_read, fd, EV_READ);
    ev_io_init(&conn->writer, on_writable, fd, EV_WRITE);
    ev_io_start(streams->loop, &conn->reader);
    TAILQ_INSERT_TAIL(&streams->conns, conn, entry);
    streams->core->connections++;
}

void conn_close(struct conn *conn)
{
    struct streams *streams = conn->streams;

    if (conn->state == CONN_CLOSED)
        return;
    conn->state = CONN_CLOSED;
    ev_io_stop(streams->loop, &conn->reader); /* first: the number can be reused once closed */
    ev_io_stop(streams->loop, &conn->writer);
    fd_close(&conn->fd);
    streams->core->connections--;
    timer_stop(&streams->core->timers, &conn->timer);
    buf_release(&conn->in);
    buf_release(&conn->out);
    client_close(&conn->client);
    conn_mark_dirty(conn);
}

/* The client will read no more. What it sent before it left is still read, as it may hold
 * notifications, and the end of that input closes the connection. */
static void lose_reader(struct conn *conn)
{
    buf_release(&conn->out);
    client_close(&conn->client);
    if (conn->state != CONN_OPEN)
        conn_close(conn);
}

static void write_out(struct conn *conn)
{
    ssize_t sent = send(conn->fd, conn->out.data, conn->out.size, MSG_NOSIGNAL);

    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        lose_reader(conn);
    } else if (sent > 0) {
        buf_consume(&conn->out, (size_t)sent);
        conn->written_ns = conn->client.core->now_ns;
        client_set_unsent(&conn->client, conn->out.size);
        events_catch_up(&conn->client);
    }
}

/* With no more input to come, a connection ends once its calls are answered and sent. */
static void end_if_done(struct conn *conn)
{
    const struct request *last = TAILQ_LAST(&conn->client.requests, request_list);

    if (conn->out.size > 0 || (last != NULL && !last->to.notification))
        return;
    if (conn->state == CONN_HALF_CLOSED) {
        conn_close(conn);
    } else if (conn->state == CONN_DISCARDING) {
        conn->state = CONN_LINGERING;
        conn->written_ns = conn->client.core->now_ns;
        client_close(&conn->client);
        if (shutdown(conn->fd, SHUT_WR) != 0)
            conn_close(conn);
    }
}

static void watch(struct ev_loop *loop, ev_io *watcher, bool wanted)
{
    if (wanted)
        ev_io_start(loop, watcher);
    else
        ev_io_stop(loop, watcher);
}

static void trim(struct buf *buf)
{
    if (buf->size == 0 && buf->room > KEPT_BUFFER_BYTES)
        buf_release(buf);
}

/* The one place that derives what a connection waits for from its state. */
static void update_interest(struct conn *conn)
{
    struct streams *streams = conn->streams;
    bool reads = conn->state == CONN_OPEN ? !conn->client.congested && !conn->unparsed
                                          : conn->state != CONN_HALF_CLOSED;
    int64_t due_ns = patience_ends_ns(conn);

    watch(streams->loop, &conn->reader, reads);
    watch(streams->loop, &conn->writer, conn->out.size > 0 || conn->unparsed);
    if (due_ns != NEVER)
        timer_hasten(&streams->core->timers, &conn->timer, due_ns);
    else
        timer_stop(&streams->core->timers, &conn->timer);
    trim(&conn->in);
    trim(&conn->out);
}

void conn_flush(struct conn *conn)
{
    struct streams *streams = conn->streams;

    if (conn->unparsed && conn->state == CONN_OPEN)
        conn_parse_held(conn);
    if (conn->out.failed || conn->in.failed)
        conn_close(conn);
    if (conn->out.size > 0)
        write_out(conn);
    end_if_done(conn);
    if (conn->state != CONN_CLOSED)
        update_interest(conn);

    streams->buffered_bytes += conn->in.size + conn->out.size - conn->counted_bytes;
    conn->counted_bytes = conn->in.size + conn->out.size;
    conn->dirty = false; /* only now, so that nothing above lists it again */
    if (conn->state == CONN_CLOSED && conn->client.request_count == 0) {
        TAILQ_REMOVE(&streams->conns, conn, entry);
        free(conn);
    }
}
