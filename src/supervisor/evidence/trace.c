/* trace.c: unwind another process's threads under ptrace. Runs in a child of the helper, for two
 * reasons: a sandbox may kill whoever calls ptrace, and only the tracer's exit lets go of a thread
 * that has yet to stop. */
#include "supervisor/evidence/trace.h"

#include <errno.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "supervisor/helper.h"

#define TRACE_LIMIT_NS (200 * MILLISECOND)
#define STOP_LIMIT_NS (100 * MILLISECOND)

static bool is_wanted(const struct captured_thread *thread)
{
    return thread->depth == 0 && thread->trace_errno == 0;
}

static int on_frame(Dwfl_Frame *frame, void *argument)
{
    struct captured_thread *thread = argument;
    Dwarf_Addr address;

    if (!dwfl_frame_pc(frame, &address, NULL))
        return DWARF_CB_ABORT;
    thread->frames[thread->depth] = address;
    return ++thread->depth < EVIDENCE_FRAMES ? DWARF_CB_OK : DWARF_CB_ABORT;
}

/* Returns an errno, or 0. PTRACE_ATTACH would send a SIGSTOP, which outlives a killed tracer and
 * leaves the process stopped; PTRACE_SEIZE does not. */
static int trace_thread(Dwfl *dwfl, struct captured_thread *thread)
{
    pid_t id = thread->facts.stat.pid;
    int64_t deadline_ns = clock_now_ns() + STOP_LIMIT_NS;
    int status = 0;
    pid_t waited;

    if (ptrace(PTRACE_SEIZE, id, NULL, NULL) != 0 || ptrace(PTRACE_INTERRUPT, id, NULL, NULL) != 0)
        return errno;
    while ((waited = waitpid(id, &status, __WALL | WNOHANG)) == 0) {
        if (!helper_pause(deadline_ns))
            return ETIMEDOUT;
    }
    if (waited < 0 || !WIFSTOPPED(status))
        return ESRCH;
    (void)dwfl_getthread_frames(dwfl, id, on_frame, thread); /* keep the frames before an error */

    /* It may have stopped for a signal of its own instead, which it must still get. */
    long pending = status >> 16 == PTRACE_EVENT_STOP ? 0 : WSTOPSIG(status);

    (void)ptrace(PTRACE_DETACH, id, NULL, pending);
    return thread->depth > 0 ? 0 : ENODATA;
}

static void trace_wanted(struct capture *capture, pid_t pid)
{
    Dwfl *dwfl = modules_debug(&capture->modules);
    int attach_errno = dwfl == NULL ? -1 : dwfl_linux_proc_attach(dwfl, pid, true);

    for (size_t i = 0; i < capture->thread_count; i++) {
        struct captured_thread *thread = &capture->threads[i];

        if (is_wanted(thread) && attach_errno != 0)
            thread->trace_errno = attach_errno > 0 ? attach_errno : ENODATA;
        else if (is_wanted(thread))
            thread->trace_errno = trace_thread(dwfl, thread);
    }
}

/* Returns the errno for the threads that the tracer did not get to. */
static int run_tracer(struct capture *capture, pid_t pid)
{
    int64_t deadline_ns = clock_now_ns() + TRACE_LIMIT_NS;
    pid_t tracer = helper_fork();
    int status = 0;

    if (tracer < 0)
        return errno;
    if (tracer == 0) {
        trace_wanted(capture, pid);
        _exit(0);
    }
    while (waitpid(tracer, &status, WNOHANG) == 0) {
        if (!helper_pause(deadline_ns)) {
            (void)kill(tracer, SIGKILL); /* the supervisor inherits it, and reaps it */
            return ETIMEDOUT;
        }
    }
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS ? EPERM : ENODATA;
}

void trace_threads(struct capture *capture, pid_t pid)
{
    int failure = 0;

    for (size_t i = 0; i < capture->thread_count; i++) {
        struct captured_thread *thread = &capture->threads[i];

        if (is_wanted(thread) && failure == 0)
            failure = run_tracer(capture, pid);
        if (is_wanted(thread))
            thread->trace_errno = failure;
    }
}
