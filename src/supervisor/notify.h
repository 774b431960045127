/* notify.h: tells systemd how the server is. Without $NOTIFY_SOCKET, all of it does nothing. */
#ifndef MW_SUPERVISOR_NOTIFY_H
#define MW_SUPERVISOR_NOTIFY_H

#include <stdint.h>

void notify_start(void);
void notify_finish(void);

void notify_ready(void);
void notify_reloading(void);

/* Also has systemd wait past `due_ns`, whatever its TimeoutStopSec. `status` is one line. */
void notify_stopping(const char *status, int64_t due_ns);

/* Sends the status line, if it has changed. */
void notify_status(void);

/* The router has answered a ping: only that feeds systemd's watchdog. */
void notify_alive(void);

#endif
