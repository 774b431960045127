/* stream_input.c: read one stream connection, and cut what comes into messages. Most reads end at a
 * message's end, so they go through one shared buffer and an idle connection holds none. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/large.h"
#include "router/doors/stream.h"
#include "wire/token.h"

#define READ_MAX_BYTES MIB

static struct arrival arrival_of(struct conn *conn, struct span bytes)
{
    return (struct arrival){&conn->client, conn->listener, NO_SPAN, bytes};
}

static struct arrival last_arrival(struct conn *conn, struct span bytes)
{
    return (struct arrival){&conn->client, conn->listener, NO_SPAN, bytes, true};
}

/* Text is valid MessagePack, a number for each byte. Anything but an array ends the connection,
 * so that a request cannot be smuggled in the body of another protocol. */
static bool can_start_message(const struct conn *conn, uint8_t first)
{
    return (first & 0xf0) == 0x90 || first == 0xdc || first == 0xdd ||
           listener_is_opaque(conn->listener);
}

static void discard_input(struct conn *conn)
{
    conn->state = CONN_DISCARDING;
    conn->unparsed = false;
    buf_release(&conn->in);
    conn_mark_dirty(conn);
}

void conn_give_up_input(struct conn *conn, enum mw_code code, const char *why)
{
    const struct arrival arrival = last_arrival(conn, buf_span(&conn->in));

    rpc_refuse(&arrival, code, why);
    discard_input(conn);
}

/* Takes whole messages off the front of `rest`. False if the framing is lost. */
static bool parse(struct conn *conn, struct span *rest)
{
    const struct core *core = conn->client.core;
    const size_t limit = core->settings.max_message;
    const uint64_t effort = core->effort;
    enum scan_result result = SCAN_DONE;

    while (rest->size > 0 && !conn->client.congested && !core_wants_a_break(core, effort)) {
        result = can_start_message(conn, (uint8_t)rest->data[0])
                     ? scan_next(&conn->scanner, *rest, limit)
                     : SCAN_MALFORMED;
        if (result != SCAN_DONE)
            break;
        const struct arrival arrival =
            arrival_of(conn, (struct span){rest->data, conn->scanner.offset});
        *rest = (struct span){rest->data + arrival.bytes.size, rest->size - arrival.bytes.size};
        scan_reset(&conn->scanner);
        rpc_take(&arrival);
    }
    conn->unparsed = rest->size > 0 && result == SCAN_DONE;
    if (result == SCAN_DONE || result == SCAN_MORE)
        return true;

    const struct arrival arrival = last_arrival(conn, *rest);
    rpc_refuse_unscanned(&arrival, result);
    discard_input(conn);
    return false;
}

void conn_parse_held(struct conn *conn)
{
    struct span rest = buf_span(&conn->in);

    conn->read_ns = conn->client.core->now_ns;
    if (parse(conn, &rest))
        buf_consume(&conn->in, conn->in.size - rest.size);
}

static void end_input(struct conn *conn)
{
    struct epoll_event hangup = {.events = 0, .data.ptr = conn};

    if (conn->in.size > 0) {
        const struct arrival arrival = last_arrival(conn, buf_span(&conn->in));

        rpc_refuse_unscanned(&arrival, SCAN_MORE);
        buf_release(&conn->in);
    }
    conn->state = CONN_HALF_CLOSED;
    /* A hang-up that has happened already is reported at once. */
    if (conn->client.gone ||
        (conn->client.request_count > 0 &&
         epoll_ctl(conn->streams->hangup_fd, EPOLL_CTL_ADD, conn->fd, &hangup) != 0))
        conn_close(conn);
}

static void take_input(struct conn *conn, struct span fresh)
{
    /* It may have been sent after this turn began, and its deadlines must not count from before. */
    conn->read_ns = conn->client.core->now_ns = clock_now_ns();
    if (conn->state != CONN_OPEN)
        return;
    if (conn->in.size > 0) {
        buf_commit(&conn->in, fresh.size);
        conn_parse_held(conn);
    } else if (parse(conn, &fresh)) {
        buf_append(&conn->in, fresh.data, fresh.size);
    }
}

/* Growing by steps would copy a large value several times. Its size is believed only once a fair
 * part has come; the scanner has checked it against max_message. */
static void expect_rest_of_value(struct conn *conn)
{
    if (conn->unparsed || conn->in.size < conn->scanner.offset + READ_MAX_BYTES)
        return;

    const struct span value = {conn->in.data + conn->scanner.offset,
                               conn->in.size - conn->scanner.offset};
    const uint64_t size = token_size(token_peek(value));
    if (size > value.size + conn->in.room)
        large_reserve(&conn->in, size - value.size + 2 * READ_MAX_BYTES);
}

void conn_read(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct conn *conn = CONTAINER_OF(watcher, struct conn, reader);
    char *space = conn->streams->scratch;
    size_t size = sizeof(conn->streams->scratch);

    conn_mark_dirty(conn);
    if (conn->in.size > 0) {
        expect_rest_of_value(conn);
        size = CLAMP(4 * conn->in.size, 16 * KIB, READ_MAX_BYTES);
        space = buf_reserve(&conn->in, size);
        if (space == NULL)
            return;
    }
    ssize_t received = recv(conn->fd, space, size, 0);
    if (received > 0)
        take_input(conn, (struct span){space, (size_t)received});
    else if (received == 0)
        end_input(conn);
    else if (errno != EAGAIN && errno != EINTR)
        conn_close(conn);
}
