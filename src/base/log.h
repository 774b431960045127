/* log.h: the log. Each process formats whole lines into a bounded buffer. The supervisor writes
 * its buffer to standard error without blocking; every other process sends its lines to the
 * supervisor over one shared packet socket, so lines are never torn. What does not fit is
 * dropped and counted, and the count is logged when there is room. Messages are escaped here,
 * so callers pass users' text as it is. Repeats of a warning or an error are rate-limited.
 * Safe from any thread and across fork; not from a signal handler. */
#ifndef MW_BASE_LOG_H
#define MW_BASE_LOG_H

#include <stdint.h>

#include "base/buf.h"

struct ev_loop;

enum log_level {
    LEVEL_DEBUG,
    LEVEL_INFO,
    LEVEL_WARNING,
    LEVEL_ERROR,
};

extern const char *const log_level_names[]; /* up to a NULL */

struct log_style {
    uint8_t level; /* the least enum log_level that is written */
    bool json;
};

/* One key=value after the message; in JSON a member of the line's object. */
struct log_field {
    struct span key;
    struct span value;
};

/* Until one of the two log_open calls, lines go straight to standard error. This one ignores the
 * signals by which a write could stop or end the process: PIPE, TTOU and XFSZ. */
void log_open_stderr(void);

/* When the socket is full, a line waits up to `patience_ms` for room; 0 for the router. */
void log_open_relay(int fd, int patience_ms);

/* `role` is "supervisor", "router", "template" or "worker"; `pool` may be NULL. */
void log_identify(const char *role, const char *pool);
void log_set_style(struct log_style style);
bool log_wants(enum log_level level);

/* From now on lines are batched, and written before the loop sleeps or when the sink has room
 * again. Warnings, errors and other threads' lines are written at once, as all are without a
 * loop. The log does not keep the loop running. NULL detaches, as a fork does in the child. */
void log_attach(struct ev_loop *loop);

/* In the supervisor: takes the lines that are waiting on its end of the relay socket. */
void log_collect(int fd);

/* Writes what is buffered, waiting until the deadline at most. */
void log_flush(int64_t deadline_ns);

void log_write(enum log_level level, const struct log_field *fields, size_t field_count,
               const char *format, ...) PRINTF_LIKE(4, 5);

/* An info line that traffic can cause without end, and that is therefore rate-limited too. */
void log_routine(const char *format, ...) PRINTF_LIKE(1, 2);

#define log_debug(...) log_write(LEVEL_DEBUG, NULL, 0, __VA_ARGS__)
#define log_info(...) log_write(LEVEL_INFO, NULL, 0, __VA_ARGS__)
#define log_warning(...) log_write(LEVEL_WARNING, NULL, 0, __VA_ARGS__)
#define log_error(...) log_write(LEVEL_ERROR, NULL, 0, __VA_ARGS__)

#endif
