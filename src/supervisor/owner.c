/* owner.c: tie an executor's server to its owner. Runs in the supervisor. Owns the descriptors that
 * the owner gave. */
#include "supervisor/owner.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "supervisor/children/child.h"
#include "supervisor/children/router_child.h"
#include "supervisor/helper.h"
#include "supervisor/stop.h"
#include "supervisor/watchdog/watchdog.h"

/* On a machine that its tasks have filled, an owner would rather have a late answer than lose a
 * stack or a retry. */
#define PATIENCE_NS (10 * SECOND)

#define SUSPENSION_LIMIT_NS (100 * MILLISECOND) /* for the owner to stop of the same signal */
#define SUSPENDED_LOOK_NS (250 * MILLISECOND)

static struct {
    pid_t pid;
    int socket_fd;
    int standard_fds[STDERR_FILENO + 1];
    ev_io log;
} owner = {.socket_fd = -1};

/* With the log as standard error, nothing that we, a helper or the router print can reach the
 * owner's own, not even a library's last words. */
static bool set_descriptors_aside(int log_fd)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        owner.standard_fds[fd] = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        if (owner.standard_fds[fd] < 0 || dup2(log_fd, fd) < 0)
            return false;
    }
    fd_close(&log_fd);
    return true;
}

bool supervisor_join_owner(int socket_fd, int log_fd)
{
    struct ucred maker;
    socklen_t size = sizeof(maker);

    if (!set_descriptors_aside(log_fd) || fcntl(socket_fd, F_SETFL, O_NONBLOCK) < 0 ||
        getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &maker, &size) < 0)
        return false;
    owner.pid = getppid();
    owner.socket_fd = socket_fd;
    /* If the owner has died already, our parent is whoever adopted us. A sandbox that does not know
     * who made a socket names whoever asks. */
    errno = ESRCH;
    return owner.pid > 0 && (maker.pid == owner.pid || maker.pid == getpid());
}

pid_t owner_pid(void)
{
    return owner.pid;
}

static void on_log_input(struct ev_loop *loop UNUSED, ev_io *io, int events UNUSED)
{
    char ignored[256];
    const ssize_t size = recv(io->fd, ignored, sizeof(ignored), MSG_DONTWAIT);

    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        stop_dead(0);
}

bool owner_watch(void)
{
    ev_io_init(&owner.log, on_log_input, STDERR_FILENO, EV_READ);
    ev_io_start(supervisor.loop, &owner.log);
    if (prctl(PR_SET_PDEATHSIG, SIGHUP) < 0)
        return false;
    errno = ESRCH;
    return getppid() == owner.pid;
}

void owner_add_signals(sigset_t *set)
{
    if (owner.pid != 0)
        sigaddset(set, SIGTSTP);
}

static void interrupt_workers(void)
{
    const struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry)
        if (child->role == ROLE_WORKER && child->pid > 1 && child_is_present(child))
            (void)kill(-child->pid, SIGINT); /* one that has no group yet has begun nothing */
}

static bool is_suspended(void)
{
    struct proc_stat stat;

    return getppid() == owner.pid && proc_stat(owner.pid, &stat) && stat.state == 'T';
}

static void await_resumption(void)
{
    sigset_t news;

    sigemptyset(&news);
    sigaddset(&news, SIGCONT);
    sigaddset(&news, SIGHUP);
    while (is_suspended())
        (void)sigtimedwait(&news, NULL, &(struct timespec){.tv_nsec = SUSPENDED_LOOK_NS});
}

/* The whole server stands still, which costs no task its time. We go by the owner's state and do
 * not stop ourselves, since the owner may handle the signal, or be continued or killed alone. */
static void follow_suspension(void)
{
    const int64_t deadline_ns = clock_now_ns() + SUSPENSION_LIMIT_NS;
    const struct child *child;
    pid_t *roots = NULL;
    size_t count = 0;

    while (!is_suspended()) {
        if (!helper_pause(deadline_ns))
            return;
    }
    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child_is_present(child)) {
            roots = xreallocarray(roots, count + 1, sizeof(*roots));
            roots[count++] = child->pid;
        }
    }
    proc_hold_trees(roots, count, await_resumption, SIGCONT);
    free(roots);
    watchdog_continued();
}

void owner_take_signal(int number)
{
    if (number == SIGINT)
        interrupt_workers();
    if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
        follow_suspension();
    /* The SIGHUP also comes when the thread that started us ends, and another thread adopts us. */
    if (getppid() != owner.pid)
        stop_dead(0);
}

void owner_send_connection(void)
{
    const struct config_pool *pool = &supervisor.config->pools[0];
    const struct owner_terms terms = {PATIENCE_NS, pool->queue_limit, pool->queue_bytes,
                                      pool->queue_timeout_ns};

    if (owner.socket_fd < 0)
        return;
    router_send_message(&(struct link_message){.type = TO_ROUTER_OWNER,
                                               .head = LINK_HEAD(terms),
                                               .fds = {owner.socket_fd},
                                               .fd_count = 1});
    fd_close(&owner.socket_fd);
}

bool owner_restore_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (dup2(owner.standard_fds[fd], fd) < 0)
            return false;
    }
    return true;
}
