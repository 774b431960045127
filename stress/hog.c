/* hog.c: write a hog's bytes to a plain socket. libzmq would never send half of a message, so on
 * ZeroMQ a hog frames its own, as ZMTP 3.0 has it. */
#include "hog.h"

#include <errno.h>
#include <unistd.h>

#include "base/alloc.h"
#include "run.h"
#include "wire/message.h"
#include "wire/pack.h"

#define PART_BYTES (256 * KIB)
#define SENT_MAX_BYTES (1024 * MIB)

enum {
    GREETING_BYTES = 64,
    FRAME_MORE = 1,
    FRAME_LONG = 2,
};

/* What a hog sends once, and what it then sends over and over. */
struct script {
    struct buf start, loop;
};

const char *hog_name(enum hog_kind kind)
{
    static const char *const names[HOG_KIND_COUNT] = {
        [HOG_OVERSIZED] = "oversized message", [HOG_SPLINTERED] = "splintered message",
        [HOG_STALLED] = "stalled message",     [HOG_DEAF] = "deaf caller",
        [HOG_SUBSCRIBER] = "deaf subscriber",
    };

    return names[kind];
}

static void add_zeros(struct buf *out, size_t size)
{
    memset(xcheck(buf_reserve(out, size)), 0, size);
    buf_commit(out, size);
}

static void add_frame_head(struct buf *out, uint8_t flags, size_t size)
{
    const uint64_t length = htobe64(size);

    flags |= FRAME_LONG;
    buf_append(out, &flags, sizeof(flags));
    buf_append(out, &length, sizeof(length));
}

/* Its arguments are a tag, zeros, or both. */
static void add_call(struct buf *out, bool framed, const char *method, const char *tag, size_t size)
{
    struct buf zeros = {0}, params = {0}, call = {0};

    add_zeros(&zeros, size);
    pack_array(&params, (tag != NULL) + (size > 0));
    if (tag != NULL)
        pack_text(&params, tag);
    if (size > 0)
        pack_bin(&params, buf_span(&zeros));
    message_pack_call(&call, &(struct message){.kind = MESSAGE_REQUEST,
                                               .method = span_of(method),
                                               .params = buf_span(&params)});
    if (framed)
        add_frame_head(out, 0, call.size);
    buf_append(out, call.data, call.size);
    buf_release(&zeros);
    buf_release(&params);
    buf_release(&call);
}

static void write_endless(struct script *script, bool framed, bool splintered)
{
    static const uint8_t empty_frame[] = {FRAME_MORE, 0};

    if (!framed) {
        /* A request whose one argument is 1G of bytes, or an array of as many numbers. */
        buf_append(&script->start, "\x94\x00\x00\xa9test.echo\x91", 14);
        buf_append(&script->start, splintered ? "\xdd\x40\0\0\0" : "\xc6\x40\0\0\0", 5);
        add_zeros(&script->loop, PART_BYTES);
    } else if (splintered) {
        for (size_t size = 0; size < PART_BYTES; size += sizeof(empty_frame))
            buf_append(&script->loop, empty_frame, sizeof(empty_frame));
    } else {
        add_frame_head(&script->loop, FRAME_MORE, PART_BYTES);
        add_zeros(&script->loop, PART_BYTES);
    }
}

static void write_script(struct script *script, enum hog_kind kind, bool framed)
{
    if (kind == HOG_STALLED) {
        add_call(&script->start, framed, "test.echo", NULL, HOG_MESSAGE_BYTES - KIB);
        script->start.size--;
    } else if (kind == HOG_DEAF) {
        add_call(&script->loop, framed, "test.echo", NULL, PART_BYTES);
    } else if (kind == HOG_SUBSCRIBER) {
        add_call(&script->start, framed, "event.subscribe", "hog", 0);
        add_call(&script->loop, framed, "event.fire", "hog", PART_BYTES);
    } else {
        write_endless(script, framed, kind == HOG_SPLINTERED);
    }
    if (script->start.failed || script->loop.failed)
        run_abort(STATUS_USAGE, "out of memory");
}

static bool is_zeromq(const struct hog *hog)
{
    return endpoint_is_zmq(&hog->target->settings.endpoint);
}

static const struct script *script_of(const struct hog *hog)
{
    static struct script scripts[HOG_KIND_COUNT][2];
    struct script *script = &scripts[hog->kind][is_zeromq(hog)];

    if (script->start.size + script->loop.size == 0)
        write_script(script, hog->kind, is_zeromq(hog));
    return script;
}

static struct span zeromq_handshake(void)
{
    static const char greeting[GREETING_BYTES] = "\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL";
    static const char ready[] = "\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06"
                                "DEALER";
    static char both[sizeof(greeting) + sizeof(ready) - 1];

    memcpy(both, greeting, sizeof(greeting));
    memcpy(both + sizeof(greeting), ready, sizeof(ready) - 1);
    return (struct span){both, sizeof(both)};
}

static void watch(struct hog *hog, int events)
{
    ev_io_stop(run.loop, &hog->watcher);
    ev_io_modify(&hog->watcher, events);
    if (events != 0)
        ev_io_start(run.loop, &hog->watcher);
}

/* The first byte past the server's greeting begins its READY, which lets messages follow. */
static void read_handshake(struct hog *hog)
{
    char bytes[GREETING_BYTES + 1];
    const ssize_t size = recv(hog->watcher.fd, bytes, hog->awaited_bytes, 0);

    if (size <= 0) {
        watch(hog, size < 0 && errno == EAGAIN ? EV_READ : 0);
        return;
    }
    hog->awaited_bytes -= (size_t)size;
    if (hog->awaited_bytes == 0) {
        hog->unsent = buf_span(&script_of(hog)->start);
        watch(hog, EV_WRITE);
    }
}

/* One part at a time, so that the checked connections have their turns. */
static void write_part(struct hog *hog)
{
    if (hog->unsent.size == 0 && hog->awaited_bytes == 0 && hog->sent_bytes < SENT_MAX_BYTES)
        hog->unsent = buf_span(&script_of(hog)->loop);
    if (hog->unsent.size == 0) {
        watch(hog, hog->awaited_bytes > 0 ? EV_READ : 0);
        return;
    }
    const ssize_t sent =
        send(hog->watcher.fd, hog->unsent.data, MIN(hog->unsent.size, PART_BYTES), MSG_NOSIGNAL);
    if (sent > 0) {
        hog->unsent = span_after(hog->unsent, (size_t)sent);
        hog->sent_bytes += (size_t)sent;
    } else if (errno != EAGAIN && errno != EINTR) {
        watch(hog, 0);
    }
}

static void on_ready(struct ev_loop *loop UNUSED, ev_io *watcher, int events)
{
    struct hog *hog = CONTAINER_OF(watcher, struct hog, watcher);

    if (events & EV_READ)
        read_handshake(hog);
    else
        write_part(hog);
}

void hog_connect(struct hog *hog)
{
    const struct endpoint_address *address = &hog->target->address;
    const int fd =
        socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        run_abort(STATUS_USAGE, "cannot make a socket: %s", strerror(errno));
    if (connect(fd, (const struct sockaddr *)&address->storage, address->size) < 0 &&
        errno != EINPROGRESS) {
        close(fd);
        return;
    }
    *hog = (struct hog){hog->kind, hog->target, true, run.now_ns, .lost_ns = run.lost_ns};
    hog->awaited_bytes = is_zeromq(hog) ? GREETING_BYTES + 1 : 0;
    hog->unsent = is_zeromq(hog) ? zeromq_handshake() : buf_span(&script_of(hog)->start);
    ev_io_init(&hog->watcher, on_ready, fd, EV_WRITE);
    ev_io_start(run.loop, &hog->watcher);
}

bool hog_was_cut_off(struct hog *hog)
{
    struct pollfd socket = {hog->watcher.fd, POLLRDHUP};

    if (poll(&socket, 1, 0) <= 0)
        return false;
    hog_close(hog);
    return true;
}

void hog_close(struct hog *hog)
{
    ev_io_stop(run.loop, &hog->watcher);
    close(hog->watcher.fd);
    hog->is_connected = false;
    hog->ended_ns = run.now_ns;
}
