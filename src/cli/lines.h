/* lines.h: split input into lines, in bounded memory and without blocking the caller's loop. */
#ifndef MW_CLI_LINES_H
#define MW_CLI_LINES_H

#include <stdint.h>

#include "base/file.h"

#define LINES_LENGTH_MAX (64 * MIB)

enum line_result {
    LINE_NONE, /* fill first, unless the input has ended */
    LINE_TAKEN,
    LINE_TOO_LONG, /* one line was skipped */
};

/* Zero it to start. */
struct lines {
    struct file_decoder decoder;
    struct buf undecoded;
    struct buf pending;
    size_t searched; /* bytes of `pending` that hold no newline */
    uint64_t bytes_read;
    bool skipping;
    bool ended;
};

/* Reads once. Returns NULL, or a clause that says why it cannot. */
const char *lines_fill(struct lines *lines, int fd);

/* The line lacks its LF or CRLF. It lasts until the next call. */
enum line_result lines_take(struct lines *lines, struct span *line);

/* How much of the input has been taken; only roughly, if it is UTF-16. */
uint64_t lines_offset(const struct lines *lines);

void lines_release(struct lines *lines);

#endif
