/* api.c: handlers that use and misuse worker.h, for tests/worker/test_handler_api.py. */
#include <ev.h>
#include <mwpool/worker.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static struct mw_request *kept;
static char last_complaint[512];
static pthread_t helper;
static bool has_helper;

static void note_complaint(enum mw_code code)
{
    (void)snprintf(last_complaint, sizeof(last_complaint), "%s: %s", mw_code_name(code),
                   code == MW_OK ? "" : mw_last_error());
}

static void join_helper(void)
{
    if (has_helper)
        pthread_join(helper, NULL);
    has_helper = false;
}

static void start_helper(void *(*run)(void *), struct mw_request *request)
{
    join_helper();
    has_helper = pthread_create(&helper, NULL, run, request) == 0;
}

static void complaint(struct mw_request *request)
{
    join_helper();
    mw_return(request, mw_text(last_complaint));
}

static void types(struct mw_request *request)
{
    int count;
    const char *name;
    msgpack_object_bin blob = {0};
    double ratio = 0.5;
    bool flag = false;

    if (MW_ARGS(request, MW_ARG(count), MW_ARG(name), MW_OPTIONAL(blob), MW_OPTIONAL(ratio),
                MW_OPTIONAL(flag)))
        mw_return(request, MW_ARRAY(mw_int(count), mw_text(name), mw_bytes(blob.ptr, blob.size),
                                    mw_double(ratio), mw_bool(flag)));
}

static void info(struct mw_request *request)
{
    const struct mw_info *about = mw_info(request);
    const char *index = getenv("MWPOOL_WORKER_INDEX"), *tmpdir = getenv("TMPDIR");

    mw_log(NULL, MW_LOG_INFO, "asked for info");
    mw_return(request,
              MW_MAP({mw_text("id"), mw_text(about->id)},
                     {mw_text("method"), mw_text(about->method)},
                     {mw_text("attempt"), mw_int(about->attempt)},
                     {mw_text("waited_ns"), mw_int(about->waited_ns)},
                     {mw_text("deadline_ns"), mw_int(about->deadline_ns)},
                     {mw_text("meta"), about->meta}, {mw_text("config"), mw_setting("config")},
                     {mw_text("index"), mw_text(index)}, {mw_text("tmpdir"), mw_text(tmpdir)}));
}

static void fail(struct mw_request *request)
{
    MW_FAIL(request, .type = "teapot", .message = "short and stout", .data = mw_params(request));
}

static void silent(struct mw_request *request)
{
    (void)request;
}

static void twice(struct mw_request *request)
{
    mw_return(request, mw_int(1));
    note_complaint(mw_return(request, mw_int(2)));
}

/* Each call tries to answer the one before, whose place in the worker it has taken. */
static void stale(struct mw_request *request)
{
    if (kept != NULL)
        note_complaint(mw_return(kept, mw_text("stale")));
    kept = request;
    mw_return(request, mw_text("fresh"));
}

static void bad_result(struct mw_request *request)
{
    const char *kind;
    msgpack_object cycle;

    if (!MW_ARGS(request, MW_ARG(kind)))
        return;
    cycle = mw_array(&cycle, 1);
    if (strcmp(kind, "cycle") == 0)
        mw_return(request, cycle);
    else if (strcmp(kind, "latin1") == 0)
        mw_return(request, MW_ARRAY(mw_text("caf\xe9")));
    else if (strcmp(kind, "truncated") == 0)
        mw_return(request, mw_encoded("\x92\x01", 2));
    else
        mw_return(request, MW_ARRAY(mw_encoded("\x01\x02", 2)));
}

/* Forgets the `size` of each struct in turn. */
static void unsized(struct mw_request *request)
{
    struct mw_answer *answer =
        mw_call(request, "test.ping", mw_nil(), &(struct mw_call_options){.timeout_ms = 1});

    if (mw_answer_code(answer) == MW_BAD_REQUEST &&
        mw_describe(request, &(struct mw_description){.label = "a"}) == MW_BAD_REQUEST)
        mw_fail_with(request, &(struct mw_failure){.type = "teapot"});
    mw_answer_free(answer);
}

static void zeros(struct mw_request *request)
{
    int size;

    if (!MW_ARGS(request, MW_ARG(size)))
        return;

    char *bytes = calloc(1, (size_t)size);
    mw_return(request, mw_bytes(bytes, (size_t)size));
    free(bytes);
}

static void *answer_when_told(void *request)
{
    bool until_cancelled = false;

    if (!MW_ARGS(request, MW_OPTIONAL(until_cancelled)))
        return NULL;
    mw_fire("thread/started", mw_nil());
    while (until_cancelled && !mw_cancelled(request))
        usleep(1000);
    mw_fire("thread/done", mw_bool(mw_cancelled(request)));
    mw_return(request, mw_text("from a thread"));
    return NULL;
}

static void threaded(struct mw_request *request)
{
    start_helper(answer_when_told, request);
}

static void *call_from_thread(void *request)
{
    struct mw_answer *answer = mw_call(request, "test.ping", mw_nil(), NULL);

    mw_pass_on(request, answer);
    mw_answer_free(answer);
    return NULL;
}

static void wrong_thread(struct mw_request *request)
{
    start_helper(call_from_thread, request);
    join_helper();
}

/* The child tries to answer, then returns or exits as if it were the worker. */
static void forks(struct mw_request *request)
{
    bool exits;
    int status;

    if (!MW_ARGS(request, MW_ARG(exits)))
        return;

    pid_t child = fork();
    if (child == 0) {
        if (mw_return(request, mw_text("child")) == MW_OK || mw_fire("child", mw_nil()) == MW_OK)
            _exit(EXIT_FAILURE);
        if (exits)
            exit(EXIT_SUCCESS);
        return;
    }
    mw_return(request, mw_int(waitpid(child, &status, 0) == child ? status : -1));
}

static void shell(struct mw_request *request)
{
    const char *script;
    char output[1024];

    if (!MW_ARGS(request, MW_ARG(script)))
        return;

    FILE *pipe = popen(script, "re"); /* NOLINT(cert-env33-c): as handlers do */
    size_t size = fread(output, 1, sizeof(output), pipe);
    (void)pclose(pipe);
    mw_return(request, mw_string(output, size));
}

/* The first call starts a child that exits with 7; the second collects that. */
static void own_child(struct mw_request *request)
{
    static pid_t child;
    int status;

    if (child != 0) {
        mw_return(request, mw_int(waitpid(child, &status, 0) == child ? WEXITSTATUS(status) : -1));
        return;
    }
    child = fork();
    if (child == 0)
        _exit(7);
    mw_return(request, mw_int(child));
}

static void retire(struct mw_request *request)
{
    mw_retire();
    mw_return(request, mw_int(getpid()));
}

static void throttle_once(struct mw_request *request)
{
    static int tries;

    if (++tries == 1)
        mw_throttled(request);
    else
        mw_return(request, mw_int(tries));
}

/* Describes itself as told, works for a while, and dies on its first attempt if asked to. */
static void describe(struct mw_request *request)
{
    const char *label = NULL;
    int64_t timeout_ms = 0;
    int max_in_flight = 0, work_ms = 0;
    bool idempotent = false, die = false;

    if (!MW_ARGS(request, MW_OPTIONAL(label), MW_OPTIONAL(timeout_ms), MW_OPTIONAL(max_in_flight),
                 MW_OPTIONAL(work_ms), MW_OPTIONAL(idempotent), MW_OPTIONAL(die)))
        return;

    enum mw_code code =
        MW_DESCRIBE(request, .label = label, .timeout_ms = timeout_ms,
                    .max_in_flight = (uint32_t)max_in_flight, .idempotent = idempotent);
    if (code == MW_OVERLOADED)
        return;
    if (code != MW_OK) {
        mw_fail(request, "describe", "%s", mw_last_error());
        return;
    }
    if (die && mw_info(request)->attempt == 1)
        _exit(EXIT_FAILURE);

    struct timespec span[2];
    clock_gettime(CLOCK_MONOTONIC, &span[0]);
    usleep((useconds_t)work_ms * 1000);
    clock_gettime(CLOCK_MONOTONIC, &span[1]);
    mw_return(request, MW_ARRAY(mw_int(mw_info(request)->attempt),
                                mw_int(span[0].tv_sec * INT64_C(1000000000) + span[0].tv_nsec),
                                mw_int(span[1].tv_sec * INT64_C(1000000000) + span[1].tv_nsec)));
}

static void on_hang_timer(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)events;
    mw_hold(timer->data);
    for (;;)
        pause();
}

static void hang_in_callback(struct mw_request *request)
{
    static ev_timer timer;

    ev_timer_init(&timer, on_hang_timer, 0.001, 0);
    timer.data = request;
    ev_timer_start(mw_loop(), &timer);
}

static void run_the_loop(struct mw_request *request)
{
    (void)request;
    for (;;)
        ev_run(mw_loop(), 0);
}

static const struct mw_method methods[] = {
    {"api.complaint", complaint},
    {"api.types", types},
    {"api.info", info},
    {"api.fail", fail},
    {"api.silent", silent},
    {"api.twice", twice},
    {"api.stale", stale},
    {"api.bad_result", bad_result},
    {"api.unsized", unsized},
    {"api.zeros", zeros},
    {"api.threaded", threaded, .deferred = true},
    {"api.wrong_thread", wrong_thread},
    {"api.fork", forks},
    {"api.shell", shell},
    {"api.own_child", own_child},
    {"api.retire", retire},
    {"api.throttle_once", throttle_once},
    {"api.describe", describe},
    {"api.hang_in_callback", hang_in_callback, .deferred = true},
    {"api.run_the_loop", run_the_loop},
    {NULL},
};

MW_MODULE(.methods = methods, .draining = join_helper);
