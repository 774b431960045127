/* log_sink.c: write to whatever a log's descriptor is, without waiting for its reader. */
#include "base/log_sink.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log_line.h"

struct log_sink log_sink_open(int fd)
{
    char path[sizeof("/proc/self/fd/2147483647")];
    struct stat file;

    if (fstat(fd, &file) != 0)
        return (struct log_sink){SINK_PLAIN, fd};
    if (S_ISSOCK(file.st_mode))
        return (struct log_sink){SINK_SOCKET, fd};
    if (!S_ISFIFO(file.st_mode) && isatty(fd) == 0)
        return (struct log_sink){SINK_PLAIN, fd};

    /* O_NONBLOCK on the descriptor itself would reach the shell and users' code too. */
    (void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    int own = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (own < 0)
        return (struct log_sink){SINK_SHARED, fd};
    return (struct log_sink){SINK_REOPENED, own, fd};
}

void log_sink_release(struct log_sink *sink)
{
    if (sink->kind != SINK_REOPENED)
        return;
    fd_close(&sink->fd);
    *sink = (struct log_sink){SINK_SHARED, sink->original};
}

/* The whole lines that fit in `limit`, or else the first line. */
static size_t whole_lines(struct span lines, size_t limit)
{
    const char *end = memrchr(lines.data, '\n', MIN(lines.size, limit));

    if (end == NULL)
        end = memchr(lines.data, '\n', lines.size);
    return end != NULL ? (size_t)(end - lines.data) + 1 : lines.size;
}

/* For another user's pipe, as under a container runtime. Recent kernels can be told not to wait.
 * With others, a pipe that polls writable takes PIPE_BUF bytes unless somebody gets in first. */
static ssize_t write_shared(int fd, const char *data, size_t size)
{
    struct iovec vector = {(void *)data, size};
    struct pollfd watched = {.fd = fd, .events = POLLOUT};
    ssize_t written = pwritev2(fd, &vector, 1, -1, RWF_NOWAIT);

    if (written >= 0 || errno == EAGAIN)
        return written;
    if (poll(&watched, 1, 0) <= 0) {
        errno = EAGAIN;
        return -1;
    }
    return write(fd, data, MIN(size, (size_t)PIPE_BUF));
}

ssize_t log_sink_write(struct log_sink sink, struct span lines)
{
    /* A pipe keeps a write of PIPE_BUF bytes in one piece, whoever else writes to it. */
    bool roomy = sink.kind == SINK_RELAY || sink.kind == SINK_PLAIN;
    size_t size = whole_lines(lines, roomy ? LOG_LINE_MAX : PIPE_BUF);

    if (sink.kind == SINK_SOCKET || sink.kind == SINK_RELAY)
        return send(sink.fd, lines.data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sink.kind == SINK_SHARED)
        return write_shared(sink.fd, lines.data, size);
    return write(sink.fd, lines.data, size);
}
