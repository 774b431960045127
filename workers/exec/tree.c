/* tree.c: end a command's processes. A worker is a subreaper and runs one command at a time, so
 * whatever the command detached becomes a new child of the worker once its parent is killed. */
#include "tree.h"

#include <mwpool/worker.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    ROUNDS_MAX = 1000,
    NAP_NS = 500 * 1000,
};

/* Returns whether there were any. */
static bool kill_new_children(const struct proc_table *before)
{
    struct proc_table now = proc_children();
    bool found = false;

    for (size_t i = 0; i < now.count; i++) {
        if (proc_table_find(before, now.rows[i].pid) != NULL)
            continue;
        (void)kill(now.rows[i].pid, SIGKILL); /* one that cannot be killed is reported below */
        (void)waitpid(now.rows[i].pid, NULL, WNOHANG);
        found = true;
    }
    proc_table_release(&now);
    return found;
}

void tree_end(const struct proc_table *before, pid_t leader)
{
    (void)kill(-leader, SIGKILL);
    (void)waitpid(leader, NULL, WNOHANG);
    for (int round = 0; round < ROUNDS_MAX; round++) {
        if (!kill_new_children(before))
            return;
        (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    }
    mw_log(NULL, MW_LOG_WARNING, "the command's processes will not die; retiring this worker");
    mw_retire();
}
