/* sweep.c: reap children, and kill the orphans of dead ones. Runs in the supervisor.
 *
 * A worker is a subreaper, so while it lives its descendants stay below it. When it dies they
 * become our children, with nothing to say whose they were; we go by elimination. */
#include "supervisor/children/sweep.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "channel/child.h"
#include "supervisor/children/child.h"
#include "supervisor/children/heir.h"
#include "supervisor/children/scratch.h"
#include "supervisor/helper.h"

/* The replacement has the CPU first, and deaths that come together share one sweep. */
#define SWEEP_DELAY_NS (10 * MILLISECOND)
#define SWEEPS_MAX 50U
#define TO_KILL_MAX 1024U

/* A daemon may still be detaching when the code that started it has loaded. */
#define DETACH_LIMIT_NS (5 * SECOND)

static struct {
    struct alarm alarm;
    uint64_t since_ticks; /* what is older cannot be an orphan of the dead */
    unsigned repeats;
} sweep;

static struct {
    struct alarm alarm;
    pid_t pids[TO_KILL_MAX]; /* of children that have not been reaped */
    size_t count;
} to_kill;

static void kill_stopped(void *owner UNUSED)
{
    proc_kill_trees(to_kill.pids, to_kill.count);
    to_kill.count = 0;
    alarm_set(&to_kill.alarm, NEVER);
}

void sweep_kill(pid_t pid)
{
    if (pid <= 1 || kill(pid, SIGSTOP) != 0)
        return;
    if (to_kill.count == TO_KILL_MAX)
        kill_stopped(NULL);
    to_kill.pids[to_kill.count++] = pid;
    alarm_hasten(&to_kill.alarm, clock_now_ns());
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
    kill_stopped(NULL); /* it may be one of them */

    int status = 0;
    waitpid(pid, &status, WNOHANG);
    if (child != NULL) {
        child->wait_status = status;
        child_event(child, ON_EXITED);
    } else if (!helper_reaped(pid) && !heir_reaped(pid)) {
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

/* A plain fork of a worker shows the template's environment, but has the worker's title. */
static bool comes_from_worker(pid_t pid)
{
    return proc_has_role(pid, "worker") || proc_variable(pid, WORKER_VARIABLE) != PROC_UNKNOWN;
}

static bool began_with_boot(const struct proc_stat *row, const struct child *template,
                            int64_t grace_ns)
{
    int64_t boot_ns = template->ready_ns - template->created_ns + grace_ns;

    return row->start_ticks >= template->start_ticks &&
           (template->ready_ns == 0 ||
            row->start_ticks - template->start_ticks <= (uint64_t)(boot_ns / proc_tick_ns()) + 1);
}

/* A daemon that preloaded code starts is our child from its start, and lasts as long as its
 * generation. If it has cleared its environment, only its age says whose it is. A service starts
 * none. */
static bool serves_template(const struct proc_stat *row)
{
    int64_t starter = proc_variable(row->pid, TEMPLATE_VARIABLE);
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->role == ROLE_TEMPLATE && !child->generation->pool->service &&
            (starter == child->pid || starter == PROC_UNKNOWN) &&
            began_with_boot(row, child, starter == child->pid ? DETACH_LIMIT_NS : 0))
            return true;
    }
    return false;
}

static bool is_orphan(const struct proc_stat *row)
{
    pid_t self = getpid();

    if (row->parent != self || row->state == 'Z' || row->start_ticks < sweep.since_ticks ||
        child_with_pid(row->pid) != NULL || heir_is(row->pid) || is_spared_session(row->session) ||
        helper_is(row->pid))
        return false;
    if (comes_from_worker(row->pid))
        return true;
    /* PID 1 inherits the orphans of the whole container. */
    return !serves_template(row) &&
           (self != 1 || proc_variable(row->pid, SUPERVISOR_VARIABLE) != PROC_UNKNOWN);
}

/* Spares most sweeps the table, which costs a read for each process on the machine. Only a reap
 * could make the kernel's list skip a child, and nobody else reaps ours. Some kernels have none. */
static bool knows_every_child(void)
{
    struct buf list = {0};
    char name[48];

    (void)snprintf(name, sizeof(name), "task/%d/children", getpid());

    bool known = proc_read(getpid(), name, &list, SIZE_MAX);
    char *rest = (char *)buf_text(&list);
    for (pid_t pid; known && (pid = (pid_t)strtol(rest, &rest, 10)) > 0;)
        known = child_with_pid(pid) != NULL || heir_is(pid) || helper_is(pid);
    buf_release(&list);
    return known;
}

static size_t kill_orphans(void)
{
    struct proc_table table;
    size_t count = 0;

    if (knows_every_child() || !proc_table_read(&table))
        return 0;
    learn_new_pids();
    for (size_t i = 0; i < table.count; i++) {
        if (is_orphan(&table.rows[i])) {
            sweep_kill(table.rows[i].pid);
            count++;
        }
    }
    kill_stopped(NULL);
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
    sweep.repeats = 0;
    scratch_clear();
}

void sweep_start(void)
{
    alarm_init(&sweep.alarm, supervisor.loop, on_alarm, NULL);
    alarm_init(&to_kill.alarm, supervisor.loop, kill_stopped, NULL);
    sweep.since_ticks = UINT64_MAX;
}

void sweep_after(struct child *dead)
{
    if (dead->pid != 0)
        sweep.since_ticks = MIN(sweep.since_ticks, dead->start_ticks);
    scratch_discard(&dead->scratch);
    alarm_hasten(&sweep.alarm, clock_now_ns() + SWEEP_DELAY_NS);
}

void sweep_finish(int64_t deadline_ns)
{
    struct proc_stat self;
    size_t killed;

    kill_stopped(NULL);
    alarm_set(&sweep.alarm, NEVER);
    sweep.since_ticks = proc_stat(getpid(), &self) ? self.start_ticks : 0;
    do {
        killed = kill_orphans();
        if (killed > 0)
            poll(NULL, 0, 1);
        sweep_reap();
    } while (killed > 0 && clock_now_ns() < deadline_ns);
}
