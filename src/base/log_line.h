/* log_line.h: spell one line of the log, as text or as JSON. For log.c alone. */
#ifndef MW_BASE_LOG_LINE_H
#define MW_BASE_LOG_LINE_H

#include <sys/types.h>

#include "base/log.h"

enum {
    LOG_MESSAGE_MAX = 8000, /* before escaping, which makes it at most six times as long */
    LOG_LINE_MAX = 60 * KIB,
};

struct log_line {
    int64_t wall_ns;
    enum log_level level;
    const char *role;
    const char *pool; /* "" if there is none */
    pid_t pid;
    struct span message;
    const struct log_field *fields;
    size_t field_count;
    uintptr_t site; /* the place in the code that wrote it */
};

/* Appends at most LOG_LINE_MAX bytes, of which only the last is a newline. */
void log_line_format(struct buf *out, const struct log_line *line, bool json);

#endif
