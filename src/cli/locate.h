/* locate.h: which server a client command is meant for. */
#ifndef MW_CLI_LOCATE_H
#define MW_CLI_LOCATE_H

#include "cli/cli.h"

#define CONTROL_SOCKET "control.sock"

/* Sets `endpoint`, which the caller frees, or says why the choice is not clear. */
enum exit_status locate_server(const struct invocation *invocation, char **endpoint);

bool locate_is_state_dir(const char *folder);

#endif
