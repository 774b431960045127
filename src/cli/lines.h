/* lines.h: split input into lines, in bounded memory and without blocking the caller's loop. */
#ifndef MW_CLI_LINES_H
#define MW_CLI_LINES_H

#include <stdint.h>

#include "base/buf.h"

#define LINES_LENGTH_MAX (64 * MIB)

enum line_result {
    LINE_NONE, /* fill first, unless the input has ended */
    LINE_TAKEN,
    LINE_TOO_LONG, /* one line was skipped */
};

/* Zero it to start, and release `pending` at the end. */
struct lines {
    struct buf pending;
    size_t searched; /* bytes of `pending` that hold no newline */
    uint64_t offset; /* in the input, of the first pending byte */
    bool skipping;
    bool ended;
};

/* Reads once. False with errno if that fails. */
bool lines_fill(struct lines *lines, int fd);

/* The line lacks its LF or CRLF, and the first its byte order mark. It lasts until the next call.
 */
enum line_result lines_take(struct lines *lines, struct span *line);

#endif
