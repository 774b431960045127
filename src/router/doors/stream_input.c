/* stream_input.c: read one stream connection, and cut what comes into messages. Most reads end at a
 * message's end, so they go through one shared buffer and an idle connection holds none. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/large.h"
#include "router/doors/stream.h"
#include "wire/token.h"

#define READ_MAX_BYTES MIB
#define TURN_EFFORT (10 * MILLISECOND) /* for the costly calls of all streams */

static struct arrival arrival_of(struct stream *stream, struct span bytes)
{
    return (struct arrival){&stream->connection, stream->listener, NO_SPAN, bytes};
}

static struct arrival last_arrival(struct stream *stream, struct span bytes)
{
    return (struct arrival){&stream->connection, stream->listener, NO_SPAN, bytes, true};
}

/* Text is valid MessagePack, a number for each byte. Anything but an array ends the connection,
 * so that a request cannot be smuggled in the body of another protocol. */
static bool can_start_message(const struct stream *stream, uint8_t first)
{
    return (first & 0xf0) == 0x90 || first == 0xdc || first == 0xdd ||
           listener_is_opaque(stream->listener);
}

void stream_discard_input(struct stream *stream)
{
    stream->state = STREAM_DISCARDING;
    stream->unparsed = false;
    stream_undefer(stream);
    buf_release(&stream->in);
    stream_mark_dirty(stream);
}

void stream_give_up_input(struct stream *stream, enum mw_code code, const char *why)
{
    const struct arrival arrival = last_arrival(stream, buf_span(&stream->in));

    rpc_refuse(&arrival, code, why);
    stream_discard_input(stream);
}

/* A break after each costly call is not enough, since a caller may have thousands of streams. Once
 * the turn has cost a lot such calls wait in line, and all others go past them. */
static bool defer_if_costly(struct stream *stream, struct span bytes)
{
    struct streams *streams = stream->streams;
    const bool is_busy = streams->core->effort - streams->flushed_effort > TURN_EFFORT ||
                         !TAILQ_EMPTY(&streams->deferred);

    if (!is_busy || stream->listener->spec.control || !rpc_is_costly(bytes))
        return false;
    stream->deferred = true;
    TAILQ_INSERT_TAIL(&streams->deferred, stream, deferred_entry);
    return true;
}

/* Takes whole messages off the front of `rest`. False if the framing is lost. */
static bool parse(struct stream *stream, struct span *rest, bool has_waited)
{
    const struct core *core = stream->connection.core;
    const size_t limit = core->settings.max_message;
    const uint64_t effort = core->effort;
    enum scan_result result = SCAN_DONE;

    while (rest->size > 0 && !stream->connection.congested && !core_wants_a_break(core, effort)) {
        result = can_start_message(stream, (uint8_t)rest->data[0])
                     ? scan_next(&stream->scanner, *rest, limit)
                     : SCAN_MALFORMED;
        if (result != SCAN_DONE)
            break;
        const struct arrival arrival =
            arrival_of(stream, (struct span){rest->data, stream->scanner.offset});
        scan_reset(&stream->scanner);
        if (!has_waited && defer_if_costly(stream, arrival.bytes))
            break;
        *rest = span_after(*rest, arrival.bytes.size);
        rpc_take(&arrival);
    }
    stream->unparsed = rest->size > 0 && result == SCAN_DONE;
    if (result == SCAN_DONE || result == SCAN_MORE)
        return true;

    const struct arrival arrival = last_arrival(stream, *rest);
    rpc_refuse_unscanned(&arrival, result);
    stream_discard_input(stream);
    return false;
}

static void parse_held(struct stream *stream, bool has_waited)
{
    struct span rest = buf_span(&stream->in);

    stream->read_ns = stream->connection.core->now_ns;
    if (!stream->deferred && parse(stream, &rest, has_waited))
        buf_consume(&stream->in, stream->in.size - rest.size);
}

void stream_parse_held(struct stream *stream)
{
    parse_held(stream, false);
}

void stream_undefer(struct stream *stream)
{
    if (stream->deferred)
        TAILQ_REMOVE(&stream->streams->deferred, stream, deferred_entry);
    stream->deferred = false;
}

void streams_take_deferred(struct streams *streams)
{
    const uint64_t effort = streams->core->effort;
    struct stream *stream;

    while (streams->core->effort - effort <= TURN_EFFORT &&
           (stream = TAILQ_FIRST(&streams->deferred)) != NULL) {
        stream_undefer(stream);
        stream_mark_dirty(stream);
        parse_held(stream, true);
    }
}

static void end_input(struct stream *stream)
{
    struct epoll_event hangup = {.events = 0, .data.ptr = stream};

    if (stream->in.size > 0) {
        const struct arrival arrival = last_arrival(stream, buf_span(&stream->in));

        rpc_refuse_unscanned(&arrival, SCAN_MORE);
        buf_release(&stream->in);
    }
    stream->state = STREAM_HALF_CLOSED;
    /* A hang-up that has happened already is reported at once. */
    if (stream->connection.gone ||
        (stream->connection.request_count > 0 &&
         epoll_ctl(stream->streams->hangup_fd, EPOLL_CTL_ADD, stream->fd, &hangup) != 0))
        stream_close(stream);
}

static void take_input(struct stream *stream, struct span fresh)
{
    /* It may have been sent after this turn began, and its deadlines must not count from before. */
    stream->read_ns = stream->connection.core->now_ns = clock_now_ns();
    if (stream->state != STREAM_OPEN)
        return;
    if (stream->in.size > 0) {
        buf_commit(&stream->in, fresh.size);
        stream_parse_held(stream);
    } else if (parse(stream, &fresh, false)) {
        buf_append(&stream->in, fresh.data, fresh.size);
    }
}

/* Growing by steps would copy a large value several times. Its size is believed only once a fair
 * part has come; the scanner has checked it against max_message. */
static void expect_rest_of_value(struct stream *stream)
{
    if (stream->unparsed || stream->in.size < stream->scanner.offset + READ_MAX_BYTES)
        return;

    const struct span value = {stream->in.data + stream->scanner.offset,
                               stream->in.size - stream->scanner.offset};
    const uint64_t size = token_size(token_peek(value));
    if (size > value.size + stream->in.room)
        large_reserve(&stream->in, size - value.size + 2 * READ_MAX_BYTES);
}

void stream_read(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct stream *stream = CONTAINER_OF(watcher, struct stream, reader);
    char *space = stream->streams->scratch;
    size_t size = sizeof(stream->streams->scratch);

    stream_mark_dirty(stream);
    if (stream->in.size > 0) {
        expect_rest_of_value(stream);
        size = CLAMP(4 * stream->in.size, 16 * KIB, READ_MAX_BYTES);
        space = buf_reserve(&stream->in, size);
        if (space == NULL)
            return;
    }
    ssize_t received = recv(stream->fd, space, size, 0);
    if (received > 0)
        take_input(stream, (struct span){space, (size_t)received});
    else if (received == 0)
        end_input(stream);
    else if (errno != EAGAIN && errno != EINTR)
        stream_close(stream);
}
