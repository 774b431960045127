/* probe.c: handlers that a scenario test can count, hold and misdirect. Runs in templates and
 * workers. It appends numbers to NAME.runs and looks for NAME.flag, both in the server's
 * directory; tests/harness/probe.py is the other side. */
#include <ev.h>
#include <fcntl.h>
#include <limits.h>
#include <mwpool/worker.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    POLL_US = 2000
};

/* Returns how many numbers the file now holds, given that all are as wide as this one. */
static int64_t note(const char *name, int64_t number)
{
    char path[PATH_MAX];

    (void)snprintf(path, sizeof(path), "%s.runs", name);
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    int width = dprintf(fd, "%10lld\n", (long long)number);
    if (width <= 0)
        abort();
    int64_t count = lseek(fd, 0, SEEK_CUR) / width;
    close(fd);
    return count;
}

static bool flag_is_up(const char *name)
{
    char path[PATH_MAX];

    (void)snprintf(path, sizeof(path), "%s.flag", name);
    return access(path, F_OK) == 0;
}

static void hold_while(const char *flag)
{
    while (flag_is_up(flag))
        usleep(POLL_US);
}

static _Noreturn void block(void)
{
    for (;;)
        pause();
}

static bool is(const char *action, const char *word)
{
    return strcmp(action, word) == 0;
}

/* Returns unless the action is "crash" or "block". */
static void misbehave(const char *action)
{
    if (is(action, "crash"))
        abort();
    if (is(action, "block"))
        block();
}

static void finish(struct mw_request *request, const char *action, msgpack_object result)
{
    misbehave(action);
    if (is(action, "fail"))
        mw_fail(request, "ProbeError", "failed as asked");
    else
        mw_return(request, result);
}

static void probe_run(struct mw_request *request)
{
    const char *name = NULL, *action = NULL;

    if (!MW_ARGS(request, MW_ARG(name), MW_ARG(action)))
        return;
    note(name, getpid());
    if (is(action, "hold"))
        hold_while(name);
    if (is(action, "await_cancel")) {
        while (!mw_cancelled(request))
            usleep(POLL_US);
        note("told", getpid());
    }
    finish(request, action, mw_int(getpid()));
}

static void probe_note(struct mw_request *request)
{
    const char *name = NULL;
    int64_t number = 0;

    if (MW_ARGS(request, MW_ARG(name), MW_ARG(number)))
        mw_return(request, mw_int(note(name, number)));
}

static void answer_late(void *context, struct mw_request *request)
{
    (void)context;
    note("told", getpid());
    mw_return(request, mw_text("late"));
}

/* Answers only when it is cancelled. */
static void probe_defer(struct mw_request *request)
{
    const char *name = NULL;

    if (!MW_ARGS(request, MW_ARG(name)))
        return;
    mw_on_cancel(request, answer_late, NULL);
    note(name, getpid());
}

static void block_in_timer(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)timer, (void)events;
    block();
}

static void probe_answer_then(struct mw_request *request)
{
    static ev_timer timer;
    const char *action = NULL;

    if (!MW_ARGS(request, MW_ARG(action)))
        return;
    mw_return(request, mw_int(getpid()));
    misbehave(action);
    ev_timer_init(&timer, block_in_timer, 0.05, 0);
    ev_timer_start(mw_loop(), &timer);
}

static void probe_progress(struct mw_request *request)
{
    int count = 0;
    double gap_seconds = 0;
    const char *action = NULL;

    if (!MW_ARGS(request, MW_ARG(count), MW_ARG(gap_seconds), MW_ARG(action)))
        return;
    for (int i = 0; i < count; i++) {
        mw_progress(request, mw_int(i));
        usleep((useconds_t)(gap_seconds * 1e6));
    }
    finish(request, action, mw_nil());
}

static void probe_throttle(struct mw_request *request)
{
    const char *name = NULL;
    int64_t times = 0;

    if (!MW_ARGS(request, MW_ARG(name), MW_ARG(times)))
        return;
    if (note(name, getpid()) <= times)
        mw_throttled(request);
    else
        mw_return(request, mw_bool(true));
}

/* Answers with the number of events that were accepted. */
static void probe_fire(struct mw_request *request)
{
    const char *tag = NULL;
    int count = 0, fired = 0;

    if (!MW_ARGS(request, MW_ARG(tag), MW_ARG(count)))
        return;
    for (int i = 0; i < count; i++)
        fired += mw_fire(tag, mw_int(i)) == MW_OK;
    mw_return(request, mw_int(fired));
}

static void probe_raw(struct mw_request *request)
{
    msgpack_object_bin message = {0};
    char action[8];

    if (!MW_ARGS(request, MW_ARG(message)))
        return;
    (void)snprintf(action, sizeof(action), "%.*s", (int)message.size, message.ptr);
    finish(request, action, mw_bytes(message.ptr, message.size));
}

static void *map_zeros(size_t size)
{
    void *zeros = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (zeros == MAP_FAILED)
        abort();
    return zeros;
}

static void probe_bytes(struct mw_request *request)
{
    uint64_t size = 0;

    if (!MW_ARGS(request, MW_ARG(size)))
        return;
    void *zeros = map_zeros(size);
    mw_return(request, mw_bytes(zeros, size));
    munmap(zeros, size);
}

static void probe_bloat(struct mw_request *request)
{
    uint64_t size = 0;

    if (!MW_ARGS(request, MW_ARG(size)))
        return;
    memset(map_zeros(size), 1, size);
    block();
}

static void probe_getenv(struct mw_request *request)
{
    const char *name = NULL;

    if (MW_ARGS(request, MW_ARG(name)))
        mw_return(request, mw_text(getenv(name)));
}

static void probe_wall_clock(struct mw_request *request)
{
    mw_return(request, mw_int(time(NULL)));
}

static void probe_run_program(struct mw_request *request)
{
    pid_t child = fork();

    if (child == 0) {
        execlp("sleep", "sleep", "100", (char *)NULL);
        _exit(127);
    }
    mw_return(request, mw_int(waitpid(child, NULL, 0)));
}

/* Spins at the lowest priority, on one CPU with a child that spins too. The rival has to be a
 * child: the kernel's autogroups would shield this worker from a process in another session. */
static void probe_starve(struct mw_request *request)
{
    int cpu = sched_getcpu();
    cpu_set_t one;

    (void)request;
    CPU_ZERO(&one);
    CPU_SET((size_t)cpu, &one);
    if (sched_setaffinity(0, sizeof(one), &one) != 0)
        abort();
    if (fork() != 0 && setpriority(PRIO_PROCESS, 0, PRIO_MAX) != 0)
        abort();
    for (;;) {
    }
}

static void *answer_with_thread_id(void *request)
{
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    mw_return(request, mw_int(gettid()));
    block();
}

static void probe_start_thread(struct mw_request *request)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, answer_with_thread_id, request) != 0)
        abort();
}

static bool load(void)
{
    note("loads", getpid());
    hold_while("hold_load");
    if (flag_is_up("crash_at_load"))
        abort();
    return true;
}

static void *be_born(void *context)
{
    static char handle;

    (void)context;
    note("births", getpid());
    hold_while("hold_birth");
    if (flag_is_up("crash_at_birth"))
        abort();
    return &handle;
}

MW_MODULE(.load = load, .resources = MW_RESOURCES({.name = "birth", .open = be_born}),
          .methods = MW_METHODS(
              {.name = "probe.run", .handler = probe_run},
              {.name = "probe.note", .handler = probe_note},
              {.name = "probe.defer", .handler = probe_defer, .deferred = true},
              {.name = "probe.answer_then", .handler = probe_answer_then},
              {.name = "probe.progress", .handler = probe_progress},
              {.name = "probe.throttle", .handler = probe_throttle},
              {.name = "probe.fire", .handler = probe_fire},
              {.name = "probe.raw", .handler = probe_raw},
              {.name = "probe.bytes", .handler = probe_bytes},
              {.name = "probe.bloat", .handler = probe_bloat},
              {.name = "probe.getenv", .handler = probe_getenv},
              {.name = "probe.wall_clock", .handler = probe_wall_clock},
              {.name = "probe.run_program", .handler = probe_run_program},
              {.name = "probe.starve", .handler = probe_starve},
              {.name = "probe.start_thread", .handler = probe_start_thread, .deferred = true}));
