/* supervisor.h: the way into the supervisor, for `mwpool serve`, `check` and `executor`. Each logs
 * to standard error, takes over the process's signals and children, and returns its exit status. */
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
    struct span watched;       /* further paths for `watch`, each with a NUL after it */
    const char *pid_path;      /* or NULL */
    const char *log_path;      /* of a file to take the place of standard error, or NULL */
    struct span warnings;      /* to start the log with, each with a NUL after it */
};

/* Takes over `config` and serves until told to stop: 0, or 1 if it could not start. */
int supervisor_serve(struct config *config, const struct supervisor_options *options);

/* Takes over `config`, boots one worker of each pool and closes it again: 0, or 1 after saying
 * what failed. Listens on nothing and leaves the state folder alone. */
int supervisor_check(struct config *config);

/* Takes over both sockets of an executor's owner, which is our parent and has made them. The log
 * becomes standard error, and the standard three are kept for the template. False with errno. */
bool supervisor_join_owner(int socket_fd, int log_fd);

/* After that: takes over `config`, and serves until the owner stops the server or leaves: 0, or 1
 * if it could not start or has lost its router. */
int supervisor_serve_owner(struct config *config);

#endif
