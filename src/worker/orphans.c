/* orphans.c: keep adopted zombies from piling up, and never take an exit status that users' code
 * may wait for. Runs in a worker. Linux does not say whether a child was born or adopted. One in a
 * foreign session that it does not lead can only have been adopted, and is reaped. Any other zombie
 * is left alone; a worker with too many is replaced, and the supervisor then reaps them. */
#include "worker/orphans.h"

#include <mwpool/worker.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/proc.h"
#include "worker/runtime.h"

enum {
    ZOMBIES_MAX = 256
};

static size_t boot_children;

static bool has_children(bool *some_are_dead)
{
    siginfo_t info = {0};
    bool any = waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;

    *some_are_dead = any && info.si_pid != 0;
    return any;
}

void orphans_note_own_children(void)
{
    struct proc_table children = proc_children();

    boot_children = children.count;
    proc_table_release(&children);
}

/* Returns how many zombies are left. */
static size_t reap_adopted(void)
{
    struct proc_table children = proc_children();
    pid_t session = getsid(0);
    size_t left = 0;

    for (size_t i = 0; i < children.count; i++) {
        const struct proc_stat *row = &children.rows[i];

        if (row->state != 'Z')
            continue;
        if (row->session == session || row->session == row->pid)
            left++;
        else
            (void)waitpid(row->pid, NULL, WNOHANG); /* a thread may just have taken it */
    }
    proc_table_release(&children);
    return left;
}

bool orphans_reap(void)
{
    bool some_are_dead;

    if (!has_children(&some_are_dead))
        return false;
    if (!some_are_dead)
        return true;

    size_t zombies = reap_adopted();
    if (zombies > boot_children + ZOMBIES_MAX && !runtime.retiring) {
        log_warning("has %zu dead children that nobody has waited for; it will be replaced",
                    zombies);
        mw_retire();
    }
    return has_children(&some_are_dead);
}
