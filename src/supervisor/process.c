/* process.c: set up the supervisor's process, and undo that in each child that it starts. */
#include "supervisor/process.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "channel/child.h"
#include "supervisor/children/child.h"
#include "supervisor/children/heir.h"
#include "supervisor/helper.h"
#include "supervisor/owner.h"

/* The hard limit may be a billion, and some libraries size a table by the soft one. */
#define DESCRIPTORS_WANTED ((rlim_t)1 << 20)

/* Templates get this back: users' code may use select(2). */
static struct rlimit inherited_descriptors;

int process_prepare(void)
{
    static const int read_signals[] = {SIGTERM, SIGINT,  SIGQUIT, SIGHUP,  SIGUSR1,
                                       SIGUSR2, SIGTTIN, SIGTTOU, SIGCHLD, SIGCONT};
    sigset_t set;

    if (getrlimit(RLIMIT_NOFILE, &inherited_descriptors) < 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return -1;

    struct rlimit raised = inherited_descriptors;
    raised.rlim_cur = MIN(raised.rlim_max, DESCRIPTORS_WANTED);
    if (setrlimit(RLIMIT_NOFILE, &raised) < 0)
        log_warning("cannot raise the limit on open files: %s", strerror(errno));

    signal(SIGCHLD, SIG_DFL); /* if it was inherited as ignored, exits would leave no status */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(read_signals); i++)
        sigaddset(&set, read_signals[i]);
    owner_add_signals(&set);
    if (sigprocmask(SIG_BLOCK, &set, NULL) < 0)
        return -1;
    return signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
}

bool process_drop_privileges(const struct config_user *user)
{
    const bool has_its_group = !user->has_group || getegid() == user->gid;

    if (user->name == NULL || (getuid() == user->uid && geteuid() == user->uid && has_its_group))
        return true;
    if (initgroups(user->name, user->gid) < 0 || setresgid(user->gid, user->gid, user->gid) < 0 ||
        setresuid(user->uid, user->uid, user->uid) < 0) {
        log_error("cannot become user %s: %s; `user` needs a server started as root", user->name,
                  strerror(errno));
        return false;
    }
    /* The change of user cleared this, which would close /proc/self to us. */
    if (prctl(PR_SET_DUMPABLE, 1) < 0 || setenv("USER", user->name, 1) < 0 ||
        setenv("LOGNAME", user->name, 1) < 0 ||
        (user->home != NULL && setenv("HOME", user->home, 1) < 0)) {
        log_error("cannot take on the environment of user %s: %s", user->name, strerror(errno));
        return false;
    }
    return true;
}

static void reset_signals(void)
{
    /* A log rotation's `systemctl kill` sends USR1 to each process of the service. */
    const bool rotates = config_has_site(supervisor.config);
    sigset_t none;

    for (int number = 1; number < NSIG; number++) {
        bool ours = number == SIGTERM || number == SIGINT || number == SIGHUP ||
                    (number == SIGUSR1 && rotates);

        signal(number, SIG_IGN); /* discards what came while we were in the supervisor's group */
        if (!ours)
            signal(number, SIG_DFL);
    }
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static bool place_standard_descriptors(enum role role)
{
    if (role == ROLE_TEMPLATE && owner_pid() != 0)
        return owner_restore_descriptors();

    int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return null_fd < 0 || dup2(null_fd, STDIN_FILENO) >= 0;
}

static bool place_descriptors(int link_fd, int memory_fd)
{
    int fds[] = {link_fd, supervisor.log_fd, memory_fd};

    /* First out of the way, since one may sit where another belongs. */
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        fds[i] = fcntl(fds[i], F_DUPFD, CHILD_FD_END);
        if (fds[i] < 0)
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        if (dup2(fds[i], CHILD_LINK_FD + (int)i) < 0)
            return false;
    }
    closefrom(CHILD_FD_END);
    return true;
}

static bool set_pid_variable(const char *name, pid_t pid)
{
    char text[16];

    snprintf(text, sizeof(text), "%d", pid);
    return setenv(name, text, 1) == 0;
}

static bool set_environment(enum role role, const struct strings *env)
{
    static const char *const systemds[] = {"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"};

    /* They are for us alone, unless they are the owner's. */
    for (size_t i = 0; owner_pid() == 0 && i < COUNT_OF(systemds); i++)
        unsetenv(systemds[i]);
    unsetenv(WORKER_VARIABLE);
    for (size_t i = 0; env != NULL && i < env->count; i++) {
        if (putenv(env->items[i]) != 0)
            return false;
    }
    return set_pid_variable(SUPERVISOR_VARIABLE, getppid()) &&
           (role != ROLE_TEMPLATE || set_pid_variable(TEMPLATE_VARIABLE, getpid()));
}

static void ignore_message(void *owner UNUSED, struct link_message *message UNUSED)
{
}

static _Noreturn void fail_child(enum role role, int link_fd, const char *verb, const char *object)
{
    char *text = xasprintf("cannot %s %s: %s", verb, object, strerror(errno));
    struct link *link = role == ROLE_TEMPLATE ? link_create(link_fd, ignore_message, NULL) : NULL;
    struct link_message message = {.type = FROM_CHILD_FAILED, .body = span_of(text)};

    if (link == NULL || !link_send(link, &message) || !link_flush(link, clock_now_ns() + SECOND))
        dprintf(STDERR_FILENO, "mwpool: %s\n", text);
    _exit(1);
}

static _Noreturn void become(const struct child *child, int link_fd, const struct program *program)
{
    enum role role = child->role;

    if (program->directory != NULL && chdir(program->directory) < 0 &&
        (errno != ENOENT || program->directory_fd < 0 || fchdir(program->directory_fd) < 0))
        fail_child(role, link_fd, "enter the directory", program->directory);
    if (setsid() < 0 || !place_standard_descriptors(role) ||
        !place_descriptors(link_fd, child->memory_fd))
        fail_child(role, link_fd, "prepare", program->path);
    reset_signals();
    heir_mark_self();
    if (!set_environment(role, program->env) ||
        (role == ROLE_TEMPLATE && setrlimit(RLIMIT_NOFILE, &inherited_descriptors) < 0))
        fail_child(role, CHILD_LINK_FD, "prepare", program->path);
    execvp(program->path, (char *const *)program->arguments);
    fail_child(role, CHILD_LINK_FD, "run", program->path);
}

bool process_spawn(struct child *child, int link_fd, const struct program *program)
{
    pid_t pid = helper_fork();

    if (pid == 0)
        become(child, link_fd, program);
    if (pid > 0)
        child_set_pid(child, pid);
    return pid > 0;
}
