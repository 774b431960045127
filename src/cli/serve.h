/* serve.h: what `mwpool serve`, `check` and `web` share: a server's flags, and its start. */
#ifndef MW_CLI_SERVE_H
#define MW_CLI_SERVE_H

#include "cli/cli.h"
#include "config/config.h"
#include "supervisor/supervisor.h"

extern const struct cli_option serve_options[];

/* Fills in the source from `serve_options`, and finds the program's own files. Call
 * serve_release_source whatever it returns. */
enum exit_status serve_read_source(struct config_source *source,
                                   const struct invocation *invocation);
void serve_release_source(struct config_source *source);

/* Serves until told to stop. It fills in the options that follow from the source. */
enum exit_status serve_run(struct config_source *source, struct supervisor_options options);

enum exit_status serve_check(const struct config_source *source, bool boots);

#endif
