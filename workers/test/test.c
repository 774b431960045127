/* test.c: methods for trying out and measuring a pool. Runs in workers. */
#include <errno.h>
#include <ev.h>
#include <mwpool/worker.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define SECONDS_MAX 31536000.0
#define ARRAY_OF_ONE '\x91'

struct sleeper {
    ev_timer timer; /* first: the callback's watcher is the sleeper */
    struct mw_request *request;
};

static void test_ping(struct mw_request *request)
{
    if (mw_args(request, NULL, 0))
        mw_return(request, mw_bool(true));
}

static void test_echo(struct mw_request *request)
{
    size_t size;
    const char *params = mw_params_bytes(request, &size);
    msgpack_object x;

    if (params[0] == ARRAY_OF_ONE)
        mw_return(request, mw_encoded(params + 1, size - 1));
    else if (MW_ARGS(request, MW_ARG(x)))
        mw_return(request, x);
}

static void test_pid(struct mw_request *request)
{
    if (mw_args(request, NULL, 0))
        mw_return(request, mw_int(getpid()));
}

static bool take_seconds(struct mw_request *request, double *span)
{
    double seconds;

    if (!MW_ARGS(request, MW_ARG(seconds)))
        return false;
    *span = seconds;
    if (seconds >= 0 && seconds <= SECONDS_MAX)
        return true;
    MW_FAIL(request, .code = MW_BAD_REQUEST, .not_started = true,
            .message = "argument \"seconds\" must be between 0 and a year");
    return false;
}

static void wake(void *context, struct mw_request *request)
{
    struct sleeper *sleeper = context;

    ev_timer_stop(mw_loop(), &sleeper->timer);
    free(sleeper);
    mw_return(request, mw_bool(true));
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, int events)
{
    struct sleeper *sleeper = (struct sleeper *)timer;

    (void)loop, (void)events;
    wake(sleeper, sleeper->request);
}

static void test_sleep(struct mw_request *request)
{
    double seconds;

    if (!take_seconds(request, &seconds))
        return;

    struct sleeper *sleeper = malloc(sizeof(*sleeper));
    if (sleeper == NULL) {
        mw_fail(request, "no_memory", "the worker is out of memory");
        return;
    }
    sleeper->request = request;
    ev_timer_init(&sleeper->timer, on_timer, seconds, 0);
    ev_timer_start(mw_loop(), &sleeper->timer);
    mw_on_cancel(request, wake, sleeper);
}

/* It stands for work that cannot be interrupted, so neither a signal nor a cancel ends it. */
static void test_work(struct mw_request *request)
{
    const int64_t second_ns = 1000000000;
    struct timespec until;
    double seconds;

    if (!take_seconds(request, &seconds))
        return;
    clock_gettime(CLOCK_MONOTONIC, &until);

    int64_t span_ns = until.tv_nsec + (int64_t)(seconds * (double)second_ns);
    until.tv_sec += (time_t)(span_ns / second_ns);
    until.tv_nsec = (long)(span_ns % second_ns);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {
    }
    mw_return(request, mw_int(getpid()));
}

static const struct mw_method methods[] = {
    {"test.ping", test_ping, "Answers true."},
    {"test.echo", test_echo, "Answers its one argument."},
    {"test.pid", test_pid, "Answers the worker's process id."},
    {"test.sleep", test_sleep, "Answers true after some seconds, leaving the worker free.",
     .deferred = true},
    {"test.work", test_work, "Holds the worker for some seconds, then answers its process id."},
    {NULL},
};

MW_MODULE(.methods = methods);
