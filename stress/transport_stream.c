/* transport_stream.c: a connection over a unix or TCP socket. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/fd.h"
#include "connection.h"
#include "run.h"
#include "traffic.h"
#include "violations.h"
#include "wire/message.h"
#include "wire/pack.h"

#define ANSWER_MAX (1024 * MIB)

void connection_pack_request(struct connection *conn, struct request *request)
{
    message_pack_call(&conn->output, &(struct message){
                                         .kind = MESSAGE_REQUEST,
                                         .msgid = (uint32_t)request->serial,
                                         .method = span_of(request->spec.method->name),
                                         .params = requests_params(request),
                                         .timeout_ns = request->spec.deadline_ns,
                                     });
}

void connection_pack_cancel(struct connection *conn, const struct request *request)
{
    pack_array(&conn->output, 3);
    pack_uint(&conn->output, MESSAGE_NOTIFICATION);
    pack_text(&conn->output, "pool.cancel");
    pack_array(&conn->output, 1);
    pack_uint(&conn->output, (uint32_t)request->serial);
}

/* False if the framing is lost. */
static bool take_messages(struct connection *conn)
{
    enum scan_result result;

    while ((result = scan_next(&conn->scanner, buf_span(&conn->input), ANSWER_MAX)) == SCAN_DONE) {
        requests_receive(conn, (struct span){conn->input.data, conn->scanner.offset});
        buf_consume(&conn->input, conn->scanner.offset);
        scan_reset(&conn->scanner);
    }
    if (result != SCAN_MORE)
        violations_add(VIOLATION_WRONG, NULL, "the server sent bytes that are not MessagePack");
    return result == SCAN_MORE;
}

static void on_readable(struct ev_loop *loop UNUSED, ev_io *watcher, int events UNUSED)
{
    static char chunk[256 * KIB];
    struct connection *conn = watcher->data;
    const ssize_t size = read(watcher->fd, chunk, sizeof(chunk));

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    run_read_clock();
    if (size > 0)
        buf_append(&conn->input, chunk, (size_t)size);
    if (conn->input.failed)
        run_abort(STATUS_USAGE, "out of memory");
    if (size <= 0 || !take_messages(conn))
        traffic_lose(conn);
}

static void watch(ev_io *watcher, bool wanted)
{
    if (wanted)
        ev_io_start(run.loop, watcher);
    else
        ev_io_stop(run.loop, watcher);
}

static void stream_flush(struct connection *conn)
{
    if (conn->output.failed)
        run_abort(STATUS_USAGE, "out of memory");
    if (conn->output.size > 0) {
        const ssize_t size =
            send(conn->writer.fd, conn->output.data, conn->output.size, MSG_NOSIGNAL);

        if (size >= 0)
            buf_consume(&conn->output, (size_t)size);
        else if (errno != EAGAIN && errno != EINTR)
            buf_clear(&conn->output); /* the reader meets the end, after the last answers */
    }
    if (conn->half_closing && conn->output.size == 0)
        (void)shutdown(conn->writer.fd, SHUT_WR); /* if it fails, the reader hears why */
    watch(&conn->writer, conn->output.size > 0);
    watch(&conn->reader, !conn->paused);
}

static void on_writable(struct ev_loop *loop UNUSED, ev_io *watcher, int events UNUSED)
{
    stream_flush(watcher->data);
}

int transport_stream_connect(const struct endpoint_address *address)
{
    const int family = address->storage.ss_family, on = 1;
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -1;
    if ((family != AF_UNIX && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0) ||
        (connect(fd, (const struct sockaddr *)&address->storage, address->size) < 0 &&
         errno != EINPROGRESS))
        fd_close(&fd);
    return fd;
}

static bool stream_open(struct connection *conn)
{
    const int fd = transport_stream_connect(&conn->target->address);

    if (fd < 0)
        return false;
    ev_io_init(&conn->reader, on_readable, fd, EV_READ);
    ev_io_init(&conn->writer, on_writable, fd, EV_WRITE);
    conn->reader.data = conn->writer.data = conn;
    scan_reset(&conn->scanner);
    return true;
}

static void stream_close(struct connection *conn)
{
    watch(&conn->reader, false);
    watch(&conn->writer, false);
    close(conn->reader.fd);
    buf_release(&conn->input);
    buf_release(&conn->output);
}

const struct transport transport_stream = {
    "stream",     stream_open,  connection_pack_request, connection_pack_cancel,
    stream_flush, stream_close,
};
