/* fd.c: pass descriptors and sealed memory between processes. */
#include "base/fd.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    PARTS_MAX = 8,
    IMMUTABLE = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW,
};

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(FD_PASS_MAX * sizeof(int))];
};

void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        (void)close(*fd); /* Linux frees the descriptor whatever close returns */
    *fd = -1;
    errno = saved;
}

bool fd_wait(int fd, short events, int64_t deadline_ns)
{
    struct pollfd watched = {.fd = fd, .events = events};

    while (clock_now_ns() < deadline_ns) {
        int ready = poll(&watched, 1, clock_poll_ms(deadline_ns));

        if (ready > 0)
            return true;
        if (ready < 0 && errno != EINTR)
            return false;
    }
    errno = ETIMEDOUT;
    return false;
}

bool fd_set_option(int socket, int level, int name, int value)
{
    return setsockopt(socket, level, name, &value, sizeof(value)) == 0;
}

bool fd_tune_tcp(int socket, int idle_s, int interval_s, int probes)
{
    return fd_set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1) &&
           fd_set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1) &&
           fd_set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, idle_s) &&
           fd_set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval_s) &&
           fd_set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, probes);
}

bool fd_send(int socket, const struct span *parts, size_t part_count, const int *fds,
             size_t fd_count)
{
    struct iovec vector[PARTS_MAX];
    union rights rights = {.space = {0}};
    struct msghdr packet = {.msg_iov = vector, .msg_iovlen = part_count};

    assert(part_count <= PARTS_MAX && fd_count <= FD_PASS_MAX);
    for (size_t i = 0; i < part_count; i++)
        vector[i] = (struct iovec){(void *)parts[i].data, parts[i].size};
    if (fd_count > 0) {
        packet.msg_control = &rights;
        packet.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        rights.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        memcpy(CMSG_DATA(&rights.header), fds, fd_count * sizeof(int));
    }
    return sendmsg(socket, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

ssize_t fd_receive(int socket, void *data, size_t capacity, int fds[FD_PASS_MAX])
{
    struct iovec vector = {data, capacity};
    union rights rights;
    struct msghdr packet = {.msg_iov = &vector,
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = sizeof(rights)};

    for (size_t i = 0; i < FD_PASS_MAX; i++)
        fds[i] = -1;
    ssize_t size = recvmsg(socket, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    /* A peer that closed with unread input is reported once, ahead of what it had sent. */
    if (size < 0 && errno == ECONNRESET)
        size = recvmsg(socket, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -1;

    const struct cmsghdr *header = CMSG_FIRSTHDR(&packet);
    if (header != NULL && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    if ((packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
        for (size_t i = 0; i < FD_PASS_MAX; i++)
            fd_close(&fds[i]);
        errno = EMSGSIZE;
        return -1;
    }
    return size;
}

bool fd_write_all(int fd, struct span rest)
{
    while (rest.size > 0) {
        ssize_t written = write(fd, rest.data, rest.size);

        if (written < 0 && errno != EINTR)
            return false;
        if (written > 0)
            rest = (struct span){rest.data + written, rest.size - (size_t)written};
    }
    return true;
}

/* The limit holds for a memfd too, and a write past it would kill a process that runs users' code,
 * where SIGXFSZ is theirs to handle. */
static bool fits_in_a_file(const struct span *parts, size_t part_count)
{
    struct rlimit limit;
    size_t size = 0;

    for (size_t i = 0; i < part_count; i++)
        size += parts[i].size;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0)
        return false;
    if (size > limit.rlim_cur)
        errno = EFBIG;
    return size <= limit.rlim_cur;
}

int fd_seal(const struct span *parts, size_t part_count)
{
    if (!fits_in_a_file(parts, part_count))
        return -1;

    int fd = memfd_create("mwpool-message", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool ok = fd >= 0;

    for (size_t i = 0; ok && i < part_count; i++)
        ok = fd_write_all(fd, parts[i]);
    if (!ok || fcntl(fd, F_ADD_SEALS, IMMUTABLE | F_SEAL_SEAL) != 0)
        fd_close(&fd);
    return fd;
}

bool fd_map_sealed(int fd, size_t limit, struct span *mapping)
{
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);

    if (seals < 0 || fstat(fd, &file) != 0)
        return false;
    if ((seals & IMMUTABLE) != IMMUTABLE || file.st_size <= 0 || (size_t)file.st_size > limit) {
        errno = EBADMSG;
        return false;
    }
    void *data = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return false;
    *mapping = (struct span){data, (size_t)file.st_size};
    return true;
}

void fd_unmap(struct span *mapping)
{
    if (mapping->data != NULL)
        (void)munmap((void *)mapping->data, mapping->size); /* a whole mapping: cannot fail */
    *mapping = (struct span){0};
}
