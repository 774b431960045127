/* executor.c: `mwpool executor`, which mwpool.ProcessPoolExecutor starts. It is not for users. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "cli/cli.h"
#include "config/config.h"
#include "supervisor/supervisor.h"

/* No limit may surprise a batch job. The owner bounds what it has in flight, and may be suspended.
 * A router that is lost takes every task with it, so it is given time to sit out heavy swapping. */
static const char *const defaults[] = {
    "preload=true",       "strict_fork=false",  "spares=0",           "timeout=365d",
    "boot_timeout=365d",  "queue_timeout=365d", "close_timeout=365d", "send_timeout=365d",
    "router_timeout=5m",  "queue_limit=100000", "queue_bytes=1G",     "retries=0",
    "quarantine_after=0", "log_level=warning",
};

/* -1 unless the option names a socket that is not among the standard three. */
static int socket_option(const struct invocation *invocation, const char *name)
{
    const char *text = cli_value(invocation, name);
    char *end = NULL;
    const long fd = text != NULL ? strtol(text, &end, 10) : -1;
    struct stat file;

    if (fd <= STDERR_FILENO || fd > INT_MAX || *end != '\0' || fstat((int)fd, &file) != 0)
        return -1;
    return S_ISSOCK(file.st_mode) ? (int)fd : -1;
}

static struct config *load_config(const struct invocation *invocation, struct buf *why)
{
    struct config_flag *flags =
        xcalloc(COUNT_OF(defaults) + invocation->option_count, sizeof(*flags));
    const struct strings python = {invocation->operands, (size_t)invocation->operand_count};
    struct config_source source = {.folder = "/", .flags = flags, .executor = &python};

    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        flags[source.flag_count++] = (struct config_flag){"set", defaults[i]};
    for (size_t i = 0; i < invocation->option_count; i++) {
        const struct given_option *option = &invocation->options[i];

        if (strcmp(option->name, "set") == 0 || strcmp(option->name, "workers") == 0)
            flags[source.flag_count++] = (struct config_flag){option->name, option->value};
    }

    struct config *config = config_load(&source, why);
    free(flags);
    return config;
}

static enum exit_status executor(const struct invocation *invocation)
{
    const int socket_fd = socket_option(invocation, "socket");
    const int log_fd = socket_option(invocation, "log");

    if (socket_fd < 0 || log_fd < 0 || socket_fd == log_fd)
        return cli_misuse(invocation,
                          "--socket and --log each need a socket's descriptor, above 2");
    if (!supervisor_join_owner(socket_fd, log_fd) || !paths_init())
        return cli_fail(STATUS_FAILED, "cannot start: %s", strerror(errno));

    struct buf why = {0};
    struct config *config = load_config(invocation, &why);
    if (config == NULL)
        cli_fail(STATUS_USAGE, "%s", buf_text(&why));
    buf_release(&why);
    if (config == NULL)
        return STATUS_USAGE;
    return supervisor_serve_owner(config) == 0 ? STATUS_DONE : STATUS_FAILED;
}

const struct command command_executor = {
    .name = "executor",
    .operands = "-- PYTHON [FLAG]...",
    .summary = "serve the mwpool.ProcessPoolExecutor that starts this",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .options =
        (const struct cli_option[]){
            {"socket", "FD", "the only connection: one end of a pair that the parent made"},
            {"log", "FD", "a socket for the log; the server ends when the other end closes"},
            {"workers", "N", "how many workers"},
            {"set", "KEY=VALUE", "a limit, or methods.task.KEY (repeatable)"},
            {0},
        },
    .run = executor,
};
