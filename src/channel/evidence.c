/* evidence.c: the signal handlers that leave stacks in the evidence area. Runs in the router,
 * templates and workers. A handler may interrupt anything, so it takes no lock and no memory. */
#include "channel/evidence.h"

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/fd.h"
#include "channel/child.h"

enum {
    HANDLER_FRAMES_MAX = 16, /* ours, a sanitizer's, and those of a handler that chains to ours */
    CHAIN_FRAMES_MAX = 6,
    KEPT_FILES_MAX = 64,
    SIGNAL_STACK_BYTES = 128 * 1024,
    OTHER_CRASH_WAIT_MS = 1000,
    CULPRIT_WAIT_NS = 500 * 1000 * 1000,
};

static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};

static struct {
    struct evidence_area *_Atomic area;
    const struct status_page *page;
    pid_t pid;
    int notes_fd;
    bool notes_fd_in_use; /* inherited by workers, along with the runtime's handlers */
    bool installed;
    atomic_flag crashing;
    struct sigaction displaced[NSIG];
    void (*_Atomic wake)(void *context);
    void *wake_context;
    bool (*_Atomic find_culprit)(bool has_crashed, struct stuck_request *request);
    int kept_fds[KEPT_FILES_MAX];
    size_t kept_count;
} self = {.notes_fd = -1, .crashing = ATOMIC_FLAG_INIT};

static struct evidence_area *armed_area(void)
{
    /* A raw clone runs no fork handlers. */
    return self.pid == getpid() ? self.area : NULL;
}

/* `trampoline` is where a signal handler returns to, so the interrupted code comes after it. */
static void record_stack(struct evidence_stack *stack, const void *trampoline, bool maybe_chained)
{
    void *frames[HANDLER_FRAMES_MAX + EVIDENCE_FRAMES];
    int count = backtrace(frames, (int)COUNT_OF(frames));
    int first = 0;
    uint32_t depth = 0;

    for (int i = 0; i < MIN(count, HANDLER_FRAMES_MAX); i++) {
        if (frames[i] == trampoline &&
            (first == 0 || (maybe_chained && i - first <= CHAIN_FRAMES_MAX)))
            first = i + 1;
    }
    for (int i = first; i < count && depth < EVIDENCE_FRAMES; i++)
        stack->frames[depth++] = (uintptr_t)frames[i];
    if (depth > 0)
        stack->depth = depth;
}

/* A runtime's handler chains to ours by raising the signal again. */
static bool raised_here(const siginfo_t *info)
{
    return info->si_code == SI_TKILL && info->si_pid == self.pid;
}

static bool may_be_culprit(void)
{
    return self.find_culprit != NULL && gettid() != self.pid;
}

static void record_culprit(struct evidence_area *area, bool has_crashed)
{
    if (self.find_culprit(has_crashed, &area->culprit.request))
        area->culprit.thread = (uintptr_t)pthread_self();
}

static void on_stack_wanted(int number, siginfo_t *info, void *context UNUSED)
{
    int saved_errno = errno;
    struct evidence_area *area = armed_area();

    if (area == NULL)
        return;

    pid_t thread = gettid();
    void (*wake)(void *) = self.wake;

    if (self.page->aborted && may_be_culprit())
        record_culprit(area, false);
    for (size_t i = 0; i < EVIDENCE_THREADS; i++) {
        if (area->stacks[i].thread == thread) {
            record_stack(&area->stacks[i], __builtin_return_address(0), raised_here(info));
            break;
        }
    }
    /* Returning could end the wait that it was stuck in, after its caller has been answered. */
    while (self.page->aborted)
        pause();
    if (number == EVIDENCE_NOTES_SIGNAL && wake != NULL)
        wake(self.wake_context);
    errno = saved_errno;
}

/* Only the lines with a path: a large heap can have tens of thousands of the others. */
static void record_maps(struct evidence_area *area)
{
    static char chunk[4096];
    int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    size_t kept = 0;
    size_t line = 0;
    bool named = false;

    for (ssize_t size; fd >= 0 && (size = read(fd, chunk, sizeof(chunk))) > 0;) {
        for (ssize_t i = 0; i < size && kept + line < EVIDENCE_MAPS_BYTES; i++) {
            area->maps[kept + line++] = chunk[i];
            named = named || chunk[i] == '/' || chunk[i] == '[';
            if (chunk[i] == '\n') {
                kept += named ? line : 0;
                line = 0;
                named = false;
            }
        }
    }
    area->crash.maps_size = (uint32_t)kept;
    fd_close(&fd);
}

/* What is left if the unwinder itself faults, as it does after a call through a bad pointer. */
static void record_registers(struct evidence_stack *stack, const siginfo_t *info,
                             const ucontext_t *context)
{
#if defined(__x86_64__)
    stack->frames[0] = (uint64_t)context->uc_mcontext.gregs[REG_RIP];
    stack->depth = 1;
    if (info->si_code > 0 && (uintptr_t)info->si_addr == stack->frames[0] &&
        info->si_signo == SIGSEGV) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the call has just pushed its return address */
        stack->frames[1] = *(const uint64_t *)context->uc_mcontext.gregs[REG_RSP];
        stack->depth = 2;
    }
#elif defined(__aarch64__)
    (void)info;
    stack->frames[0] = context->uc_mcontext.pc;
    stack->frames[1] = context->uc_mcontext.regs[30];
    stack->depth = 2;
#else
    (void)stack, (void)info, (void)context;
#endif
}

/* To find the culprit may need a lock that is now held for ever. */
static bool die_soon(int number)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = number};
    const struct itimerspec soon = {.it_value.tv_nsec = CULPRIT_WAIT_NS};
    timer_t timer;

    return self.displaced[number].sa_handler == SIG_DFL &&
           timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
           timer_settime(timer, 0, &soon, NULL) == 0;
}

static void on_crash(int number, siginfo_t *info, void *context)
{
    struct evidence_area *area = armed_area();

    if (area != NULL && atomic_flag_test_and_set(&self.crashing)) {
        (void)poll(NULL, 0, OTHER_CRASH_WAIT_MS); /* the first thread to crash ends the process */
    } else if (area != NULL) {
        struct evidence_crash *crash = &area->crash;

        crash->signal = number;
        crash->code = info->si_code;
        crash->address = info->si_code > 0 ? (uintptr_t)info->si_addr : 0;
        crash->stack.thread = gettid();
        (void)prctl(PR_GET_NAME, crash->thread_name);
        record_maps(area);
        record_registers(&crash->stack, info, context);
        record_stack(&crash->stack, __builtin_return_address(0), raised_here(info));
    }

    /* Hand over to whoever was here before, a sanitizer or the kernel. A faulting instruction
     * faults again on return, which keeps the true address for their report and the core file. */
    (void)sigaction(number, &self.displaced[number], NULL);
    if (area != NULL && area->crash.stack.thread == gettid() && may_be_culprit() &&
        die_soon(number))
        record_culprit(area, true);
    if (info->si_code <= 0 || number == SIGTRAP || number == SIGSYS)
        (void)raise(number);
}

static bool install_handlers(void)
{
    struct sigaction action = {.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    void *frame;

    /* The first call loads the unwinder and allocates, which a handler must not. */
    (void)backtrace(&frame, 1);

    sigfillset(&action.sa_mask);
    action.sa_sigaction = on_stack_wanted;
    if (sigaction(EVIDENCE_STACK_SIGNAL, &action, NULL) != 0 ||
        sigaction(EVIDENCE_NOTES_SIGNAL, &action, NULL) != 0)
        return false;
    action.sa_sigaction = on_crash;
    for (size_t i = 0; i < COUNT_OF(crash_signals); i++) {
        if (sigaction(crash_signals[i], &action, &self.displaced[crash_signals[i]]) != 0)
            return false;
    }
    errno = pthread_atfork(NULL, NULL, evidence_disarm);
    self.installed = errno == 0;
    return self.installed;
}

static bool prepare_thread(void)
{
    static _Alignas(16) char memory[SIGNAL_STACK_BYTES]; /* for when the stack has overflowed */
    const stack_t stack = {.ss_sp = memory, .ss_size = sizeof(memory)};
    sigset_t ours;

    sigemptyset(&ours);
    sigaddset(&ours, EVIDENCE_STACK_SIGNAL);
    sigaddset(&ours, EVIDENCE_NOTES_SIGNAL);
    errno = pthread_sigmask(SIG_UNBLOCK, &ours, NULL);
    return errno == 0 && sigaltstack(&stack, NULL) == 0;
}

static bool open_notes(int memory_fd)
{
    int fd = self.notes_fd < 0 ? fcntl(memory_fd, F_DUPFD_CLOEXEC, CHILD_FD_END)
                               : dup3(memory_fd, self.notes_fd, O_CLOEXEC);

    if (fd < 0)
        return false;
    self.notes_fd = fd;
    return lseek(fd, (off_t)(channel_evidence_offset() + EVIDENCE_NOTES_AT), SEEK_SET) >= 0;
}

/* Under Yama only ancestors may trace, and the helper that takes stacks is a sibling. */
static void admit_tracer(void)
{
    const char *supervisor = getenv(SUPERVISOR_VARIABLE);

    if (supervisor != NULL)
        (void)prctl(PR_SET_PTRACER, strtoul(supervisor, NULL, 10)); /* fails without Yama */
}

bool evidence_arm(const struct channel *channel, int memory_fd)
{
    struct evidence_area *area = channel_evidence(channel);

    if (!(self.installed || install_handlers()) || !prepare_thread() || !open_notes(memory_fd))
        return false;
    admit_tracer();
    if (self.notes_fd_in_use)
        area->writes_notes = 1;
    if (self.wake != NULL)
        area->loop_has_notes = 1;
    self.page = channel_page(channel);
    self.pid = getpid();
    self.area = area;
    return true;
}

void evidence_disarm(void)
{
    if (atomic_exchange(&self.area, NULL) == NULL)
        return;
    self.wake = NULL;

    /* A runtime has the number, so it must stay taken, but no longer by the channel's memory. */
    int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);

    if (null_fd >= 0)
        (void)dup3(null_fd, self.notes_fd, O_CLOEXEC);
    fd_close(&null_fd);
}

void evidence_keep_file(const char *path)
{
    int fd = self.kept_count < KEPT_FILES_MAX ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;

    if (fd >= 0)
        self.kept_fds[self.kept_count++] = fd;
}

bool evidence_owns_fd(int fd)
{
    for (size_t i = 0; i < self.kept_count; i++) {
        if (self.kept_fds[i] == fd)
            return true;
    }
    return fd >= 0 && fd == self.notes_fd;
}

int evidence_notes_fd(void)
{
    struct evidence_area *area = armed_area();

    self.notes_fd_in_use = true;
    if (area != NULL)
        area->writes_notes = 1;
    return self.notes_fd;
}

void evidence_on_notes_wanted(void (*wake)(void *context), void *context)
{
    struct evidence_area *area = armed_area();

    self.wake = NULL;
    self.wake_context = context;
    self.wake = wake;
    if (area != NULL)
        area->loop_has_notes = wake != NULL;
}

void evidence_answer_notes(struct span text)
{
    struct evidence_area *area = armed_area();

    if (area == NULL)
        return;
    /* A write that would pass the end is cut, or refused, a page at a time. */
    UNUSED ssize_t written = write(self.notes_fd, text.data, MIN(text.size, EVIDENCE_NOTES_BYTES));

    area->loop_answers++;
}

void evidence_on_thread_fault(bool (*find)(bool has_crashed, struct stuck_request *request))
{
    self.find_culprit = find;
}
