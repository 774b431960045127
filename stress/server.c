/* server.c: own the server's process. */
#include "server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/paths.h"
#include "base/text.h"
#include "checker.h"
#include "descendants.h"
#include "run.h"
#include "stats.h"
#include "traffic.h"
#include "violations.h"

#define PATIENCE (10 * SECOND)  /* beyond the server's own limits */
#define EXIT_GRACE (3 * SECOND) /* for the killed to die, and the last answers to arrive */

enum {
    EXEC_FAILED = 127,
    LOG_TAIL = 2000,
};

static pid_t pid;
static int wait_status;
static uint32_t workers_before;
static bool was_ever_ready;

static char *find_program(void)
{
    char *self = run.options.server == NULL ? realpath("/proc/self/exe", NULL) : NULL;

    if (self == NULL)
        return xstrdup(run.options.server != NULL ? run.options.server : "mwpool");
    *strrchr(self, '/') = '\0';

    char *program = paths_join(self, "mwpool");
    free(self);
    return program;
}

static void prepare_once(void)
{
    const char *given = getenv("ASAN_OPTIONS");
    /* Workers crash on purpose: the pool must see the signal, and cores would fill the disk. */
    char *sanitizer = xasprintf("%s:handle_segv=0", given != NULL ? given : "");

    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){0}) < 0 ||
        setenv("ASAN_OPTIONS", sanitizer, 1) < 0 || unsetenv("NOTIFY_SOCKET") < 0)
        run_abort(STATUS_USAGE, "cannot prepare for a server: %s", strerror(errno));
    free(sanitizer);
    setup_create();
}

/* In the child, where libzmq's threads may have left locks held. Signals are blocked, so one that
 * is sent before the exec is not lost to the runner's handlers. */
static _Noreturn void become_server(const char *program, int log_fd, pid_t runner)
{
    static const char failure[] = "the program cannot be run\n";
    sigset_t none;

    sigemptyset(&none);
    for (int number = 1; number < SIGRTMIN; number++)
        (void)signal(number, SIG_DFL);
    if (setsid() >= 0 && prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == runner &&
        dup2(log_fd, STDOUT_FILENO) >= 0 && dup2(log_fd, STDERR_FILENO) >= 0 &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execlp(program, program, "serve", "-c", setup.settings_path, NULL);
    (void)!write(log_fd, failure, strlen(failure));
    _exit(EXEC_FAILED);
}

void server_start(void)
{
    sigset_t all, usual;

    if (setup.folder == NULL)
        prepare_once();
    setup_write_settings();
    workers_before = run.witness->worker_count;
    run.stop_ns = NEVER;
    run.stop_hurried = run.stop_killed = false;

    const pid_t runner = getpid();
    char *program = find_program();
    int log_fd = open(setup.log_path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    pid = log_fd < 0 ? -1 : fork();
    if (pid == 0)
        become_server(program, log_fd, runner);
    if (pid < 0)
        run_abort(STATUS_NO_SERVER, "cannot start a server: %s", strerror(errno));
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    fd_close(&log_fd);
    free(program);
    stats.starts++;
}

pid_t server_pid(void)
{
    return pid;
}

static bool has_exited(void)
{
    server_tick();
    return pid == 0;
}

static bool is_ready_or_gone(void)
{
    return has_exited() || (run.witness->worker_count - workers_before >= run.options.workers &&
                            access(setup.endpoints[LISTENER_UNIX].path, F_OK) == 0);
}

static _Noreturn void explain_no_server(void)
{
    static char tail[LOG_TAIL + 1];
    const int fd = open(setup.log_path, O_RDONLY | O_CLOEXEC);

    (void)lseek(fd, -LOG_TAIL, SEEK_END); /* a shorter log is read from its start */
    if (read(fd, tail, LOG_TAIL) < 0)
        snprintf(tail, sizeof(tail), "%s", strerror(errno));
    run_abort(STATUS_NO_SERVER, "%s did not start:\n%s", find_program(), tail);
}

bool server_await_ready(void)
{
    const bool is_ready =
        run_until(is_ready_or_gone, clock_now_ns() + run.options.timeout_ns + 3 * PATIENCE) &&
        pid != 0;

    if (!is_ready && !was_ever_ready)
        explain_no_server();
    if (!is_ready)
        violations_add(VIOLATION_SERVER, NULL, "the server did not become ready");
    was_ever_ready = true;
    return is_ready;
}

void server_tick(void)
{
    pid_t reaped;
    int status;

    while ((reaped = waitpid(-1, &status, WNOHANG)) > 0) {
        if (reaped != pid)
            continue;
        pid = 0;
        wait_status = status;
        if (run.stop_ns == NEVER)
            violations_add(VIOLATION_SERVER, NULL, "the server ended unasked, with wait status %d",
                           status);
    }
}

/* It is our child and has not been reaped, so the id is still its own. */
void server_signal(int signal_number)
{
    if (pid > 0 && kill(pid, signal_number) < 0)
        run_abort(STATUS_USAGE, "cannot signal the server: %s", strerror(errno));
}

void server_stop(int signal_number)
{
    run.stop_hurried = run.stop_ns != NEVER;
    run.stop_killed |= signal_number == SIGKILL;
    run.stop_ns = MIN(run.stop_ns, clock_now_ns());
    server_signal(signal_number);
}

/* Every orphan becomes our child, so with no child there is no descendant. */
static bool are_descendants_gone(void)
{
    server_tick();
    return waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) < 0;
}

static void check_processes(void)
{
    struct proc_table descendants;

    if (run_until(are_descendants_gone, run.now_ns + EXIT_GRACE))
        return;
    descendants_read(&descendants);
    for (size_t i = 0; i < descendants.count; i++)
        violations_add(
            VIOLATION_LEFT_PROCESS, NULL, "process %d (%s, state %c) outlived the server",
            (int)descendants.rows[i].pid, descendants.rows[i].name, descendants.rows[i].state);
    proc_table_release(&descendants);
    descendants_kill_all();
    run_until(are_descendants_gone, run.now_ns + EXIT_GRACE);
}

/* A killed server cannot remove them, and the next one has to cope. */
static void check_sockets(void)
{
    static bool may_be_stale;

    for (int i = 0; i < LISTENER_COUNT && !run.stop_killed; i++) {
        const struct endpoint *endpoint = &setup.endpoints[i];
        const bool has_booted = run.witness->worker_count > workers_before;

        if (endpoint_is_file(endpoint) && access(endpoint->path, F_OK) == 0 &&
            (has_booted || !may_be_stale))
            violations_add(VIOLATION_LEFT_SOCKET, NULL, "%s outlived the server", endpoint->path);
    }
    may_be_stale |= run.stop_killed;
}

static void check_log(void)
{
    FILE *log = fopen(setup.log_path, "re");
    char line[1024];

    if (log == NULL)
        run_abort(STATUS_USAGE, "cannot read %s: %s", setup.log_path, strerror(errno));
    while (fgets(line, sizeof(line), log) != NULL) {
        line[strcspn(line, "\n")] = '\0';
        if (strstr(line, "SUMMARY: ") != NULL || strstr(line, ": runtime error: ") != NULL ||
            strstr(line, ": Assertion `") != NULL)
            violations_add(VIOLATION_SERVER, NULL, "its log says: %s", line);
    }
    (void)fclose(log);
}

/* A signal that comes before a program has begun ends it in the default way. */
static bool has_ended_well(void)
{
    return wait_status == 0 || run.stop_killed ||
           (run.witness->worker_count == workers_before && WIFSIGNALED(wait_status) &&
            (WTERMSIG(wait_status) == SIGTERM || WTERMSIG(wait_status) == SIGINT));
}

void server_await_exit(void)
{
    const int64_t limit_ns = run.shutdown_timeout_ns + 8 * run.options.timeout_ns + PATIENCE;

    if (!run_until(has_exited, clock_now_ns() + limit_ns)) {
        violations_add(VIOLATION_SERVER, NULL, "the server had not stopped after %s",
                       text_duration(limit_ns).text);
        server_stop(SIGKILL);
    } else if (!has_ended_well()) {
        violations_add(VIOLATION_SERVER, NULL, "the server stopped with wait status %d",
                       wait_status);
    }
    run.sending = false;
    check_processes();
    run_until(requests_are_settled, run.now_ns + EXIT_GRACE);
    traffic_close();
    check_sockets();
    check_log();
    if (!run.stop_hurried && !run.stop_killed)
        checker_check_closes(workers_before);
}

void server_discard(void)
{
    if (setup.folder == NULL)
        return;
    descendants_kill_all();
    setup_remove();
}
