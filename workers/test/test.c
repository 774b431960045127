/* test.c: methods for trying out and measuring a pool. Runs in workers. */
#include <errno.h>
#include <ev.h>
#include <mwpool/worker.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define SECONDS_MAX 31536000.0
#define BATCH 32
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

static void test_count(struct mw_request *request)
{
    int64_t n;

    if (!MW_ARGS(request, MW_ARG(n)))
        return;
    for (int64_t i = 0; i < n && mw_yield(request, mw_int(i)) == MW_OK; i++) {
    }
    mw_return(request, mw_nil());
}

static void test_batch(struct mw_request *request)
{
    msgpack_object pairs[BATCH][2], results[BATCH];
    msgpack_object_array xs;

    if (!MW_ARGS(request, MW_ARG(xs)))
        return;
    if (xs.size > BATCH) {
        mw_fail(request, "too_many", "test.batch takes at most %d at once", BATCH);
        return;
    }
    for (uint32_t i = 0; i < xs.size; i++) {
        pairs[i][0] = xs.ptr[i];
        pairs[i][1] = mw_int(xs.size);
        results[i] = mw_array(pairs[i], 2);
    }
    mw_return(request, mw_array(results, xs.size));
}

static const struct mw_method methods[] = {
    {"test.ping", test_ping, "Answers true."},
    {"test.echo", test_echo, "Answers its one argument."},
    {"test.pid", test_pid, "Answers the worker's process id."},
    {"test.sleep", test_sleep, "Answers true after some seconds, leaving the worker free.",
     .deferred = true},
    {"test.work", test_work, "Holds the worker for some seconds, then answers its process id."},
    {"test.count", test_count, "Streams the numbers from 0 up to its argument.", .streams = true},
    {"test.batch", test_batch,
     "Answers its one argument, and the size of the batch that it was in.", .idempotent = true,
     .batch = BATCH},
    {NULL},
};

MW_MODULE(.methods = methods);
