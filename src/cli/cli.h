/* cli.h: what a subcommand is. Each has a file that defines its `struct command`, and a line in
 * the table in main.c. Its options are parsed and its operands counted before it runs. */
#ifndef MW_CLI_CLI_H
#define MW_CLI_CLI_H

#include <limits.h>
#include <stdint.h>

#include "base/buf.h"

enum exit_status {
    STATUS_DONE,
    STATUS_FAILED, /* the answer was an error, or the server could not start */
    STATUS_USAGE,  /* also a bad configuration */
    STATUS_NO_SERVER,
};

#define ANY_NUMBER INT_MAX

/* A list of these ends with a zeroed one. */
struct cli_option {
    const char *name;     /* without the dashes */
    const char *argument; /* its name in the help, or NULL for a switch */
    const char *help;
    char letter; /* or 0 */
};

struct given_option {
    const char *name;
    const char *value; /* "" for a switch */
    bool from_variable;
};

struct invocation {
    const struct command *command;
    struct given_option *options; /* in the order given */
    size_t option_count;
    char **operands; /* a negative number is an operand, and so is all after "--" */
    int operand_count;
};

/* How sure a command must be of a server that nobody has named. */
enum cli_effect {
    EFFECT_CALLS,   /* it never turns to a site of another directory */
    EFFECT_LOOKS,   /* it may, since it changes nothing */
    EFFECT_MANAGES, /* nor does it choose between the usual server and this directory's site */
};

struct command {
    const char *name;
    const char *operands; /* as the help shows them, or NULL */
    const char *summary;  /* one line, for the list of commands */
    const char *details;  /* lines for its own help, or NULL */
    int min_operands;
    int max_operands;
    const struct cli_option *options;        /* its own, or NULL */
    const struct cli_option *shared_options; /* such as cli_client_options, or NULL */
    enum exit_status (*run)(const struct invocation *invocation);
    const struct cli_option *const *unlisted; /* lists that its help leaves out, up to a NULL */
    const char *variable; /* holds further options, which give way to the command line's; or NULL */
    enum cli_effect effect;
    bool reads_state_dir; /* it can do without a running server */
    bool needs_no_server; /* it may never call the one that it could find */
};

/* --connect, --state-dir, --site, --key, --server-key, --timeout and --json. */
extern const struct cli_option cli_client_options[];

/* Parses a command's arguments, of which the first is its name, and runs it or shows its help. */
enum exit_status cli_run(const struct command *command, int argc, char **argv);

/* The option of that name in the list, or NULL. */
const struct cli_option *cli_find(const struct cli_option *list, const char *name);

/* The last value given for an option, or NULL. */
const char *cli_value(const struct invocation *invocation, const char *name);
bool cli_has(const struct invocation *invocation, const char *name);

/* Prints "mwpool: " and the message, escaped, to standard error. Returns `status`. */
enum exit_status cli_fail(enum exit_status status, const char *format, ...) PRINTF_LIKE(2, 3);

/* The same, with a pointer to the command's help. Returns STATUS_USAGE. */
enum exit_status cli_misuse(const struct invocation *invocation, const char *format, ...)
    PRINTF_LIKE(2, 3);

#endif
