/* process.c: what a template and a worker are to the kernel. */
#include "worker/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "base/proc.h"
#include "channel/child.h"
#include "worker/pool_settings.h"
#include "worker/runtime.h"

#define ADOPTION_PATIENCE_NS (60 * SECOND)
#define FIRST_NAP_NS (20 * MICROSECOND)
#define LONGEST_NAP_NS MILLISECOND

/* To the OOM killer a worker looks half of all memory larger than it is, and so larger than the
 * router or the supervisor. Among workers, the largest still goes first. */
#define OOM_SCORE_RAISE 500
#define OOM_SCORE_MAX 1000

/* The first three are the supervisor's to act on, and so is the last if it has left that ignored. A
 * broken pipe is an error code. */
static const int quiet_signals[] = {SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGUSR1};

static pid_t supervisor;
static long inherited_oom_score;
static _Thread_local bool forking;

/* A handler rather than SIG_IGN, which every program that a handler runs would inherit. */
static void do_nothing(int number UNUSED)
{
}

static void restore_signals(void)
{
    for (size_t i = 0; i < COUNT_OF(quiet_signals); i++) {
        struct sigaction now;

        if (sigaction(quiet_signals[i], NULL, &now) == 0 && now.sa_handler == do_nothing)
            (void)signal(quiet_signals[i], SIG_DFL);
    }
}

static void after_fork_in_child(void)
{
    runtime_drop_page();
    if (forking || runtime.stray)
        return;
    runtime.stray = true;
    restore_signals();
    fd_close(&runtime.link_fd);
    if (runtime.channel != NULL)
        (void)close(channel_bell_fd(runtime.channel));
}

static long read_oom_score(void)
{
    struct buf text = {0};

    (void)proc_read(getpid(), "oom_score_adj", &text, KIB); /* then it cannot be written either */

    long score = strtol(buf_text(&text), NULL, 10);
    buf_release(&text);
    return score;
}

static void write_oom_score(long score)
{
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    if (fd < 0 || dprintf(fd, "%ld", score) < 0)
        log_debug("cannot set oom_score_adj: %s", strerror(errno));
    fd_close(&fd);
}

bool process_prepare(void)
{
    const char *pid = getenv(SUPERVISOR_VARIABLE);
    struct sigaction quiet = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
    sigset_t none;

    supervisor = pid != NULL ? (pid_t)strtol(pid, NULL, 10) : getppid();
    inherited_oom_score = read_oom_score();
    for (size_t i = 0; i < COUNT_OF(quiet_signals); i++) {
        struct sigaction before;

        if (sigaction(quiet_signals[i], &quiet, &before) != 0 ||
            (quiet_signals[i] == SIGUSR1 && before.sa_handler != SIG_IGN &&
             sigaction(SIGUSR1, &before, NULL) != 0))
            return false;
    }
    sigemptyset(&none);
    errno = pthread_sigmask(SIG_SETMASK, &none, NULL);
    if (errno == 0)
        errno = pthread_atfork(NULL, NULL, after_fork_in_child);
    return errno == 0;
}

pid_t process_fork(void)
{
    (void)fflush(NULL); /* or each worker would write the template's output again */
    forking = true;

    pid_t pid = runtime.host.fork != NULL ? runtime.host.fork() : fork();
    forking = false;
    return pid;
}

void process_await(pid_t child)
{
    runtime_release();
    (void)TEMP_FAILURE_RETRY(
        waitpid(child, NULL, 0)); /* the code's own handler may have reaped it */
    runtime_acquire();
}

bool process_become_worker(pid_t middle)
{
    int64_t deadline_ns = clock_now_ns() + ADOPTION_PATIENCE_NS;

    /* A death signal set sooner would fire when the middle process exits. */
    for (long nap_ns = FIRST_NAP_NS; getppid() == middle && clock_now_ns() < deadline_ns;
         nap_ns = MIN(nap_ns * 2, LONGEST_NAP_NS))
        (void)nanosleep(&(struct timespec){.tv_nsec = nap_ns}, NULL);
    if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) {
        mw_boot_error("cannot set up the worker's process: %s", strerror(errno));
        return false;
    }
    if (getppid() != supervisor) {
        mw_boot_error("the worker was adopted by process %d, not by the supervisor", getppid());
        return false;
    }
    if (!pool_settings.service)
        write_oom_score(MIN(inherited_oom_score + OOM_SCORE_RAISE, OOM_SCORE_MAX));
    return true;
}

bool process_become_template(void)
{
    write_oom_score(inherited_oom_score);
    if (prctl(PR_SET_CHILD_SUBREAPER, 0) == 0)
        return true;
    mw_boot_error("cannot set up the template's process: %s", strerror(errno));
    return false;
}
