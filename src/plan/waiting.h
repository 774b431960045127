/* waiting.h: the one place where `mwpool run` turns its loop, and the signals that end a wait. */
#ifndef MW_PLAN_WAITING_H
#define MW_PLAN_WAITING_H

#include <ev.h>
#include <stdbool.h>

#include "base/clock.h"

/* Makes the loop, and takes over INT, TERM, HUP and PIPE. NULL with errno. */
struct ev_loop *waiting_open(void);
void waiting_close(void);

/* The first signal that asked for a stop, or 0. */
int waiting_signal(void);

/* Turns the loop until *done, which it returns. Never call it from a watcher. */
bool waiting_until(const bool *done, int64_t deadline_ns);

/* The same, but a signal does not end it: for clearing up. */
bool waiting_despite_signals(const bool *done, int64_t deadline_ns);

#endif
