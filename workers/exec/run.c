/* run.c: start a command, feed it and read it. Runs in a worker. Owns the three pipes. */
#include "run.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "tree.h"

/* The first three are the command's descriptors of those numbers. */
enum {
    INPUT,
    OUTPUT,
    ERRORS,
    PIPE_COUNT,
    EXIT = PIPE_COUNT,
    WATCHED_COUNT,
};

enum {
    CHUNK_BYTES = 64 * 1024,
    LAST_READS_MAX = 64, /* more than the largest pipe holds */
    EXIT_TICK_MS = 5,    /* where there is no pidfd */
};

/* These three return 0 or an errno. */
static int open_pipes(struct pollfd ours[PIPE_COUNT], int theirs[PIPE_COUNT])
{
    for (int i = 0; i < PIPE_COUNT; i++) {
        int ends[2];

        if (pipe2(ends, O_CLOEXEC) != 0)
            return errno;
        ours[i] = (struct pollfd){ends[i == INPUT], i == INPUT ? POLLOUT : POLLIN};
        theirs[i] = ends[i != INPUT];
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

static int spawn(char *const *argv, struct pollfd ours[PIPE_COUNT], pid_t *pid)
{
    int theirs[PIPE_COUNT] = {-1, -1, -1};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;

    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);

    int error = open_pipes(ours, theirs);
    if (error == 0)
        error = prepare_spawn(&actions, &attributes, theirs);
    if (error == 0)
        error = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    for (int i = 0; i < PIPE_COUNT; i++)
        fd_close(&theirs[i]);
    return error;
}

/* A command may well end without reading its input. */
static void feed(struct run *run, struct pollfd *pipe)
{
    ssize_t written = run->input.size > 0 ? write(pipe->fd, run->input.ptr, run->input.size) : 0;

    if (written > 0) {
        run->input.ptr += written;
        run->input.size -= (uint32_t)written;
    }
    if (run->input.size == 0 || (written < 0 && errno != EAGAIN && errno != EINTR))
        fd_close(&pipe->fd);
}

static void keep_tail(struct run *run, const char *data, size_t size)
{
    size_t fresh = MIN(size, sizeof(run->errors));
    size_t kept = MIN(run->errors_size, sizeof(run->errors) - fresh);

    memmove(run->errors, run->errors + run->errors_size - kept, kept);
    memcpy(run->errors + kept, data + size - fresh, fresh);
    run->errors_size = kept + fresh;
}

/* Reads at most `reads` chunks from OUTPUT or ERRORS. */
static enum mw_code drain(struct run *run, struct pollfd *watched, int which, int reads)
{
    char chunk[CHUNK_BYTES];

    for (; reads > 0 && watched[which].fd >= 0; reads--) {
        ssize_t size = read(watched[which].fd, chunk, sizeof(chunk));

        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        if (size <= 0)
            fd_close(&watched[which].fd);
        else if (which == ERRORS)
            keep_tail(run, chunk, (size_t)size);
        else if (run->output.size + (size_t)size <= run->output_limit)
            buf_append(&run->output, chunk, (size_t)size);
        else
            return MW_TOO_LARGE;
    }
    return run->output.failed ? MW_TOO_LARGE : MW_OK;
}

static enum mw_code drain_both(struct run *run, struct pollfd *watched, int reads)
{
    drain(run, watched, ERRORS, reads);
    return drain(run, watched, OUTPUT, reads);
}

/* Leaves it unreaped, so that its process group's number stays its own. */
static bool has_ended(struct run *run, pid_t pid)
{
    siginfo_t info = {0};

    if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
        run->error = errno;
        return true;
    }
    if (info.si_pid == 0)
        return false;
    *(info.si_code == CLD_EXITED ? &run->status : &run->signal) = info.si_status;
    return true;
}

static enum mw_code await_activity(struct mw_request *request, struct pollfd *watched)
{
    if (watched[EXIT].fd >= 0 || watched[OUTPUT].fd >= 0 || watched[ERRORS].fd >= 0)
        return mw_poll(request, watched, WATCHED_COUNT, 0);
    (void)poll(NULL, 0, EXIT_TICK_MS);
    return mw_cancelled(request) ? MW_CANCELLED : MW_OK;
}

static enum mw_code poll_command(struct run *run, struct mw_request *request,
                                 struct pollfd *watched, pid_t pid)
{
    enum mw_code code = MW_OK;

    watched[EXIT] = (struct pollfd){(int)syscall(SYS_pidfd_open, pid, 0), POLLIN};
    while (code == MW_OK && !has_ended(run, pid)) {
        if (watched[INPUT].fd >= 0)
            feed(run, &watched[INPUT]);
        code = await_activity(request, watched);
        if (code == MW_OK)
            code = drain_both(run, watched, 1);
    }
    return code == MW_OK ? drain_both(run, watched, LAST_READS_MAX) : code;
}

enum mw_code run_command(struct run *run, struct mw_request *request)
{
    struct pollfd watched[WATCHED_COUNT] = {{-1}, {-1}, {-1}, {-1}};
    struct proc_table before = proc_children();
    pid_t pid = 0;

    run->error = spawn(run->argv, watched, &pid);

    enum mw_code code = run->error == 0 ? poll_command(run, request, watched, pid) : MW_HANDLER;
    if (run->error == 0)
        tree_end(&before, pid);
    proc_table_release(&before);
    for (int i = 0; i < WATCHED_COUNT; i++)
        fd_close(&watched[i].fd);
    return run->error != 0 ? MW_HANDLER : code;
}
