/* supervisor.h: the way into the supervisor, for `mwpool serve` and `mwpool check`. Both log to
 * standard error, take over the process's signals and children, and return its exit status. */
#ifndef MW_SUPERVISOR_SUPERVISOR_H
#define MW_SUPERVISOR_SUPERVISOR_H

#include <stdbool.h>

#include "base/buf.h"

struct config;

struct supervisor_options {
    /* Reads the file and the flags again, for a reload. NULL, with the reason in `error`. */
    struct config *(*reread)(void *context, const struct config *running, struct buf *error);
    void *context;
    bool watch;                /* reload when the code or the settings change */
    const char *settings_path; /* in full, for `watch`; or NULL */
};

/* Takes over `config` and serves until told to stop: 0, or 1 if it could not start. */
int supervisor_serve(struct config *config, const struct supervisor_options *options);

/* Takes over `config`, boots one worker of each pool and closes it again: 0, or 1 after saying
 * what failed. Listens on nothing and leaves the state folder alone. */
int supervisor_check(struct config *config);

#endif
