/* bell.c: the socket beside a channel. Each packet on it is a number: 0 only wakes the other
 * side, and any other is the serial of the attachment whose memfd comes with it. */
#include <errno.h>
#include <stdlib.h>

#include "base/fd.h"
#include "channel/layout.h"

enum {
    ATTACHMENTS_MAX = 1024, /* several times what the socket holds */
    PACKETS_PER_HEARING = 64,
};

#define ATTACHMENT_BYTES_MAX ((size_t)UINT32_MAX)

int channel_bell_fd(const struct channel *channel)
{
    return channel->bell_fd;
}

static bool send_packet(struct channel *channel, uint64_t serial, int fd)
{
    const struct span packet = {(const char *)&serial, sizeof(serial)};

    return fd_send(channel->bell_fd, &packet, 1, &fd, fd >= 0 ? 1 : 0);
}

/* channel_wake and channel_sleep each store, fence, then load what the other stored. So either
 * the sleeper sees the new cursor or the waker sees the flag, and no wake-up is lost. The fence
 * is an exchange on a private word, which ThreadSanitizer understands too. */
static void fence(void)
{
#ifdef __SANITIZE_THREAD__
    _Atomic int word = 0;
    (void)atomic_exchange(&word, 1);
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

void channel_wake(struct channel *channel)
{
    bool has_put = channel->has_put;

    if (!has_put && !channel->has_got)
        return;
    channel->has_put = channel->has_got = false;
    fence();
    if (!channel->peer->asleep || !(has_put || channel->peer->wants_room))
        return;
    /* A full bell is ringing already, and a closed one has nobody to wake. After any other
     * failure the flag goes back, so that the next call tries again. */
    if (atomic_exchange(&channel->peer->asleep, 0) && !send_packet(channel, 0, -1) &&
        errno != EAGAIN && errno != EPIPE) {
        channel->peer->asleep = 1;
        channel->has_put = true;
    }
}

void channel_wake_lazily(struct channel *channel)
{
    fence();
    if (!channel->peer->looks_soon)
        channel_wake(channel);
}

void channel_promise_look(struct channel *channel, bool promises)
{
    atomic_store_explicit(&channel->me->looks_soon, promises, memory_order_relaxed);
}

static bool has_reason_to_rise(struct channel *channel, unsigned rings)
{
    bool rise = false;

    for (enum ring_id id = 0; id < RING_COUNT; id++) {
        const struct ring *ring = &channel->rings[id];

        if ((rings & (1U << id)) != 0 && channel_has_input(channel, id))
            rise = true;
        if ((channel->full_rings & (1U << id)) != 0 && ring->shared->read != ring->other) {
            channel->full_rings &= ~(1U << id);
            rise = true;
        }
    }
    return rise;
}

bool channel_sleep(struct channel *channel, unsigned rings)
{
    atomic_store_explicit(&channel->me->wants_room, channel->full_rings != 0, memory_order_relaxed);
    atomic_store_explicit(&channel->me->asleep, 1, memory_order_release);
    fence();
    if (!has_reason_to_rise(channel, rings))
        return true;
    channel_rise(channel);
    return false;
}

void channel_rise(struct channel *channel)
{
    atomic_store_explicit(&channel->me->asleep, 0, memory_order_relaxed);
}

/* Mapped at once, so that waiting attachments take no descriptors. */
static bool keep_attachment(struct channel *channel, uint64_t serial, int fd)
{
    struct attachment *attachment =
        channel->attachment_count < ATTACHMENTS_MAX ? malloc(sizeof(*attachment)) : NULL;

    if (attachment == NULL || !fd_map_sealed(fd, ATTACHMENT_BYTES_MAX, &attachment->mapping)) {
        free(attachment);
        return false;
    }
    attachment->serial = serial;
    TAILQ_INSERT_TAIL(&channel->attachments, attachment, entry);
    channel->attachment_count++;
    return true;
}

static enum channel_result receive_packet(struct channel *channel, uint64_t *serial)
{
    int fds[FD_PASS_MAX];
    ssize_t size = fd_receive(channel->bell_fd, serial, sizeof(*serial), fds);

    if (size < 0 && errno == EMSGSIZE)
        return CHANNEL_CORRUPT;
    if (size < 0)
        return errno == EAGAIN ? CHANNEL_AGAIN : CHANNEL_FAILED;
    bool valid = size == (ssize_t)sizeof(*serial) &&
                 (*serial == 0 || keep_attachment(channel, *serial, fds[0]));
    for (size_t i = 0; i < FD_PASS_MAX; i++)
        fd_close(&fds[i]);
    if (size == 0)
        return CHANNEL_FAILED;
    return valid ? CHANNEL_OK : CHANNEL_CORRUPT;
}

enum channel_result channel_hear(struct channel *channel)
{
    enum channel_result result = CHANNEL_OK;
    uint64_t serial = 1;

    /* A plain ring is nearly always the last packet: stopping there saves a system call. */
    for (int i = 0; i < PACKETS_PER_HEARING && result == CHANNEL_OK && serial != 0; i++)
        result = receive_packet(channel, &serial);
    return result == CHANNEL_AGAIN ? CHANNEL_OK : result;
}

enum channel_result attachment_send(struct channel *channel, int fd, uint64_t *serial)
{
    *serial = ++channel->attachments_sent;
    if (send_packet(channel, *serial, fd))
        return CHANNEL_OK;
    return errno == EAGAIN ? CHANNEL_AGAIN : CHANNEL_FAILED;
}

static struct span take_attachment(struct channel *channel, struct attachment *attachment)
{
    struct span mapping = attachment->mapping;

    TAILQ_REMOVE(&channel->attachments, attachment, entry);
    channel->attachment_count--;
    free(attachment);
    return mapping;
}

enum channel_result attachment_claim(struct channel *channel, uint64_t serial, struct span *mapping)
{
    /* An attachment is sent before its record is published, so it is here or in the socket. */
    for (int i = 0; i < ATTACHMENTS_MAX; i++) {
        struct attachment *attachment;
        uint64_t received;

        TAILQ_FOREACH (attachment, &channel->attachments, entry) {
            if (attachment->serial == serial) {
                *mapping = take_attachment(channel, attachment);
                return CHANNEL_OK;
            }
        }
        if (receive_packet(channel, &received) != CHANNEL_OK)
            break;
    }
    return CHANNEL_CORRUPT;
}

void attachment_discard_all(struct channel *channel)
{
    struct attachment *next;

    for (struct attachment *attachment = TAILQ_FIRST(&channel->attachments); attachment != NULL;
         attachment = next) {
        next = TAILQ_NEXT(attachment, entry);
        struct span mapping = take_attachment(channel, attachment);
        fd_unmap(&mapping);
    }
}
