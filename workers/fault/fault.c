/* fault.c: methods that break their worker, each in one way, to show what the pool does about it.
 * Each runs in a function of its own name, which is what its incident's stack shows. */
#include <errno.h>
#include <inttypes.h>
#include <mwpool/worker.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* The compiler must neither merge these functions nor drop their frames. */
#if defined(__clang__)
#define FAULT __attribute__((noinline, disable_tail_calls)) static
#else
#define FAULT __attribute__((noipa, optimize("no-optimize-sibling-calls"))) static
#endif

enum {
    EXIT_STATUS = 3,
    DEFAULT_LEAK_BYTES = 1 << 20,
};

static bool hangs_on_close;

FAULT void fault_block(struct mw_request *request)
{
    (void)request;
    for (;;)
        pause();
}

FAULT void fault_deadlock(struct mw_request *request)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

    (void)request;
    for (;;)
        pthread_mutex_lock(&mutex);
}

FAULT void fault_spin(struct mw_request *request)
{
    static volatile unsigned turns;

    (void)request;
    for (;;)
        turns++;
}

FAULT void fault_mask(struct mw_request *request)
{
    sigset_t all;

    (void)request;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (;;)
        pause();
}

FAULT void fault_stop(struct mw_request *request)
{
    (void)request;
    for (;;)
        (void)raise(SIGSTOP);
}

/* A real fault, by a route that is not undefined behaviour for a sanitizer to catch first. */
FAULT void fault_crash(struct mw_request *request)
{
    volatile char *forbidden = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    (void)request;
    if (forbidden != MAP_FAILED)
        *forbidden = 1;
    (void)raise(SIGSEGV);
}

FAULT void fault_exit(struct mw_request *request)
{
    (void)request;
    _exit(EXIT_STATUS);
}

FAULT void fault_forget(struct mw_request *request)
{
    (void)request;
}

/* Mapped, so that neither an allocator nor a leak checker has an opinion. */
FAULT void fault_leak(struct mw_request *request)
{
    uint64_t bytes = DEFAULT_LEAK_BYTES;

    if (!MW_ARGS(request, MW_OPTIONAL(bytes), MW_REST))
        return;
    if (bytes > 0) {
        char *memory =
            mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (memory == MAP_FAILED) {
            mw_fail(request, "no_memory", "cannot leak %" PRIu64 " bytes: %s", bytes,
                    strerror(errno));
            return;
        }
        memset(memory, 1, bytes);
    }
    mw_return(request, mw_int(getpid()));
}

static bool find_channel(char **start, char **end)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];
    bool found = false;

    while (maps != NULL && !found && fgets(line, sizeof(line), maps) != NULL)
        found = strstr(line, "memfd:mwpool-channel") != NULL &&
                sscanf(line, "%p-%p", (void **)start, (void **)end) == 2;
    if (maps != NULL)
        (void)fclose(maps);
    return found;
}

FAULT void fault_scribble(struct mw_request *request)
{
    char *start, *end;

    if (!find_channel(&start, &end)) {
        mw_fail(request, "no_channel", "the channel is not in /proc/self/maps");
        return;
    }
    memset(start, 0xa5, (size_t)(end - start));
    mw_return(request, mw_bool(true));
}

FAULT void fault_orphan(struct mw_request *request)
{
    pid_t child = fork();

    if (child < 0) {
        mw_fail(request, "no_fork", "cannot fork: %s", strerror(errno));
        return;
    }
    if (child == 0 && (setsid() < 0 || fork() != 0))
        _exit(EXIT_SUCCESS);
    if (child > 0)
        (void)waitpid(child, NULL, 0);
    for (;;) /* the worker, and its grandchild */
        pause();
}

static void *open_trap(void *context)
{
    return context;
}

FAULT void fault_hang_on_close(void *handle, void *context)
{
    (void)context;
    if (!*(bool *)handle)
        return;
    for (;;)
        pause();
}

static void set_trap(struct mw_request *request)
{
    hangs_on_close = true;
    mw_return(request, mw_int(getpid()));
}

static const struct mw_method methods[] = {
    {"fault.block", fault_block, "Waits for ever."},
    {"fault.deadlock", fault_deadlock, "Takes a lock that it already holds."},
    {"fault.spin", fault_spin, "Burns a CPU for ever."},
    {"fault.mask", fault_mask, "Waits for ever, with every signal masked."},
    {"fault.stop", fault_stop, "Stops its worker with SIGSTOP."},
    {"fault.crash", fault_crash, "Dies of SIGSEGV."},
    {"fault.exit", fault_exit, "Exits with status 3."},
    {"fault.forget", fault_forget, "Returns, never answers, and ignores a cancel.",
     .deferred = true},
    {"fault.leak", fault_leak, "Leaks some bytes, then answers its process id."},
    {"fault.scribble", fault_scribble, "Overwrites its worker's channel."},
    {"fault.orphan", fault_orphan, "Starts a detached grandchild, then waits for ever."},
    {"fault.hang_on_close", set_trap, "Answers its process id; its worker will hang at close."},
    {NULL},
};

static const struct mw_resource resources[] = {
    {"fault.hang_on_close", open_trap, fault_hang_on_close, &hangs_on_close},
    {NULL},
};

MW_MODULE(.methods = methods, .resources = resources);
