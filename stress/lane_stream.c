/* lane_stream.c: a lane over a unix or TCP socket. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "lane.h"
#include "run.h"
#include "traffic.h"
#include "verdict.h"
#include "wire/message.h"
#include "wire/pack.h"

#define ANSWER_MAX (1024 * MIB)

void lane_pack_request(struct lane *lane, struct entry *entry)
{
    message_pack_call(&lane->output, &(struct message){
                                         .kind = MESSAGE_REQUEST,
                                         .msgid = (uint32_t)entry->serial,
                                         .method = span_of(entry->order.method->name),
                                         .params = ledger_params(entry),
                                         .timeout_ns = entry->order.deadline_ns,
                                     });
}

void lane_pack_cancel(struct lane *lane, const struct entry *entry)
{
    pack_array(&lane->output, 3);
    pack_uint(&lane->output, MESSAGE_NOTIFICATION);
    pack_text(&lane->output, "pool.cancel");
    pack_array(&lane->output, 1);
    pack_uint(&lane->output, (uint32_t)entry->serial);
}

/* False if the framing is lost. */
static bool take_messages(struct lane *lane)
{
    enum scan_result result;

    while ((result = scan_next(&lane->scanner, buf_span(&lane->input), ANSWER_MAX)) == SCAN_DONE) {
        ledger_receive(lane, (struct span){lane->input.data, lane->scanner.offset});
        buf_consume(&lane->input, lane->scanner.offset);
        scan_reset(&lane->scanner);
    }
    if (result != SCAN_MORE)
        verdict_add(VIOLATION_WRONG, NULL, "the server sent bytes that are not MessagePack");
    return result == SCAN_MORE;
}

static void on_readable(struct ev_loop *loop UNUSED, ev_io *watcher, int events UNUSED)
{
    static char chunk[256 * KIB];
    struct lane *lane = watcher->data;
    const ssize_t size = read(watcher->fd, chunk, sizeof(chunk));

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    run_read_clock();
    if (size > 0)
        buf_append(&lane->input, chunk, (size_t)size);
    if (lane->input.failed)
        run_abort(STATUS_USAGE, "out of memory");
    if (size <= 0 || !take_messages(lane))
        traffic_lose(lane);
}

static void watch(ev_io *watcher, bool wanted)
{
    if (wanted)
        ev_io_start(run.loop, watcher);
    else
        ev_io_stop(run.loop, watcher);
}

static void stream_flush(struct lane *lane)
{
    if (lane->output.failed)
        run_abort(STATUS_USAGE, "out of memory");
    if (lane->output.size > 0) {
        const ssize_t size =
            send(lane->writer.fd, lane->output.data, lane->output.size, MSG_NOSIGNAL);

        if (size >= 0)
            buf_consume(&lane->output, (size_t)size);
        else if (errno != EAGAIN && errno != EINTR)
            buf_clear(&lane->output); /* the reader meets the end, after the last answers */
    }
    if (lane->ending && lane->output.size == 0)
        (void)shutdown(lane->writer.fd, SHUT_WR); /* if it fails, the reader hears why */
    watch(&lane->writer, lane->output.size > 0);
    watch(&lane->reader, !lane->deaf);
}

static void on_writable(struct ev_loop *loop UNUSED, ev_io *watcher, int events UNUSED)
{
    stream_flush(watcher->data);
}

static bool stream_open(struct lane *lane)
{
    const struct endpoint_address *address = &lane->target->address;
    const int family = address->storage.ss_family, on = 1;
    const int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;
    if ((family != AF_UNIX && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0) ||
        (connect(fd, (const struct sockaddr *)&address->storage, address->size) < 0 &&
         errno != EINPROGRESS)) {
        const int cause = errno;

        close(fd);
        errno = cause;
        return false;
    }
    ev_io_init(&lane->reader, on_readable, fd, EV_READ);
    ev_io_init(&lane->writer, on_writable, fd, EV_WRITE);
    lane->reader.data = lane->writer.data = lane;
    scan_reset(&lane->scanner);
    return true;
}

static void stream_close(struct lane *lane)
{
    watch(&lane->reader, false);
    watch(&lane->writer, false);
    close(lane->reader.fd);
    buf_release(&lane->input);
    buf_release(&lane->output);
}

const struct transport transport_stream = {
    "stream", stream_open, lane_pack_request, lane_pack_cancel, stream_flush, stream_close,
};
