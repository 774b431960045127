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

enum {
    PARTS_PER_WRITE = 256,
    TRIES_PER_SEND_TIMEOUT = 8,
};

static struct stream *stream_of(struct connection *connection)
{
    return CONTAINER_OF(connection, struct stream, connection);
}

void stream_mark_dirty(struct stream *stream)
{
    if (stream->dirty)
        return;
    stream->dirty = true;
    TAILQ_INSERT_TAIL(&stream->streams->dirty, stream, dirty_entry);
}

static void note_output(struct stream *stream)
{
    if (stream->connection.unsent_bytes == 0)
        stream->written_ns = stream->connection.core->now_ns;
    connection_set_unsent(&stream->connection, output_size(&stream->out));
    stream_mark_dirty(stream);
}

static void send_answer(struct connection *connection, const struct reply_to *to,
                        const struct wire_error *error, struct span result)
{
    struct stream *stream = stream_of(connection);

    if (!rpc_pack_answer(&stream->out.tail, stream->listener, to, error, &result))
        return;
    large_reserve(&stream->out.tail, result.size);
    output_append(&stream->out, result);
    note_output(stream);
}

static void send_item(struct connection *connection, const struct reply_to *to, struct span item)
{
    struct stream *stream = stream_of(connection);

    message_pack_item_head(&stream->out.tail, to->msgid);
    large_reserve(&stream->out.tail, item.size);
    output_append(&stream->out, item);
    note_output(stream);
}

static void send_event(struct connection *connection, UNUSED struct span envelope,
                       const struct event *event)
{
    struct stream *stream = stream_of(connection);

    if (event->block != NULL)
        output_share(&stream->out, event->block);
    else
        output_append(&stream->out, event->notification);
    note_output(stream);
}

static void send_missed(struct connection *connection, UNUSED struct span envelope, uint64_t count)
{
    message_pack_notice(&stream_of(connection)->out.tail, "event.missed", count);
    note_output(stream_of(connection));
}

static void settle(struct connection *connection)
{
    stream_mark_dirty(stream_of(connection));
}

static const struct connection_ops stream_ops = {
    send_answer, send_item, send_event, send_missed, settle, 4 * MIB,
};

static void on_writable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    stream_mark_dirty(CONTAINER_OF(watcher, struct stream, writer));
}

/* When the client will have kept us waiting too long. */
static int64_t patience_ends_ns(const struct stream *stream)
{
    int64_t timeout_ns = stream->connection.core->settings.send_timeout_ns;

    if (output_size(&stream->out) > 0)
        return stream->written_ns + timeout_ns;
    if (stream->state == STREAM_LINGERING)
        return stream->written_ns + LINGER_NS;
    return stream->in.size > 0 ? stream->read_ns + timeout_ns : NEVER;
}

/* A socket polls as writable only once much of its buffer is free, which can be megabytes. So only
 * a write shows that a slow client is reading. */
static int64_t next_look_ns(const struct stream *stream)
{
    const struct core *core = stream->connection.core;
    const int64_t try_ns = core->now_ns + core->settings.send_timeout_ns / TRIES_PER_SEND_TIMEOUT;

    return MIN(patience_ends_ns(stream), output_size(&stream->out) > 0 ? try_ns : NEVER);
}

static void lose_patience(struct core *core, struct timer *timer)
{
    struct stream *stream = CONTAINER_OF(timer, struct stream, timer);

    if (core->now_ns < patience_ends_ns(stream)) {
        stream_mark_dirty(stream); /* its flush sets the timer again */
    } else if (output_size(&stream->out) > 0) {
        log_warning("%s: closing a connection that has read nothing for %s (send_timeout)",
                    stream->listener->spec.endpoint,
                    text_duration(core->settings.send_timeout_ns).text);
        stream_close(stream);
    } else if (stream->state == STREAM_LINGERING) {
        stream_close(stream);
    } else {
        stream_give_up_input(stream, MW_BAD_REQUEST,
                             "the rest of the message did not come within send_timeout");
    }
}

void stream_create(struct streams *streams, const struct listener *listener, int fd)
{
    struct stream *stream = xcalloc(1, sizeof(*stream));

    connection_begin(&stream->connection, streams->core, &stream_ops, &listener->access,
                     listener->spec.endpoint);
    stream->streams = streams;
    stream->listener = listener;
    stream->fd = fd;
    stream->timer.fire = lose_patience;
    ev_io_init(&stream->reader, stream_read, fd, EV_READ);
    ev_io_init(&stream->writer, on_writable, fd, EV_WRITE);
    ev_io_start(streams->loop, &stream->reader);
    TAILQ_INSERT_TAIL(&streams->all, stream, entry);
    streams->core->stream_count++;
}

void stream_close(struct stream *stream)
{
    struct streams *streams = stream->streams;

    if (stream->state == STREAM_CLOSED)
        return;
    stream->state = STREAM_CLOSED;
    ev_io_stop(streams->loop, &stream->reader); /* first: the number can be reused once closed */
    ev_io_stop(streams->loop, &stream->writer);
    /* An orderly end would queue behind what the client does not read, and never reach it. */
    if (output_size(&stream->out) > 0)
        (void)setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                         sizeof(struct linger));
    fd_close(&stream->fd);
    streams->core->stream_count--;
    timer_stop(&streams->core->timers, &stream->timer);
    stream_undefer(stream);
    buf_release(&stream->in);
    output_release(&stream->out);
    cancel_connection(&stream->connection);
    stream_mark_dirty(stream);
}

/* The client will read no more. What it sent before it left is still read, as it may hold
 * notifications, and the end of that input closes the connection. */
static void lose_reader(struct stream *stream)
{
    output_release(&stream->out);
    cancel_connection(&stream->connection);
    if (stream->state != STREAM_OPEN)
        stream_close(stream);
}

static void write_out(struct stream *stream)
{
    struct iovec parts[PARTS_PER_WRITE];
    const struct msghdr message = {.msg_iov = parts,
                                   .msg_iovlen = output_peek(&stream->out, parts, COUNT_OF(parts))};
    const ssize_t sent = sendmsg(stream->fd, &message, MSG_NOSIGNAL);

    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        lose_reader(stream);
    } else if (sent > 0) {
        output_consume(&stream->out, (size_t)sent);
        stream->written_ns = stream->connection.core->now_ns;
        connection_set_unsent(&stream->connection, output_size(&stream->out));
        events_catch_up(&stream->connection);
    }
}

/* With no more input to come, a connection ends once its calls are answered and sent. */
static void end_if_done(struct stream *stream)
{
    const struct request *last = TAILQ_LAST(&stream->connection.requests, request_list);

    if (output_size(&stream->out) > 0 || (last != NULL && !last->to.notification))
        return;
    if (stream->state == STREAM_HALF_CLOSED) {
        stream_close(stream);
    } else if (stream->state == STREAM_DISCARDING) {
        stream->state = STREAM_LINGERING;
        stream->written_ns = stream->connection.core->now_ns;
        cancel_connection(&stream->connection);
        if (shutdown(stream->fd, SHUT_WR) != 0)
            stream_close(stream);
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
static void update_interest(struct stream *stream)
{
    struct streams *streams = stream->streams;
    bool reads = stream->state == STREAM_OPEN ? !stream->connection.congested && !stream->unparsed
                                              : stream->state != STREAM_HALF_CLOSED;
    int64_t due_ns = next_look_ns(stream);

    watch(streams->loop, &stream->reader, reads);
    watch(streams->loop, &stream->writer, output_size(&stream->out) > 0 || stream->unparsed);
    if (due_ns != NEVER)
        timer_hasten(&streams->core->timers, &stream->timer, due_ns);
    else
        timer_stop(&streams->core->timers, &stream->timer);
    trim(&stream->in);
    trim(&stream->out.tail);
}

static void count_buffered(struct stream *stream)
{
    const size_t own = output_own_size(&stream->out);
    const size_t bytes = stream->in.size + own - MIN(stream->connection.copied_bytes, own);

    if (stream->counted_bytes <= KEPT_BUFFER_BYTES)
        stream->holding_ns = stream->connection.core->now_ns;
    stream->streams->buffered_bytes += bytes - stream->counted_bytes;
    stream->counted_bytes = bytes;
}

void stream_flush(struct stream *stream)
{
    struct streams *streams = stream->streams;

    if (stream->unparsed && stream->state == STREAM_OPEN)
        stream_parse_held(stream);
    if (stream->out.tail.failed || stream->in.failed)
        stream_close(stream);
    if (output_size(&stream->out) > 0)
        write_out(stream);
    end_if_done(stream);
    if (stream->state != STREAM_CLOSED)
        update_interest(stream);

    count_buffered(stream);
    stream->dirty = false; /* only now, so that nothing above lists it again */
    if (stream->state == STREAM_CLOSED && stream->connection.request_count == 0) {
        TAILQ_REMOVE(&streams->all, stream, entry);
        free(stream);
    }
}
