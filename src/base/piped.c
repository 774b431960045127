/* piped.c: start a program on pipes, and learn how it ended. Runs in a worker. */
#include "base/piped.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"

enum {
    PIPE_COUNT = PIPED_EXIT
};

/* These two return 0 or an errno. */
static int open_pipes(struct pollfd ours[PIPE_COUNT], int theirs[PIPE_COUNT])
{
    for (int i = 0; i < PIPE_COUNT; i++) {
        int ends[2];

        if (pipe2(ends, O_CLOEXEC) != 0)
            return errno;
        ours[i] = (struct pollfd){ends[i == PIPED_INPUT], i == PIPED_INPUT ? POLLOUT : POLLIN};
        theirs[i] = ends[i != PIPED_INPUT];
        if (fcntl(ours[i].fd, F_SETFL, O_NONBLOCK) != 0)
            return errno;
    }
    return 0;
}

static int prepare_spawn(posix_spawn_file_actions_t *actions, posix_spawnattr_t *attributes,
                         const int theirs[PIPE_COUNT])
{
    sigset_t none, all;
    int error = 0;

    sigemptyset(&none);
    sigfillset(&all);
    /* With valid arguments these cannot fail. */
    posix_spawnattr_setsigmask(attributes, &none);
    posix_spawnattr_setsigdefault(attributes, &all);
    posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                             POSIX_SPAWN_SETSIGDEF);
    for (int i = 0; error == 0 && i < PIPE_COUNT; i++)
        error = posix_spawn_file_actions_adddup2(actions, theirs[i], i);
    return error != 0 ? error : posix_spawn_file_actions_addclosefrom_np(actions, PIPE_COUNT);
}

int piped_spawn(char *const *argv, struct pollfd ours[PIPED_COUNT], pid_t *pid)
{
    int theirs[PIPE_COUNT] = {-1, -1, -1};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;

    for (int i = 0; i < PIPED_COUNT; i++)
        ours[i] = (struct pollfd){.fd = -1};
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);

    int error = open_pipes(ours, theirs);
    if (error == 0)
        error = prepare_spawn(&actions, &attributes, theirs);
    if (error == 0)
        error = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environ);
    if (error == 0)
        ours[PIPED_EXIT] = (struct pollfd){(int)syscall(SYS_pidfd_open, *pid, 0), POLLIN};
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    for (int i = 0; i < PIPE_COUNT; i++)
        fd_close(&theirs[i]);
    return error;
}

bool piped_has_ended(pid_t pid, struct piped_end *end)
{
    siginfo_t info = {0};

    if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
        end->error = errno;
        return true;
    }
    if (info.si_pid == 0)
        return false;
    *(info.si_code == CLD_EXITED ? &end->status : &end->signal) = info.si_status;
    return true;
}

void piped_close(struct pollfd ours[PIPED_COUNT])
{
    for (int i = 0; i < PIPED_COUNT; i++)
        fd_close(&ours[i].fd);
}
