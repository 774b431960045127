/* sweep.c: reap children, and kill the orphans of dead ones. Runs in the supervisor.
 *
 * A worker is a subreaper, so while it lives its descendants stay below it. When it dies they
 * become our children, with nothing to say whose they were; we go by elimination. */
#include "supervisor/sweep.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "channel/child.h"
#include "supervisor/child.h"
#include "supervisor/heir.h"
#include "supervisor/scratch.h"

/* The replacement has the CPU first, and deaths that come together share one sweep. */
#define SWEEP_DELAY_NS (10 * MILLISECOND)
#define SWEEPS_MAX 50U
#define DOOMED_MAX 1024U
#define ENVIRONMENT_MAX MIB

static struct {
    struct alarm alarm;
    uint64_t since_ticks; /* what is older cannot be an orphan of the dead */
    int64_t since_ns;     /* the same moment, on the finer clock */
    unsigned repeats;
} sweep;

static struct {
    struct alarm alarm;
    pid_t pids[DOOMED_MAX]; /* of children that have not been reaped */
    size_t count;
} doomed;

static void kill_doomed(void *owner UNUSED)
{
    proc_kill_trees(doomed.pids, doomed.count);
    doomed.count = 0;
    alarm_set(&doomed.alarm, NEVER);
}

void sweep_kill(pid_t pid)
{
    if (pid <= 1 || kill(pid, SIGSTOP) != 0)
        return;
    if (doomed.count == DOOMED_MAX)
        kill_doomed(NULL);
    doomed.pids[doomed.count++] = pid;
    alarm_hasten(&doomed.alarm, clock_now_ns());
}

/* A worker can die, or be adopted, before we have read the message that gives its pid. */
static void learn_new_pids(void)
{
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->pid == 0 && child->link != NULL)
            link_receive(child->link);
    }
}

static void reap(pid_t pid)
{
    if (child_with_pid(pid) == NULL)
        learn_new_pids();

    struct child *child = child_with_pid(pid);
    if (child != NULL && child->link != NULL)
        link_receive(child->link); /* its last words */
    /* Only until it is reaped is its number sure to name its own process group. */
    if (child != NULL && child->role == ROLE_WORKER)
        kill(-pid, SIGKILL);
    kill_doomed(NULL); /* it may be one of them */

    int status = 0;
    waitpid(pid, &status, WNOHANG);
    if (child != NULL) {
        child->wait_status = status;
        child_event(child, ON_EXITED);
    } else if (!incidents_reaped(supervisor.incidents, pid) && !scratch_reaped(pid) &&
               !heir_reaped(pid)) {
        log_debug("reaped process %d, which is none of the pool's own", pid);
    }
}

/* A child that has ended and is not yet reaped, or 0. */
static pid_t peek_dead(void)
{
    siginfo_t info = {0};

    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 ? info.si_pid : 0;
}

void sweep_reap(void)
{
    for (pid_t pid = peek_dead(); pid > 0; pid = peek_dead())
        reap(pid);
}

/* Workers of a dead template may still use a program that it started, so its session is spared
 * for as long as its generation lasts. */
static bool is_spared_session(pid_t session)
{
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->role == ROLE_TEMPLATE && child->pid == session)
            return true;
    }
    return session == getsid(0);
}

static bool file_has(pid_t pid, const char *name, const char *text)
{
    struct buf content = {0};
    bool found = proc_read(pid, name, &content, ENVIRONMENT_MAX) && content.size > 0 &&
                 memmem(content.data, content.size, text, strlen(text)) != NULL;

    buf_release(&content);
    return found;
}

/* In a plain fork of a worker, the title may have taken the environment's place. */
static bool comes_from_worker(pid_t pid)
{
    return file_has(pid, "environ", "MWPOOL_WORKER_INDEX=") ||
           file_has(pid, "cmdline", "mwpool: worker");
}

/* A daemon that a newer template starts is our child from birth, and younger than the old workers
 * whose ends follow. A service starts none. */
static bool may_serve_newer_template(const struct proc_stat *row)
{
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->role == ROLE_TEMPLATE && child->generation->config != NULL &&
            !child->generation->pool->service && child->born_ns > sweep.since_ns &&
            child->start_ticks <= row->start_ticks)
            return !comes_from_worker(row->pid);
    }
    return false;
}

static bool is_orphan(const struct proc_stat *row)
{
    pid_t self = getpid();

    if (row->parent != self || row->state == 'Z' || row->start_ticks < sweep.since_ticks ||
        child_with_pid(row->pid) != NULL || heir_is(row->pid) || is_spared_session(row->session) ||
        incidents_owns_pid(supervisor.incidents, row->pid))
        return false;
    if (may_serve_newer_template(row))
        return false;
    /* PID 1 inherits the orphans of the whole container. */
    return self != 1 || file_has(row->pid, "environ", SUPERVISOR_VARIABLE "=") ||
           comes_from_worker(row->pid);
}

static size_t kill_orphans(void)
{
    struct proc_table table;
    size_t count = 0;

    if (!proc_table_read(&table))
        return 0;
    learn_new_pids();
    for (size_t i = 0; i < table.count; i++) {
        if (is_orphan(&table.rows[i])) {
            sweep_kill(table.rows[i].pid);
            count++;
        }
    }
    kill_doomed(NULL);
    proc_table_release(&table);
    return count;
}

static void on_alarm(void *owner UNUSED)
{
    if (kill_orphans() > 0 && ++sweep.repeats < SWEEPS_MAX) {
        alarm_set(&sweep.alarm, clock_now_ns() + SWEEP_DELAY_NS);
        return;
    }
    sweep.since_ticks = UINT64_MAX;
    sweep.since_ns = NEVER;
    sweep.repeats = 0;
    scratch_clear();
}

void sweep_start(void)
{
    alarm_init(&sweep.alarm, supervisor.loop, on_alarm, NULL);
    alarm_init(&doomed.alarm, supervisor.loop, kill_doomed, NULL);
    sweep.since_ticks = UINT64_MAX;
    sweep.since_ns = NEVER;
}

void sweep_after(struct child *dead)
{
    if (dead->pid != 0) {
        sweep.since_ticks = MIN(sweep.since_ticks, dead->start_ticks);
        sweep.since_ns = MIN(sweep.since_ns, dead->born_ns);
    }
    scratch_discard(&dead->scratch);
    alarm_hasten(&sweep.alarm, clock_now_ns() + SWEEP_DELAY_NS);
}

void sweep_finish(int64_t deadline_ns)
{
    struct proc_stat self;
    size_t killed;

    kill_doomed(NULL);
    alarm_set(&sweep.alarm, NEVER);
    sweep.since_ticks = proc_stat(getpid(), &self) ? self.start_ticks : 0;
    do {
        killed = kill_orphans();
        if (killed > 0)
            poll(NULL, 0, 1);
        sweep_reap();
    } while (killed > 0 && clock_now_ns() < deadline_ns);
}
