/* heir.c: kill what a killed supervisor leaves behind. Runs in the supervisor, and in the heir,
 * which sleeps for as long as the supervisor lives. They share a table of sessions. */
#include "supervisor/children/heir.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/proc.h"
#include "base/title.h"
#include "channel/child.h"
#include "supervisor/helper.h"

#define SESSIONS_MAX ((size_t)16384)
#define MARK_BASE ((rlim_t)0x6d000000)
#define SWEEPS_MAX 20
#define SWEEP_GAP_MS 10
#define STARTS_MAX 100U
#define EXIT_LIMIT_NS (500 * MILLISECOND)

static struct {
    pid_t pid;
    pid_t *sessions; /* 0 where free; NULL if there is no heir */
    unsigned starts;
} heir;

static pid_t *find_session(pid_t leader)
{
    for (size_t i = 0; heir.sessions != NULL && i < SESSIONS_MAX; i++) {
        if (heir.sessions[i] == leader)
            return &heir.sessions[i];
    }
    return NULL;
}

static void replace_session(pid_t from, pid_t to)
{
    pid_t *entry = find_session(from);

    if (entry != NULL)
        *entry = to;
}

void heir_add_session(pid_t leader)
{
    replace_session(0, leader);
}

void heir_remove_session(pid_t leader)
{
    replace_session(leader, 0);
}

/* Linux has ignored the limit on file locks since 2.4, but still hands it down, and shows it. */
void heir_mark_self(void)
{
    struct rlimit locks;

    if (getrlimit(RLIMIT_LOCKS, &locks) != 0)
        return;
    locks.rlim_cur = MARK_BASE + (rlim_t)getppid();
    (void)setrlimit(RLIMIT_LOCKS, &locks); /* under a low hard limit, the environment must do */
}

static bool is_marked(pid_t pid, pid_t supervisor)
{
    struct rlimit locks;

    return (prlimit(pid, RLIMIT_LOCKS, NULL, &locks) == 0 &&
            locks.rlim_cur == MARK_BASE + (rlim_t)supervisor) ||
           proc_variable(pid, SUPERVISOR_VARIABLE) == supervisor;
}

static bool is_leftover(const struct proc_stat *row, const struct proc_stat *supervisor)
{
    if (row->pid == getpid() || row->state == 'Z' || row->start_ticks < supervisor->start_ticks)
        return false;
    /* A program that has left its session still bears our mark. */
    return (row->session > 0 && find_session(row->session) != NULL) ||
           is_marked(row->pid, supervisor->pid);
}

static bool kill_leftovers(const struct proc_stat *supervisor)
{
    struct proc_table table;
    size_t count = 0;

    if (!proc_table_read(&table))
        return true; /* worth another try */

    pid_t *leftovers = xcalloc(table.count, sizeof(*leftovers));
    for (size_t i = 0; i < table.count; i++) {
        if (is_leftover(&table.rows[i], supervisor))
            leftovers[count++] = table.rows[i].pid;
    }
    proc_kill_trees(leftovers, count);
    free(leftovers);
    proc_table_release(&table);
    return count > 0;
}

static _Noreturn void run(const struct proc_stat *supervisor)
{
    sigset_t all;

    sigfillset(&all);
    closefrom(0);
    title_set("heir of %d", supervisor->pid);
    /* In a session of its own, it survives a kill of the supervisor's process group. */
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || setsid() < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGHUP) < 0)
        _exit(1);
    while (getppid() == supervisor->pid)
        sigwaitinfo(&all, NULL);
    for (int i = 0; i < SWEEPS_MAX && kill_leftovers(supervisor); i++)
        poll(NULL, 0, SWEEP_GAP_MS);
    _exit(0);
}

void heir_start(void)
{
    struct proc_stat self;

    if (getpid() == 1 || ++heir.starts > STARTS_MAX)
        return;
    if (heir.sessions == NULL) {
        void *memory = mmap(NULL, SESSIONS_MAX * sizeof(pid_t), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);

        heir.sessions = memory != MAP_FAILED ? memory : NULL;
    }
    heir.pid = heir.sessions != NULL && proc_stat(getpid(), &self) ? fork() : -1;
    if (heir.pid == 0)
        run(&self);
    if (heir.pid < 0)
        log_warning("programs that workers start would outlive a SIGKILL of the supervisor: %s",
                    strerror(errno));
}

bool heir_is(pid_t pid)
{
    return pid == heir.pid;
}

bool heir_reaped(pid_t pid)
{
    if (pid != heir.pid)
        return false;
    heir.pid = 0;
    heir_start();
    return true;
}

void heir_finish(void)
{
    const int64_t deadline_ns = clock_now_ns() + EXIT_LIMIT_NS;

    if (heir.pid > 0 && kill(heir.pid, SIGKILL) == 0) {
        while (waitpid(heir.pid, NULL, WNOHANG) == 0 && helper_pause(deadline_ns))
            continue;
    }
    if (heir.sessions != NULL)
        munmap(heir.sessions, SESSIONS_MAX * sizeof(pid_t));
    heir.sessions = NULL;
    heir.pid = 0;
}
