/* call_stream.h: `mwpool call --stream`. */
#ifndef MW_CLI_CALL_STREAM_H
#define MW_CLI_CALL_STREAM_H

#include "cli/remote.h"

/* Prints the method's items, and reports its answer. After a signal, or if nobody reads the output
 * any more, it closes `remote` and lets the process end as that signal would have it. */
enum exit_status call_stream(const struct invocation *invocation, struct remote *remote,
                             struct span params, struct span kwargs);

#endif
