/* memory.c: make, map and unmap a channel's memory. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "channel/layout.h"

int channel_make_memory(void)
{
    const uint64_t layout = CHANNEL_LAYOUT;
    int fd = memfd_create("mwpool-channel", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    /* Sealed, because a worker that truncated it would kill every reader with SIGBUS. */
    if (fd >= 0 && (ftruncate(fd, (off_t)MEMORY_BYTES) != 0 ||
                    pwrite(fd, &layout, sizeof(layout), 0) != (ssize_t)sizeof(layout) ||
                    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0))
        fd_close(&fd);
    return fd;
}

static bool map_memory(struct channel *channel, int fd)
{
    struct stat file;

    if (fstat(fd, &file) != 0)
        return false;
    if (file.st_size != (off_t)MEMORY_BYTES) {
        errno = EPROTO;
        return false;
    }
    void *memory = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return false;
    channel->shared = memory;
    if (channel->shared->page.layout != CHANNEL_LAYOUT) {
        errno = EPROTO;
        return false;
    }
    return madvise(memory, MEMORY_BYTES, MADV_DONTFORK) == 0;
}

static void find_ring(struct channel *channel, enum ring_id id, char *bytes, size_t size)
{
    channel->rings[id].bytes = bytes;
    channel->rings[id].size = size;
    channel->rings[id].annex = (char *)channel->shared + ANNEXES_OFFSET + (size_t)id * ANNEX_BYTES;
    channel->rings[id].shared = &channel->shared->cursors[id];
}

struct channel *channel_open(int memory_fd, int bell_fd, enum channel_side side)
{
    struct channel *channel = calloc(1, sizeof(*channel));

    if (channel == NULL) {
        fd_close(&bell_fd);
        return NULL;
    }
    channel->bell_fd = bell_fd;
    TAILQ_INIT(&channel->attachments);
    if (!map_memory(channel, memory_fd)) {
        channel_close(&channel);
        return NULL;
    }
    struct shared *shared = channel->shared;
    channel->me = &shared->sides[side == SIDE_WORKER ? SIDE_WORKER : SIDE_ROUTER];
    channel->peer = &shared->sides[side == SIDE_WORKER ? SIDE_ROUTER : SIDE_WORKER];
    find_ring(channel, RING_REQUESTS, shared->request_bytes, sizeof(shared->request_bytes));
    find_ring(channel, RING_CONTROL, shared->control_bytes, sizeof(shared->control_bytes));
    find_ring(channel, RING_OUT, shared->out_bytes, sizeof(shared->out_bytes));
    return channel;
}

void channel_close(struct channel **channelp)
{
    struct channel *channel = *channelp;
    int saved = errno;

    if (channel == NULL)
        return;
    *channelp = NULL;
    attachment_discard_all(channel);
    fd_close(&channel->bell_fd);
    if (channel->shared != NULL)
        (void)munmap(channel->shared, MEMORY_BYTES); /* a whole mapping: cannot fail */
    free(channel);
    errno = saved;
}

struct status_page *channel_page(const struct channel *channel)
{
    return &channel->shared->page;
}

void *channel_evidence(const struct channel *channel)
{
    return (char *)channel->shared + EVIDENCE_OFFSET;
}

size_t channel_evidence_offset(void)
{
    return EVIDENCE_OFFSET;
}
