/* descendants.c: find our descendants in /proc, and signal them without a race. */
#include "descendants.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"

enum {
    GENERATIONS_MAX = 64,
    KILL_ROUNDS = 10,
};

static bool is_ours(struct proc_stat process)
{
    const pid_t self = getpid();

    for (int i = 0; i < GENERATIONS_MAX && process.parent != self; i++) {
        if (process.parent <= 1 || !proc_stat(process.parent, &process))
            return false;
    }
    return process.parent == self;
}

void descendants_read(struct proc_table *descendants)
{
    struct proc_stat self = {0};
    size_t kept = 0;

    (void)proc_stat(getpid(), &self);
    (void)proc_table_read(descendants);
    for (size_t i = 0; i < descendants->count; i++) {
        const struct proc_stat row = descendants->rows[i];

        if (row.start_ticks >= self.start_ticks && row.state != 'Z' && is_ours(row))
            descendants->rows[kept++] = row;
    }
    descendants->count = kept;
}

pid_t descendants_find(const char *role)
{
    struct proc_table descendants;
    struct proc_stat newest = {0};

    descendants_read(&descendants);
    for (size_t i = 0; i < descendants.count; i++) {
        const struct proc_stat *row = &descendants.rows[i];

        /* A child has its parent's title for a moment, but does not lead a session so soon. */
        if (row->start_ticks >= newest.start_ticks && row->session == row->pid &&
            proc_has_role(row->pid, role))
            newest = *row;
    }
    proc_table_release(&descendants);
    return newest.pid;
}

/* The pidfd comes first. If the id passes to another process after that, signals go nowhere. */
int descendants_open(pid_t pid)
{
    int pidfd = pid > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    struct proc_stat process;

    if (pidfd >= 0 && !(proc_stat(pid, &process) && process.state != 'Z' && is_ours(process)))
        fd_close(&pidfd);
    return pidfd;
}

bool descendants_signal(int pidfd, int signal_number)
{
    return pidfd >= 0 && syscall(SYS_pidfd_send_signal, pidfd, signal_number, NULL, 0) == 0;
}

void descendants_kill_all(void)
{
    size_t found = 1;

    for (int round = 0; round < KILL_ROUNDS && found > 0; round++) {
        struct proc_table descendants;

        descendants_read(&descendants);
        found = descendants.count;
        for (size_t i = 0; i < found; i++) {
            int pidfd = descendants_open(descendants.rows[i].pid);

            descendants_signal(pidfd, SIGKILL);
            fd_close(&pidfd);
        }
        proc_table_release(&descendants);
    }
}
