/* helper.c: start, hear and end the supervisor's short-lived forks. Owns their pids and sockets. */
#include "supervisor/helper.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/proc.h"
#include "supervisor/alarm.h"

#define PAUSE_NS (200 * MICROSECOND)
#define REAP_LIMIT_NS (200 * MILLISECOND)

enum {
    READ_BYTES = 16 * 1024,
};

/* Lives until it has both ended (`fd` is -1) and been reaped (`pid` is 0). */
struct helper {
    LIST_ENTRY(helper) entry;
    struct helpers *set;
    struct helper_task task;
    pid_t pid;
    int fd;
    ev_io readable;
    struct alarm deadline;
    struct buf output;
};

struct helpers {
    LIST_ENTRY(helpers) entry;
    struct ev_loop *loop;
    LIST_HEAD(, helper) list;
    size_t count;
    size_t at_work; /* those that have not ended */
    size_t limit;
};

static LIST_HEAD(, helpers) all_sets;

struct helpers *helpers_create(struct ev_loop *loop, size_t limit)
{
    struct helpers *helpers = xcalloc(1, sizeof(*helpers));

    helpers->loop = loop;
    helpers->limit = limit;
    LIST_INIT(&helpers->list);
    LIST_INSERT_HEAD(&all_sets, helpers, entry);
    return helpers;
}

void helpers_set_limit(struct helpers *helpers, size_t limit)
{
    helpers->limit = limit;
}

static void helper_free(struct helper *helper)
{
    LIST_REMOVE(helper, entry);
    helper->set->count--;
    buf_release(&helper->output);
    free(helper);
}

static void helper_kill(struct helper *helper)
{
    ev_io_stop(helper->set->loop, &helper->readable);
    alarm_set(&helper->deadline, NEVER);
    fd_close(&helper->fd);
    if (helper->pid != 0)
        (void)kill(helper->pid, SIGKILL);
}

static void helper_end(struct helper *helper)
{
    helper_kill(helper);
    helper->set->at_work--;
    helper->task.ended(helper->task.owner, buf_span(&helper->output));
    if (helper->pid == 0)
        helper_free(helper);
}

/* False if there will be no more. */
static bool helper_read(struct helper *helper)
{
    while (helper->output.size <= helper->task.output_max) {
        char *end = buf_reserve(&helper->output, READ_BYTES);
        ssize_t size = end == NULL ? 0 : recv(helper->fd, end, READ_BYTES, MSG_DONTWAIT);

        if (size <= 0)
            return size < 0 && (errno == EAGAIN || errno == EINTR);
        buf_commit(&helper->output, (size_t)size);
    }
    return false;
}

static void helper_hear(struct helper *helper)
{
    if (!helper_read(helper))
        helper_end(helper);
    else if (helper->task.heard != NULL)
        helper->task.heard(helper->task.owner, buf_span(&helper->output));
}

static void on_readable(struct ev_loop *loop UNUSED, ev_io *watcher, int events UNUSED)
{
    helper_hear(CONTAINER_OF(watcher, struct helper, readable));
}

static void on_deadline(void *helper)
{
    (void)helper_read(helper);
    helper_end(helper);
}

pid_t helper_fork(void)
{
    pid_t parent = getpid();
    pid_t pid = fork();

    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(EXIT_FAILURE);
    return pid;
}

static void close_between(int first, int last)
{
    if (first > last || close_range((unsigned)first, (unsigned)last, 0) == 0)
        return;
    /* An old kernel or a sandbox. Descriptors are given out from the lowest, and ours are few. */
    for (int fd = first; fd <= MIN(last, UINT16_MAX); fd++)
        (void)close(fd);
}

/* A helper must not keep the state folder's lock, a listener or a child's link alive, nor run the
 * supervisor's signal handlers. */
static void leave_supervisor(int socket, int keep_fd)
{
    int high = MAX(socket, keep_fd);
    int low = keep_fd < 0 ? socket : MIN(socket, keep_fd);
    sigset_t all;

    sigfillset(&all);
    (void)sigprocmask(SIG_SETMASK, &all, NULL);
    close_between(STDERR_FILENO + 1, low - 1);
    close_between(low + 1, high - 1);
    close_between(high + 1, INT32_MAX);
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    (void)prctl(PR_SET_NAME, "mwpool-helper");
}

struct helper *helper_start(struct helpers *helpers, const struct helper_task *task)
{
    int ends[2];

    if (helpers->count >= helpers->limit) {
        errno = EBUSY;
        return NULL;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return NULL;

    pid_t pid = helper_fork();

    if (pid == 0) {
        leave_supervisor(ends[1], task->keep_fd);
        task->work(task->owner, ends[1]);
        _exit(EXIT_SUCCESS);
    }
    fd_close(&ends[1]);
    if (pid < 0) {
        fd_close(&ends[0]);
        return NULL;
    }

    struct helper *helper = xcalloc(1, sizeof(*helper));

    *helper = (struct helper){.set = helpers, .task = *task, .pid = pid, .fd = ends[0]};
    LIST_INSERT_HEAD(&helpers->list, helper, entry);
    helpers->count++;
    helpers->at_work++;
    ev_io_init(&helper->readable, on_readable, helper->fd, EV_READ);
    ev_io_start(helpers->loop, &helper->readable);
    alarm_init(&helper->deadline, helpers->loop, on_deadline, helper);
    alarm_set(&helper->deadline, clock_now_ns() + task->limit_ns);
    return helper;
}

void helper_nudge(struct helper *helper, int64_t limit_ns)
{
    /* If this fails the helper has gone, which its socket is about to say. */
    (void)send(helper->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    alarm_set(&helper->deadline, clock_now_ns() + limit_ns);
}

void helpers_finish(struct helpers *helpers, int64_t deadline_ns)
{
    while (helpers->at_work > 0) {
        bool in_time = helper_pause(deadline_ns);

        for (struct helper *helper = LIST_FIRST(&helpers->list), *next; helper != NULL;
             helper = next) {
            next = LIST_NEXT(helper, entry);
            if (helper->fd >= 0 && in_time)
                helper_hear(helper);
            else if (helper->fd >= 0)
                helper_end(helper);
        }
    }
}

void helpers_destroy(struct helpers **helpersp)
{
    struct helpers *helpers = *helpersp;
    int64_t deadline_ns = clock_now_ns() + REAP_LIMIT_NS;
    struct helper *helper;

    if (helpers == NULL)
        return;
    *helpersp = NULL;
    LIST_FOREACH (helper, &helpers->list, entry)
        helper_kill(helper);
    helper = LIST_FIRST(&helpers->list);
    while (helper != NULL) {
        struct helper *next = LIST_NEXT(helper, entry);

        while (helper->pid != 0 && waitpid(helper->pid, NULL, WNOHANG) == 0 &&
               helper_pause(deadline_ns))
            continue;
        helper_free(helper);
        helper = next;
    }
    LIST_REMOVE(helpers, entry);
    free(helpers);
}

static struct helper *helper_with_pid(pid_t pid)
{
    struct helpers *helpers;
    struct helper *helper;

    LIST_FOREACH (helpers, &all_sets, entry) {
        LIST_FOREACH (helper, &helpers->list, entry) {
            if (pid > 0 && helper->pid == pid)
                return helper;
        }
    }
    return NULL;
}

bool helper_is(pid_t pid)
{
    struct proc_stat stat;

    return helper_with_pid(pid) != NULL ||
           (proc_stat(pid, &stat) && helper_with_pid(stat.parent) != NULL);
}

bool helper_reaped(pid_t pid)
{
    struct helper *helper = helper_with_pid(pid);

    if (helper == NULL)
        return false;
    helper->pid = 0;
    if (helper->fd < 0)
        helper_free(helper);
    return true;
}

bool helper_await_nudge(int socket)
{
    char nudge;

    return TEMP_FAILURE_RETRY(read(socket, &nudge, 1)) == 1;
}

bool helper_pause(int64_t deadline_ns)
{
    if (clock_now_ns() >= deadline_ns)
        return false;
    (void)nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    return true;
}
