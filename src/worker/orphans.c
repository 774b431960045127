/* orphans.c: reap orphans without taking exit statuses that users' code will wait for. Runs in a
 * worker. Linux does not say whether a child was born or adopted, so this goes by evidence: one in
 * a foreign session that it does not lead was adopted; any other zombie is left alone until it has
 * lain for the pool's timeout, and every request that could have started it has ended. */
#include "worker/orphans.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/proc.h"
#include "worker/brief.h"
#include "worker/request.h"

struct child {
    pid_t pid;
    uint64_t start_ticks;
    int64_t dead_since_ns; /* NEVER for a resource's */
    bool seen;
    UT_hash_handle hh;
};

static struct child *children;

static bool has_children(bool *some_are_dead)
{
    siginfo_t info = {0};
    bool any = waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;

    *some_are_dead = any && info.si_pid != 0;
    return any;
}

static struct child *remember(const struct proc_stat *row, int64_t dead_since_ns)
{
    struct child *child;

    HASH_FIND(hh, children, &row->pid, sizeof(row->pid), child);
    if (child == NULL) {
        child = xcalloc(1, sizeof(*child));
        child->pid = row->pid;
        HASH_ADD(hh, children, pid, sizeof(child->pid), child);
    }
    if (child->start_ticks != row->start_ticks) {
        child->start_ticks = row->start_ticks;
        child->dead_since_ns = dead_since_ns;
    }
    child->seen = true;
    return child;
}

void orphans_note_own_children(void)
{
    struct proc_table table;
    pid_t self = getpid();
    bool some_are_dead;

    if (!has_children(&some_are_dead) || !proc_table_read(&table))
        return;
    for (size_t i = 0; i < table.count; i++) {
        if (table.rows[i].parent == self)
            remember(&table.rows[i], NEVER);
    }
    proc_table_release(&table);
}

static void forget_unseen(void)
{
    struct child *child, *next;

    HASH_ITER (hh, children, child, next) {
        if (!child->seen && child->dead_since_ns != NEVER) {
            HASH_DELETE(hh, children, child); /* NOLINT(clang-analyzer-unix.Malloc) */
            free(child);
        } else {
            child->seen = false;
        }
    }
}

static bool is_unclaimed(const struct proc_stat *zombie, int64_t now_ns)
{
    int64_t dead_since_ns = remember(zombie, now_ns)->dead_since_ns;

    if (zombie->session != zombie->parent && zombie->session != zombie->pid)
        return true;
    runtime_lock();

    int64_t oldest_start_ns = request_oldest_start_ns();
    runtime_unlock();
    return now_ns - dead_since_ns >= brief.timeout_ns && oldest_start_ns > dead_since_ns;
}

bool orphans_reap(void)
{
    struct proc_table table;
    bool some_are_dead;

    if (!has_children(&some_are_dead))
        return false;
    if (!some_are_dead || !proc_table_read(&table))
        return true;

    int64_t now_ns = clock_now_ns();
    pid_t self = getpid();
    for (size_t i = 0; i < table.count; i++) {
        const struct proc_stat *row = &table.rows[i];

        if (row->parent == self && row->state == 'Z' && is_unclaimed(row, now_ns))
            (void)waitpid(row->pid, NULL, WNOHANG); /* a thread may just have taken it */
    }
    proc_table_release(&table);
    forget_unseen();
    return has_children(&some_are_dead);
}
