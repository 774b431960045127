/* lines.c: split input into lines. */
#include "cli/lines.h"

#include <errno.h>
#include <unistd.h>

enum {
    CHUNK = 64 * KIB
};

const char *lines_fill(struct lines *lines, int fd)
{
    char *end = buf_reserve(&lines->undecoded, CHUNK);
    ssize_t size = end != NULL ? read(fd, end, CHUNK) : -1;

    if (size < 0)
        return end != NULL && (errno == EINTR || errno == EAGAIN) ? NULL : strerror(errno);
    buf_commit(&lines->undecoded, (size_t)size);
    lines->bytes_read += (size_t)size;
    lines->ended = size == 0;
    return file_decode_piece(&lines->decoder, &lines->undecoded, lines->ended, &lines->pending);
}

static void discard(struct lines *lines, size_t size)
{
    buf_consume(&lines->pending, size);
    lines->searched = 0;
}

enum line_result lines_take(struct lines *lines, struct span *line)
{
    const struct span all = buf_span(&lines->pending);
    const size_t length = span_find(all, lines->searched, '\n');
    const bool has_newline = length < all.size;
    const bool too_long = lines->skipping || length > LINES_LENGTH_MAX;

    if (!has_newline && !(lines->ended && (length > 0 || too_long))) {
        lines->searched = all.size;
        lines->skipping = too_long;
        if (too_long)
            discard(lines, all.size);
        return LINE_NONE;
    }
    /* Consuming moves no byte; only the next fill does. */
    *line = (struct span){all.data, length - (length > 0 && all.data[length - 1] == '\r')};
    lines->skipping = false;
    discard(lines, length + has_newline);
    return too_long ? LINE_TOO_LONG : LINE_TAKEN;
}

uint64_t lines_offset(const struct lines *lines)
{
    return lines->bytes_read - MIN(lines->pending.size, lines->bytes_read);
}

void lines_release(struct lines *lines)
{
    buf_release(&lines->undecoded);
    buf_release(&lines->pending);
}
