/* main.c: the mwpool program's entry, which picks the subcommand. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/paths.h"
#include "base/text.h"
#include "base/title.h"
#include "build_config.h"
#include "channel/router_link.h"
#include "cli/cli.h"
#include "router/router.h"

/* In the order of the help. X(name) stands for `command_name`, which a file here defines. */
/* clang-format off */
#define COMMANDS(X) \
    X(serve) \
    X(web) \
    X(check) \
    X(call) \
    X(map) \
    X(run) \
    X(job) \
    X(status) \
    X(top) \
    X(incidents) \
    X(stack) \
    X(methods) \
    X(events) \
    X(fire) \
    X(reload) \
    X(scale) \
    X(quarantine) \
    X(stop) \
    X(keygen)
/* clang-format on */

#define DECLARE(name) extern const struct command command_##name;
#define ADDRESS(name) &command_##name,

COMMANDS(DECLARE)
DECLARE(executor) /* in no list, since it is not for users */

static const struct command *const commands[] = {COMMANDS(ADDRESS)};

static void print_help(FILE *out)
{
    fputs("Usage: mwpool COMMAND [OPTION]... [ARGUMENT]...\n"
          "A prefork worker pool: every request gets one answer, in bounded time.\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n'mwpool COMMAND --help' describes a command; 'mwpool --version' shows the version,\n"
          "and 'mwpool --prefix' where it is installed.\n"
          "Exit status: 0 done, 1 failed, 2 bad usage or configuration, 3 no server.\n",
          out);
}

static enum exit_status print_prefix(void)
{
    if (!paths_init())
        return cli_fail(STATUS_FAILED, "cannot find this program in /proc: %s", strerror(errno));
    puts(paths_prefix());
    return STATUS_DONE;
}

static enum exit_status run_command(int argc, char **argv)
{
    struct suggestion best = {0};

    if (strcmp(argv[0], command_executor.name) == 0)
        return cli_run(&command_executor, argc, argv);
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(argv[0], commands[i]->name) == 0)
            return cli_run(commands[i], argc, argv);
        text_suggest(&best, argv[0], commands[i]->name);
    }
    if (best.distance <= 2) /* any further is no slip of the fingers */
        return cli_fail(STATUS_USAGE, "no command \"%s\"; did you mean \"%s\"?", argv[0],
                        best.name);
    return cli_fail(STATUS_USAGE, "no command \"%s\"; see 'mwpool --help'", argv[0]);
}

static enum exit_status dispatch(int argc, char **argv)
{
    static char help_option[] = "--help";

    if (argc < 2) {
        print_help(stderr);
        return STATUS_USAGE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts(PACKAGE_STRING);
        return STATUS_DONE;
    }
    if (strcmp(argv[1], "--prefix") == 0)
        return print_prefix();
    if (strcmp(argv[1], "help") != 0 && strcmp(argv[1], "--help") != 0 &&
        strcmp(argv[1], "-h") != 0)
        return run_command(argc - 1, argv + 1);
    if (argc > 2)
        return run_command(2, (char *[]){argv[2], help_option, NULL});
    print_help(stdout);
    return STATUS_DONE;
}

/* If one of the three were closed, a socket would take its number and get our output. */
static bool fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    argv = title_init(argc, argv);
    if (argc == 2 && strcmp(argv[1], ROUTER_ARGUMENT) == 0)
        return router_main();
    if (!fill_standard_descriptors())
        return cli_fail(STATUS_FAILED, "cannot open /dev/null: %s", strerror(errno));

    enum exit_status status = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == STATUS_DONE)
        return cli_fail(STATUS_FAILED, "cannot write the output: %s", strerror(errno));
    return status;
}
