/* relay.c: start mwpool-nats, which holds libnats so that this program need not. Runs in the client
 * commands. The relay ends when its socket closes. */
#include "cli/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/paths.h"
#include "build_config.h"

#define GREETING_TIMEOUT_NS (10 * SECOND)

const char *relay_check(void)
{
#ifdef HAVE_NATS
    return paths_init() ? NULL : "cannot find mwpool-nats without /proc";
#else
    return "this build cannot reach nats://, which needs libnats";
#endif
}

static int spawn(const struct client_settings *settings, int socket)
{
    static pid_t last;
    char *program = paths_relay();
    struct endpoint_text endpoint = settings->name;
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);

    if (last > 0)
        (void)waitpid(last, NULL, WNOHANG);
    if (error == 0) {
        error = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
        /* Whoever reads our output should not have to wait for the relay's end too. */
        if (error == 0)
            error = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
        if (error == 0)
            error = posix_spawn(&last, program, &actions, NULL,
                                (char *[]){program, endpoint.text, NULL}, environ);
        (void)posix_spawn_file_actions_destroy(&actions);
    }
    free(program);
    return error;
}

/* The relay's first line is empty if it has connected, and otherwise says why not. */
static bool read_greeting(int fd, int64_t deadline_ns, struct endpoint_text *why)
{
    size_t size = 0;
    char next = '\0';

    *why = (struct endpoint_text){0};
    while (fd_wait(fd, POLLIN, deadline_ns) && read(fd, &next, 1) == 1 && next != '\n')
        if (size < sizeof(why->text) - 1)
            why->text[size++] = next;
    if (next != '\n')
        (void)snprintf(why->text, sizeof(why->text), "the NATS server does not respond");
    return next == '\n' && size == 0;
}

int relay_dial(const struct client_settings *settings, struct endpoint_text *why)
{
    const int64_t deadline_ns = clock_now_ns() + MIN(settings->timeout_ns, GREETING_TIMEOUT_NS);
    int ends[2] = {-1, -1};
    int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0
                    ? errno
                    : spawn(settings, ends[1]);

    if (error == 0 && fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0)
        error = errno;
    fd_close(&ends[1]);
    if (error != 0)
        (void)snprintf(why->text, sizeof(why->text), "cannot run mwpool-nats: %s", strerror(error));
    if (error != 0 || !read_greeting(ends[0], deadline_ns, why))
        fd_close(&ends[0]);
    return ends[0];
}
