/* file.c: read the files that settings name. Runs in the supervisor. */
#include "config/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

static const char *read_all(int fd, size_t limit, struct buf *out)
{
    static char too_large[64];
    char chunk[8 * KIB];

    for (size_t total = 0; total <= limit;) {
        ssize_t size = read(fd, chunk, sizeof(chunk));

        if (size == 0)
            return out->failed ? strerror(ENOMEM) : NULL;
        if (size < 0)
            return strerror(errno);
        buf_append(out, chunk, (size_t)size);
        total += (size_t)size;
    }
    snprintf(too_large, sizeof(too_large), "it is larger than %s", text_size(limit).text);
    return too_large;
}

const char *config_read_file(const char *path, size_t limit, struct buf *out)
{
    struct stat file;
    const char *problem = NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (fd < 0 || fstat(fd, &file) != 0)
        problem = strerror(errno);
    else if (!S_ISREG(file.st_mode))
        problem = S_ISDIR(file.st_mode) ? "it is a folder" : "it is not a regular file";
    else
        problem = read_all(fd, limit, out);
    fd_close(&fd);
    return problem;
}
