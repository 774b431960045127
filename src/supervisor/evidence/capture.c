/* capture.c: ask a process for its stacks through its evidence area, and read what it leaves
 * there. Runs in a helper. The process can write anything there at any time, so each value is read
 * once and bounded. */
#include "supervisor/evidence/capture.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "supervisor/evidence/trace.h"
#include "supervisor/helper.h"

/* With the tracer's limit, these fit within EVIDENCE_LIMIT_NS for an aborted process. */
#define TURN_LIMIT_NS (100 * MILLISECOND)
#define SIGNAL_LIMIT_NS (200 * MILLISECOND)
#define LOOP_LIMIT_NS (100 * MILLISECOND)

#define THREADS_BYTES (EVIDENCE_THREADS * sizeof(struct captured_thread))
#define LIVE_MAPS_BYTES_MAX (16 * MIB)

/* A process with its memory mapped. */
struct target {
    pid_t pid;
    int memory_fd;
    struct evidence_area *area;
};

static off_t notes_start(void)
{
    return (off_t)(channel_evidence_offset() + EVIDENCE_NOTES_AT);
}

static void rewind_notes(const struct target *target)
{
    (void)lseek(target->memory_fd, notes_start(), SEEK_SET);
}

static void read_notes(struct capture *capture, const struct target *target)
{
    off_t size = lseek(target->memory_fd, 0, SEEK_CUR) - notes_start();

    buf_append(&capture->notes, (const char *)target->area + EVIDENCE_NOTES_AT,
               (size_t)CLAMP(size, 0, EVIDENCE_NOTES_BYTES));
    rewind_notes(target);
    capture->culprit_thread = target->area->culprit.thread;
}

static bool read_stack(struct captured_thread *thread, const struct evidence_stack *stack)
{
    uint32_t depth = stack->depth;

    if (depth == 0 || depth > EVIDENCE_FRAMES)
        return false;
    memcpy(thread->frames, stack->frames, depth * sizeof(stack->frames[0]));
    thread->depth = depth;
    return true;
}

static void take_from_dead(struct capture *capture, const struct target *target)
{
    const struct evidence_crash *crash = &target->area->crash;
    struct captured_thread *thread = &capture->threads[0];
    int number = crash->signal;
    uint32_t maps_size = crash->maps_size;

    if (number == 0) {
        capture->failure = "the process was gone before one could be taken, and an exit or a "
                           "signal such as SIGKILL leaves none behind";
        return;
    }
    if (number < 0 || number >= NSIG || maps_size > EVIDENCE_MAPS_BYTES ||
        !read_stack(thread, &crash->stack)) {
        capture->failure = "the process overwrote the memory in which it leaves its stack";
        return;
    }
    capture->thread_count = 1;
    capture->crash_signal = number;
    capture->crash_address = crash->address;
    capture->crash_has_address = crash->code > 0 && (number == SIGSEGV || number == SIGBUS);
    thread->facts.stat.pid = crash->stack.thread;
    memcpy(thread->facts.stat.name, crash->thread_name, sizeof(crash->thread_name) - 1);
    modules_parse(&capture->modules, (struct span){target->area->maps, maps_size});
    read_notes(capture, target);
}

static bool is_stopped(const struct captured_thread *thread)
{
    return thread->facts.stat.state == 'T';
}

/* NULL if the thread can be expected to answer. */
static const char *why_not_signal(const struct captured_thread *thread)
{
    uint64_t ours = UINT64_C(1) << (EVIDENCE_STACK_SIGNAL - 1) | UINT64_C(1)
                                                                     << (EVIDENCE_NOTES_SIGNAL - 1);

    if (thread->facts.stat.state == 'Z')
        return "the thread has exited";
    if ((thread->facts.caught_signals & ours) != ours)
        return "the process has no handler for the stack signal"; /* which would kill it */
    if (thread->facts.blocked_signals & ours)
        return "the thread blocks signals";
    return thread->facts.stat.state == 't' ? "a debugger holds the thread" : NULL;
}

/* A stopped process runs no handler. One that is aborted may be continued, so long as each of
 * its threads goes straight into the handler, from which it does not return. */
static bool choose_threads(struct capture *capture)
{
    bool may_continue = !capture->carries_on && capture->threads_left_out == 0;
    bool any = false;

    for (size_t i = 0; i < capture->thread_count; i++) {
        capture->threads[i].unsignalled = why_not_signal(&capture->threads[i]);
        may_continue = may_continue && capture->threads[i].unsignalled == NULL;
    }
    for (size_t i = 0; i < capture->thread_count; i++) {
        struct captured_thread *thread = &capture->threads[i];

        if (thread->unsignalled == NULL && is_stopped(thread) && !may_continue)
            thread->unsignalled = "the process is stopped";
        any = any || thread->unsignalled == NULL;
    }
    return any;
}

static bool awaits_signal(const struct captured_thread *thread)
{
    return thread->depth == 0 && thread->unsignalled == NULL;
}

/* Returns whether the signal for notes went out. */
static bool send_signals(struct capture *capture, const struct target *target, bool for_notes)
{
    bool notes_asked = false;
    bool stopped = false;

    for (size_t i = 0; i < capture->thread_count; i++) {
        struct captured_thread *thread = &capture->threads[i];
        bool gives_notes = for_notes && !notes_asked && thread->unsignalled == NULL;

        target->area->stacks[i].depth = 0;
        target->area->stacks[i].thread = thread->facts.stat.pid;
        if (gives_notes)
            thread->depth = 0; /* the notes are whole once its stack has come */
        if (!awaits_signal(thread))
            continue;
        if (tgkill(target->pid, thread->facts.stat.pid,
                   gives_notes ? EVIDENCE_NOTES_SIGNAL : EVIDENCE_STACK_SIGNAL) != 0) {
            thread->unsignalled = "the thread could not be signalled";
            continue;
        }
        notes_asked = notes_asked || gives_notes;
        stopped = stopped || is_stopped(thread);
    }
    if (stopped)
        (void)kill(target->pid, SIGCONT);
    return notes_asked;
}

static void collect_answers(struct capture *capture, const struct target *target)
{
    int64_t deadline_ns = clock_now_ns() + SIGNAL_LIMIT_NS;
    bool in_time = true;

    for (size_t i = 0; i < capture->thread_count; i++) {
        struct captured_thread *thread = &capture->threads[i];

        while (awaits_signal(thread) && !read_stack(thread, &target->area->stacks[i])) {
            if (in_time)
                in_time = helper_pause(deadline_ns);
            else if (thread->facts.stat.state == 'D')
                thread->unsignalled = "the thread is in an uninterruptible wait in the kernel";
            else
                thread->unsignalled = "the thread did not answer the stack signal in time";
        }
    }
}

static void take_by_signal(struct capture *capture, const struct target *target)
{
    const struct evidence_area *area = target->area;
    bool loop_answers = area->loop_has_notes && capture->carries_on;
    uint32_t answers_before = area->loop_answers;

    if (!choose_threads(capture))
        return;
    rewind_notes(target);

    bool notes_asked = send_signals(capture, target, loop_answers || area->writes_notes);

    collect_answers(capture, target);

    int64_t deadline_ns = clock_now_ns() + LOOP_LIMIT_NS;

    while (notes_asked && loop_answers && area->loop_answers == answers_before &&
           helper_pause(deadline_ns))
        continue;
    read_notes(capture, target);
}

static void list_threads(struct capture *capture, pid_t pid)
{
    static struct proc_thread found[EVIDENCE_THREADS];
    size_t count = proc_threads(pid, found, COUNT_OF(found));
    struct buf maps = {0};

    capture->thread_count = MIN(count, COUNT_OF(found));
    capture->threads_left_out = count - capture->thread_count;
    for (size_t i = 0; i < capture->thread_count; i++)
        capture->threads[i].facts = found[i];
    if (proc_read(pid, "maps", &maps, LIVE_MAPS_BYTES_MAX) && maps.size > 0)
        modules_parse(&capture->modules, buf_span(&maps));
    buf_release(&maps);
}

static bool lock_memory(int memory_fd, short type)
{
    return fcntl(memory_fd, F_SETLK, &(struct flock){.l_type = type, .l_whence = SEEK_SET}) == 0;
}

static void take_from_living(struct capture *capture, const struct target *target)
{
    int64_t deadline_ns = clock_now_ns() + TURN_LIMIT_NS;

    /* Two helpers at one process would clear each other's slots. */
    while (!lock_memory(target->memory_fd, F_WRLCK) && helper_pause(deadline_ns))
        continue;
    list_threads(capture, target->pid);
    /* A signal cuts a sleep short and ptrace does not, so ptrace goes first for a process that
     * carries on. For one that is aborted, that the signal holds it is just what we want. */
    if (capture->carries_on)
        trace_threads(capture, target->pid);
    take_by_signal(capture, target);
    trace_threads(capture, target->pid);
    (void)lock_memory(target->memory_fd, F_UNLCK);
    if (capture->thread_count == 0)
        take_from_dead(capture, target);
}

/* A deleted file is within reach only until the process is killed. */
static void open_modules(struct capture *capture)
{
    for (size_t i = 0; i < capture->thread_count; i++) {
        const struct captured_thread *thread = &capture->threads[i];

        for (size_t j = 0; j < thread->depth; j++) {
            struct module *module = modules_find(&capture->modules, thread->frames[j]);

            if (module != NULL)
                module_open(module);
        }
    }
}

void capture_take(struct capture *capture, const struct subject *subject)
{
    void *threads =
        mmap(NULL, THREADS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    *capture = (struct capture){
        .threads = threads == MAP_FAILED ? NULL : threads,
        .modules.holders = {subject->dead ? 0 : subject->pid, subject->template_pid},
    };
    if (capture->threads == NULL) {
        capture->failure = "there was no memory to take one";
        return;
    }

    struct channel *channel =
        subject->memory_fd < 0 ? NULL : channel_open(subject->memory_fd, -1, SIDE_WATCHER);

    if (channel != NULL) {
        struct target target = {subject->pid, subject->memory_fd, channel_evidence(channel)};

        capture->carries_on = !subject->dead && !channel_page(channel)->aborted;
        if (subject->dead)
            take_from_dead(capture, &target);
        else
            take_from_living(capture, &target);
    } else if (!subject->dead) {
        list_threads(capture, subject->pid);
        for (size_t i = 0; i < capture->thread_count; i++)
            capture->threads[i].unsignalled = "its shared memory is overwritten or missing";
        trace_threads(capture, subject->pid);
    }
    if (capture->thread_count == 0 && capture->failure == NULL)
        capture->failure = "the process is gone, and its shared memory is overwritten or missing";
    open_modules(capture);
    channel_close(&channel);
}

void capture_release(struct capture *capture)
{
    if (capture->threads != NULL)
        (void)munmap(capture->threads, THREADS_BYTES);
    buf_release(&capture->notes);
    modules_release(&capture->modules);
}
