/* log_sink.h: write whole lines to a log or the relay without blocking, and without
 * changing flags that other processes share. */
#ifndef MW_BASE_LOG_SINK_H
#define MW_BASE_LOG_SINK_H

#include <sys/types.h>

#include "base/buf.h"

enum log_sink_kind {
    SINK_PLAIN,    /* a file, or standard error before the log is opened */
    SINK_REOPENED, /* our own non-blocking descriptor for a pipe or a terminal */
    SINK_SHARED,   /* a pipe or a terminal that could not be reopened */
    SINK_SOCKET,
    SINK_RELAY,
};

struct log_sink {
    enum log_sink_kind kind;
    int fd;
    int original; /* of a reopened one */
};

/* For a descriptor that stays open, and that other processes may share. */
struct log_sink log_sink_open(int fd);

/* Gives up a descriptor of its own, and goes on with the one that it was opened for. */
void log_sink_release(struct log_sink *sink);

/* Writes some of the lines: how many bytes, or -1 with errno, which is EAGAIN if it is full. */
ssize_t log_sink_write(struct log_sink sink, struct span lines);

#endif
