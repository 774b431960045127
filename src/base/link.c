/* link.c: carry typed messages over one packet socket. Runs in the supervisor and in each of its
 * children. Owns the socket and the packets that wait for it. */
#include "base/link.h"

#include <assert.h>
#include <errno.h>
#include <ev.h>
#include <fcntl.h>
#include <poll.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"

enum {
    HEAD_MAX = 4 * KIB,
    INLINE_BODY_MAX = 16 * KIB,
    BODY_MAX = 256 * MIB,
    QUEUE_BYTES_MAX = 16 * MIB,
    RECEIVE_BATCH = 64,
};

/* A packet is this, the head padded to the same alignment, and the body unless it is sealed. */
struct frame {
    alignas(max_align_t) uint32_t type;
    uint32_t head_size;
    uint32_t fd_count; /* not counting the body's, which comes last */
    uint32_t sealed;
};

struct packet {
    STAILQ_ENTRY(packet) next;
    int fds[FD_PASS_MAX];
    size_t fd_count;
    size_t cost; /* toward QUEUE_BYTES_MAX */
    size_t size;
    char data[];
};

struct link {
    int fd;
    link_handler *handler;
    void *owner;
    struct ev_loop *loop;
    ev_io io;
    STAILQ_HEAD(, packet) queue;
    size_t queue_bytes;
    unsigned receiving; /* calls on the stack that still use this struct */
    bool cannot_send;
    bool ended; /* the handler has been told, or the link is destroyed */
};

static size_t padded(size_t size)
{
    return roundup(size, alignof(struct frame));
}

static void close_all(int fds[FD_PASS_MAX], size_t count)
{
    for (size_t i = 0; i < count; i++)
        fd_close(&fds[i]);
}

static void update_interest(struct link *link)
{
    int events = EV_READ | (STAILQ_EMPTY(&link->queue) ? 0 : EV_WRITE);

    if (link->loop == NULL)
        return;
    if (link->ended) {
        ev_io_stop(link->loop, &link->io);
    } else if (!ev_is_active(&link->io) || (link->io.events & (EV_READ | EV_WRITE)) != events) {
        ev_io_stop(link->loop, &link->io);
        ev_io_set(&link->io, link->fd, events);
        ev_io_start(link->loop, &link->io);
    }
}

static void drop_first(struct link *link)
{
    struct packet *packet = STAILQ_FIRST(&link->queue);

    STAILQ_REMOVE_HEAD(&link->queue, next);
    link->queue_bytes -= packet->cost;
    close_all(packet->fds, packet->fd_count);
    free(packet);
}

static void stop_sending(struct link *link)
{
    link->cannot_send = true;
    while (!STAILQ_EMPTY(&link->queue))
        drop_first(link);
}

static void send_queued(struct link *link)
{
    while (!STAILQ_EMPTY(&link->queue)) {
        const struct packet *packet = STAILQ_FIRST(&link->queue);
        struct span whole = {packet->data, packet->size};

        if (fd_send(link->fd, &whole, 1, packet->fds, packet->fd_count)) {
            drop_first(link);
        } else if (errno == EAGAIN) {
            break;
        } else {
            /* A message that we accepted is lost, so both sides must see the link end. What the
             * peer has sent can still be read. */
            stop_sending(link);
            (void)shutdown(link->fd, SHUT_RDWR);
        }
    }
    update_interest(link);
}

static bool enqueue(struct link *link, const struct span *parts, size_t part_count, const int *fds,
                    size_t fd_count, size_t sealed_size)
{
    size_t size = 0;

    for (size_t i = 0; i < part_count; i++)
        size += parts[i].size;
    if (link->queue_bytes >= QUEUE_BYTES_MAX) {
        errno = ENOBUFS;
        return false;
    }

    struct packet *packet = xcalloc(1, sizeof(*packet) + size);
    for (; packet->fd_count < fd_count; packet->fd_count++) {
        packet->fds[packet->fd_count] = fcntl(fds[packet->fd_count], F_DUPFD_CLOEXEC, 0);
        if (packet->fds[packet->fd_count] < 0) {
            close_all(packet->fds, packet->fd_count);
            free(packet);
            return false;
        }
    }
    for (size_t i = 0; i < part_count; i++) {
        if (parts[i].size > 0)
            memcpy(packet->data + packet->size, parts[i].data, parts[i].size);
        packet->size += parts[i].size;
    }
    packet->cost = sizeof(*packet) + size + sealed_size;
    link->queue_bytes += packet->cost;
    STAILQ_INSERT_TAIL(&link->queue, packet, next);
    update_interest(link);
    return true;
}

bool link_send(struct link *link, const struct link_message *message)
{
    static const char zeros[alignof(struct frame)];
    const bool sealed = message->body.size > INLINE_BODY_MAX;
    const size_t fd_count = message->fd_count + sealed;
    const struct frame frame = {message->type, (uint32_t)message->head.size,
                                (uint32_t)message->fd_count, sealed};
    const struct span parts[] = {
        LINK_HEAD(frame),
        message->head,
        {zeros, padded(message->head.size) - message->head.size},
        sealed ? (struct span){0} : message->body,
    };
    int fds[FD_PASS_MAX];

    assert(message->head.size <= HEAD_MAX && message->fd_count <= FD_PASS_MAX);
    send_queued(link);
    if (link->cannot_send || message->body.size > BODY_MAX || fd_count > FD_PASS_MAX) {
        errno = link->cannot_send ? EPIPE : EMSGSIZE;
        return false;
    }
    memcpy(fds, message->fds, sizeof(fds));
    if (sealed) {
        fds[fd_count - 1] = fd_seal(&message->body, 1);
        if (fds[fd_count - 1] < 0)
            return false;
    }

    bool first = STAILQ_EMPTY(&link->queue);
    bool taken = first && fd_send(link->fd, parts, COUNT_OF(parts), fds, fd_count);
    if (!taken && (!first || errno == EAGAIN))
        taken =
            enqueue(link, parts, COUNT_OF(parts), fds, fd_count, sealed ? message->body.size : 0);
    if (sealed)
        fd_close(&fds[fd_count - 1]);
    return taken;
}

/* Fills in a message whose descriptors have been received. False if the framing is broken. */
static bool unpack(struct span packet, struct link_message *message, struct span *mapping)
{
    struct frame frame;
    size_t fd_count = 0;

    if (packet.size < sizeof(frame))
        return false;
    memcpy(&frame, packet.data, sizeof(frame));
    while (fd_count < FD_PASS_MAX && message->fds[fd_count] >= 0)
        fd_count++;

    size_t body_at = sizeof(frame) + padded(frame.head_size);
    if (frame.head_size > HEAD_MAX || body_at > packet.size || frame.sealed > 1 ||
        (uint64_t)frame.fd_count + frame.sealed != fd_count)
        return false;
    message->type = frame.type;
    message->fd_count = frame.fd_count;
    message->head = (struct span){packet.data + sizeof(frame), frame.head_size};
    message->body = (struct span){packet.data + body_at, packet.size - body_at};
    if (frame.sealed == 0)
        return true;
    if (!fd_map_sealed(message->fds[frame.fd_count], BODY_MAX, mapping))
        return false;
    fd_close(&message->fds[frame.fd_count]);
    message->body = *mapping;
    return true;
}

/* False if nothing was waiting. */
static bool receive_one(struct link *link)
{
    alignas(struct frame) char data[sizeof(struct frame) + HEAD_MAX + INLINE_BODY_MAX];
    struct link_message message = {0};
    struct span mapping = {0};
    ssize_t size = fd_receive(link->fd, data, sizeof(data), message.fds);

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (size > 0 && unpack((struct span){data, (size_t)size}, &message, &mapping)) {
        link->handler(link->owner, &message);
    } else {
        link->ended = true;
        stop_sending(link);
        update_interest(link);
        link->handler(link->owner, NULL);
    }
    close_all(message.fds, FD_PASS_MAX);
    fd_unmap(&mapping);
    return true;
}

/* Whether the handler ran, after which the link may be gone. */
static bool receive_up_to(struct link *link, unsigned limit)
{
    unsigned count = 0;

    link->receiving++;
    while (count < limit && !link->ended && receive_one(link))
        count++;
    link->receiving--;
    if (count > 0 && link->fd < 0 && link->receiving == 0)
        free(link);
    return count > 0;
}

void link_receive(struct link *link)
{
    (void)receive_up_to(link, RECEIVE_BATCH);
}

static void on_ready(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct link *link = CONTAINER_OF(io, struct link, io);

    if ((events & EV_WRITE) != 0)
        send_queued(link);
    if ((events & EV_READ) != 0)
        link_receive(link);
}

struct link *link_create(int fd, link_handler *handler, void *owner)
{
    struct link *link = xcalloc(1, sizeof(*link));

    link->fd = fd;
    link->handler = handler;
    link->owner = owner;
    STAILQ_INIT(&link->queue);
    ev_io_init(&link->io, on_ready, fd, EV_READ);
    return link;
}

void link_destroy(struct link **linkp)
{
    struct link *link = *linkp;

    if (link == NULL)
        return;
    *linkp = NULL;
    link_attach(link, NULL);
    link->ended = true;
    stop_sending(link);
    fd_close(&link->fd);
    if (link->receiving == 0)
        free(link);
}

void link_attach(struct link *link, struct ev_loop *loop)
{
    if (link->loop != NULL)
        ev_io_stop(link->loop, &link->io);
    link->loop = loop;
    update_interest(link);
}

bool link_wait(struct link *link, int64_t deadline_ns)
{
    for (;;) {
        if (link->ended)
            return false;
        send_queued(link);
        if (receive_up_to(link, 1))
            return true;
        if (!fd_wait(link->fd, STAILQ_EMPTY(&link->queue) ? POLLIN : POLLIN | POLLOUT, deadline_ns))
            return false;
    }
}

bool link_flush(struct link *link, int64_t deadline_ns)
{
    do
        send_queued(link);
    while (!STAILQ_EMPTY(&link->queue) && fd_wait(link->fd, POLLOUT, deadline_ns));
    return STAILQ_EMPTY(&link->queue) && !link->cannot_send;
}
