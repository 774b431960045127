/* file.c: read files, and decode text through iconv. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

#define HOLDS_NUL "it holds NUL bytes, as UTF-16 with no byte order mark does; save it as UTF-8"

enum {
    MARK_SIZE_MAX = 3,
    CHUNK = 8 * KIB,
};

static bool holds(struct span bytes, char byte)
{
    return bytes.data != NULL && span_find(bytes, 0, byte) < bytes.size;
}

static const char *take_mark(struct file_decoder *decoder, struct buf *bytes)
{
    const struct span first = {bytes->data, MIN(bytes->size, 2)};

    decoder->started = true;
    if (span_is(first, "\xff\xfe") || span_is(first, "\xfe\xff")) {
        decoder->utf16 = first.data[0] == '\xff' ? "UTF-16LE" : "UTF-16BE";
        buf_consume(bytes, first.size);
        return NULL;
    }
    if (holds(first, '\0'))
        return HOLDS_NUL;
    buf_consume(bytes, bytes->size - text_without_mark(buf_span(bytes)).size);
    return NULL;
}

static const char *convert(const char *encoding, struct buf *bytes, bool is_last, struct buf *text)
{
    const size_t capacity = 2 * bytes->size;
    char *to = buf_reserve(text, capacity);

    if (to == NULL)
        return strerror(ENOMEM);

    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return "it is UTF-16, which this system cannot convert; save it as UTF-8";

    char *from = bytes->data;
    size_t left = bytes->size;
    size_t room = capacity;
    bool valid = iconv(converter, &from, &left, &to, &room) != (size_t)-1 ||
                 (errno == EINVAL && !is_last); /* the piece ends inside a character */
    (void)iconv_close(converter);
    buf_commit(text, capacity - room);
    buf_consume(bytes, bytes->size - left);
    return valid ? NULL : "it is bad UTF-16; save it as UTF-8";
}

const char *file_decode_piece(struct file_decoder *decoder, struct buf *bytes, bool is_last,
                              struct buf *text)
{
    if (!decoder->started) {
        /* A whole line, however short, must not wait for more. */
        if (bytes->size < MARK_SIZE_MAX && !is_last && !holds(buf_span(bytes), '\n'))
            return NULL;

        const char *problem = take_mark(decoder, bytes);
        if (problem != NULL)
            return problem;
    }
    if (decoder->utf16 != NULL)
        return convert(decoder->utf16, bytes, is_last, text);
    buf_append(text, bytes->data, bytes->size);
    buf_consume(bytes, bytes->size);
    return text->failed ? strerror(ENOMEM) : NULL;
}

const char *file_decode(struct buf *file)
{
    struct file_decoder decoder = {0};
    struct buf bytes = *file;

    *file = (struct buf){0};

    const char *problem = file_decode_piece(&decoder, &bytes, true, file);
    if (bytes.data != NULL) /* it may be a secret */
        explicit_bzero(bytes.data - bytes.consumed, bytes.consumed + bytes.size + bytes.room);
    buf_release(&bytes);
    return problem == NULL && holds(buf_span(file), '\0') ? HOLDS_NUL : problem;
}

const char *file_read_rest(int fd, size_t limit, struct buf *bytes)
{
    static _Thread_local char too_large[64];
    struct stat file;
    const bool may_fit = fstat(fd, &file) != 0 || file.st_size <= (off_t)limit;

    while (may_fit && bytes->size <= limit) {
        char *end = buf_reserve(bytes, CHUNK);
        ssize_t size = end != NULL ? TEMP_FAILURE_RETRY(read(fd, end, MIN(bytes->room, MIB))) : -1;

        if (size <= 0)
            return size == 0 ? NULL : strerror(errno);
        buf_commit(bytes, (size_t)size);
    }
    (void)snprintf(too_large, sizeof(too_large), "it is larger than %s", text_size(limit).text);
    return too_large;
}

const char *file_read(const char *path, size_t limit, struct buf *bytes)
{
    struct stat file;
    const char *problem = NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (fd < 0 || fstat(fd, &file) != 0)
        problem = strerror(errno);
    else if (!S_ISREG(file.st_mode))
        problem = S_ISDIR(file.st_mode) ? "it is a folder" : "it is not a regular file";
    else
        problem = file_read_rest(fd, limit, bytes);
    fd_close(&fd);
    return problem;
}

const char *file_read_text(const char *path, size_t limit, struct buf *text)
{
    const char *problem = file_read(path, limit, text);

    return problem != NULL ? problem : file_decode(text);
}
