/* lines.c: split input into lines. */
#include "cli/lines.h"

#include <errno.h>
#include <unistd.h>

enum {
    CHUNK = 64 * KIB
};

bool lines_fill(struct lines *lines, int fd)
{
    char *end = buf_reserve(&lines->pending, CHUNK);
    ssize_t size = end != NULL ? read(fd, end, CHUNK) : -1;

    if (size < 0)
        return end != NULL && (errno == EINTR || errno == EAGAIN);
    buf_commit(&lines->pending, (size_t)size);
    lines->ended = size == 0;
    return true;
}

static void discard(struct lines *lines, size_t size)
{
    buf_consume(&lines->pending, size);
    lines->offset += size;
    lines->searched = 0;
}

static struct span trimmed(struct span line, bool first)
{
    if (first && line.size >= 3 && memcmp(line.data, "\xef\xbb\xbf", 3) == 0)
        line = (struct span){line.data + 3, line.size - 3};
    if (line.size > 0 && line.data[line.size - 1] == '\r')
        line.size--;
    return line;
}

enum line_result lines_take(struct lines *lines, struct span *line)
{
    const struct span all = buf_span(&lines->pending);
    const size_t fresh = all.size - lines->searched;
    const char *newline = fresh > 0 ? memchr(all.data + lines->searched, '\n', fresh) : NULL;
    const size_t length = newline != NULL ? (size_t)(newline - all.data) : all.size;
    const bool too_long = lines->skipping || length > LINES_LENGTH_MAX;

    if (newline == NULL && !(lines->ended && (length > 0 || too_long))) {
        lines->searched = all.size;
        lines->skipping = too_long;
        if (too_long)
            discard(lines, all.size);
        return LINE_NONE;
    }
    /* Consuming moves no byte; only the next fill does. */
    *line = trimmed((struct span){all.data, length}, lines->offset == 0);
    lines->skipping = false;
    discard(lines, length + (newline != NULL));
    return too_long ? LINE_TOO_LONG : LINE_TAKEN;
}
