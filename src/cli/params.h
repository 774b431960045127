/* params.h: read what a user typed in the style that suits its method. A command takes words as
 * they are, and any other method takes JSON values; only the server knows which a method is. */
#ifndef MW_CLI_PARAMS_H
#define MW_CLI_PARAMS_H

#include "cli/argument.h"
#include "cli/remote.h"

/* The option by which the user says, so that the server is not asked. */
#define PARAMS_OPTION                                                                              \
    {                                                                                              \
        "args", "text|json",                                                                       \
            "how arguments are read (default: as text for a command, else as JSON)"                \
    }

/* Waits for at most `timeout_ns`. */
enum exit_status params_choose_style(const struct invocation *invocation,
                                     const struct remote *remote, const char *method,
                                     int64_t timeout_ns, enum argument_style *style);

/* Packs the operands from `first` on, for the method that the one before them names. */
enum exit_status params_pack(const struct invocation *invocation, const struct remote *remote,
                             int first, struct buf *params, struct buf *kwargs);

#endif
