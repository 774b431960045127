/* gunicorn.h: what `mwpool web` does with the parts of a gunicorn deployment that set nothing here.
 * docs/gunicorn.md has every flag. */
#ifndef MW_CLI_GUNICORN_H
#define MW_CLI_GUNICORN_H

#include "cli/cli.h"

#define GUNICORN_VARIABLE "GUNICORN_CMD_ARGS"
#define IGNORE_OPTION "ignore-unsupported"

/* Flags that have nothing to do here, and flags that are refused, whose `help` is the advice. */
extern const struct cli_option gunicorn_idle[], gunicorn_refused[];

/* "wsgi" or "asgi" for a worker class that has a counterpart here, else NULL. */
const char *gunicorn_interface(const char *worker_class);

/* The last -c that names a file of gunicorn's, or else the last that names one of ours; or NULL. */
const char *gunicorn_last_config(const struct invocation *invocation, bool gunicorns);

/* Refuses all that cannot be honoured, or if the user has said so appends a line for each to
 * `warnings`, with a NUL after it. `directory` is the application's. */
enum exit_status gunicorn_screen(const struct invocation *invocation, const char *directory,
                                 struct buf *warnings);

#endif
