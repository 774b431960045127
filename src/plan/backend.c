/* backend.c: the private pools' settings, and the calls to them and to the user's server. Runs in
 * `mwpool run`. Owns the private pools and their clients. */
#include "plan/backend.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "base/text.h"
#include "plan/input.h"
#include "plan/private_pool.h"
#include "plan/url.h"
#include "plan/waiting.h"

/* Limits are the plan's to set, and no actor is ever run twice. */
#define POOL_SETTINGS                                                                              \
    "timeout: 365d, queue_timeout: 365d, queue_limit: 1000000, boot_timeout: 2m, retries: 0, "     \
    "quarantine_after: 0"
#define CALL_KEY "call" /* in a hosted call's meta, which its progress events repeat */
#define KILL_LIMIT_NS (3 * SECOND)
#define KILL_POLL_GAP_NS (10 * MILLISECOND)

enum {
    HTTP_CALLS_MAX = 2000,
    SERVER_CALLS_MAX = 1000,
    DESCRIPTORS_PER_HTTP_CALL = 4, /* two address families, and a resolver's pair */
};

struct connection {
    struct private_pool *pool;
    struct mw_client *client;
    uint32_t room;
    uint32_t calls;
    LIST_HEAD(, backend_call) pending; /* cancelled ones too, until their answers come */
};

struct backends {
    struct ev_loop *loop;
    const struct plan_settings *settings;
    struct connection connections[BACKEND_COUNT];
    struct input *input; /* for hosted actors */
    uint64_t call_count;
    int64_t killing_until_ns;
    uint32_t calls_at_poll;
    bool polling;
    ev_timer poll_timer;
};

struct backend_call {
    struct backends *backends;
    enum backend backend;
    uint32_t id;
    mw_answer_callback *callback; /* NULL once it is cancelled */
    void *context;
    char name[24];
    struct buf progress;
    struct input_turn *turn;
    LIST_ENTRY(backend_call) entry;
};

/* How many hosted actors the pool has in hand, cancelled ones among them. */
static uint64_t count_hosted(struct span status)
{
    struct span pool = item_named(member_value(status, "pools"), span_of("default"));
    struct span method = item_named(member_value(pool, "methods"), span_of(BACKEND_HOSTED_METHOD));

    return member_uint(method, "in_flight") + member_uint(method, "queued");
}

static void on_status(void *context, const struct mw_answer *answer)
{
    struct backends *backends = context;
    uint32_t wanted = MIN(backends->calls_at_poll, backends->connections[BACKEND_HOSTED].calls);

    backends->polling = false;
    if (count_hosted(answer_result_span(answer)) <= wanted)
        ev_timer_stop(backends->loop, &backends->poll_timer);
}

/* A cancelled call is answered at once, so only the status shows when its worker has gone. */
static void on_poll(struct ev_loop *loop, ev_timer *timer, int events UNUSED)
{
    struct backends *backends = CONTAINER_OF(timer, struct backends, poll_timer);
    const struct connection *connection = &backends->connections[BACKEND_HOSTED];

    if (clock_now_ns() >= backends->killing_until_ns) {
        ev_timer_stop(loop, timer);
    } else if (!backends->polling) {
        backends->calls_at_poll = connection->calls;
        backends->polling = mw_client_start(connection->client, "pool.status", NULL, 0, NULL,
                                            on_status, backends, NULL) == MW_OK;
    }
}

bool backends_are_killing(const struct backends *backends)
{
    return ev_is_active(&backends->poll_timer);
}

struct backends *backends_create(struct ev_loop *loop, const struct plan_settings *settings)
{
    struct backends *backends = xcalloc(1, sizeof(*backends));

    backends->loop = loop;
    backends->settings = settings;
    ev_timer_init(&backends->poll_timer, on_poll, 0, clock_seconds(KILL_POLL_GAP_NS));
    return backends;
}

void backends_destroy(struct backends **backendsp)
{
    struct backends *backends = *backendsp;

    *backendsp = NULL;
    ev_timer_stop(backends->loop, &backends->poll_timer);
    if (backends->connections[BACKEND_SERVER].client != NULL)
        mw_client_attach(backends->connections[BACKEND_SERVER].client, NULL);
    mw_client_close(backends->connections[BACKEND_HTTP].client);
    mw_client_close(backends->connections[BACKEND_HOSTED].client);
    input_destroy(&backends->input);
    private_pool_destroy(&backends->connections[BACKEND_HOSTED].pool);
    private_pool_destroy(&backends->connections[BACKEND_HTTP].pool);
    free(backends);
}

/* One worker, so that requests go out in the plan's order and share their connections. It needs
 * many descriptors, which it inherits from us; hosted code keeps the user's own limit. */
static void start_http(struct backends *backends, struct connection *connection, struct buf *why)
{
    const rlim_t wanted = (rlim_t)HTTP_CALLS_MAX * DESCRIPTORS_PER_HTTP_CALL;
    struct rlimit usual = {1024, 1024};
    bool known = getrlimit(RLIMIT_NOFILE, &usual) == 0;
    struct rlimit raised = {CLAMP(wanted, usual.rlim_cur, usual.rlim_max), usual.rlim_max};
    bool is_raised = known && setrlimit(RLIMIT_NOFILE, &raised) == 0;
    rlim_t descriptors = is_raised ? raised.rlim_cur : usual.rlim_cur;

    connection->room = (uint32_t)(MIN(descriptors, wanted) / DESCRIPTORS_PER_HTTP_CALL);
    connection->pool =
        private_pool_start(backends->loop, "{workers: 1, concurrency: 100000, " POOL_SETTINGS "}",
                           (const char *const[]){"--module", "http", NULL}, why);
    if (is_raised)
        setrlimit(RLIMIT_NOFILE, &usual);
}

/* Named by a flag, the code runs in our own working directory. */
static void start_hosted(struct backends *backends, struct connection *connection, struct buf *why)
{
    const char *given = backends->settings->interpreter;
    const char *interpreter = given != NULL ? given : paths_launching_python();
    char *settings = xasprintf("{workers: 1..%u, concurrency: 1, preload: true, " POOL_SETTINGS
                               ", methods: {" BACKEND_HOSTED_METHOD ": {kill_on_cancel: 1ms}}}",
                               backends->settings->hosted_workers);
    char *code = xasprintf("--python=%s/mwpool_kingpin.py:app", paths_python_runtime());
    char *choice = interpreter != NULL ? xasprintf("--set=interpreter=%s", interpreter) : NULL;

    connection->room = backends->settings->hosted_workers;
    connection->pool = private_pool_start(backends->loop, settings,
                                          (const char *const[]){code, choice, NULL}, why);
    if (connection->pool != NULL) {
        backends->input = input_create(backends->loop, private_pool_folder(connection->pool));
        if (backends->input == NULL) {
            buf_printf(why, "cannot make a socket for the actors' input: %s", strerror(errno));
            private_pool_destroy(&connection->pool);
        }
    }
    free(choice);
    free(code);
    free(settings);
}

static void on_progress(void *context, const struct mw_event *event)
{
    const struct connection *connection = context;
    const struct span data = event_data_span(event);
    const struct span name = member_text(member_value(data, "meta"), CALL_KEY);
    struct backend_call *call;

    LIST_FOREACH (call, &connection->pending, entry) {
        if (span_is(name, call->name)) {
            buf_clear(&call->progress);
            buf_append(&call->progress, data.data, data.size);
        }
    }
}

struct span backends_progress(const struct backend_call *call)
{
    return call->progress.size > 0 ? buf_span(&call->progress) : span_of("");
}

bool backends_open(struct backends *backends, enum backend backend, struct buf *why)
{
    const struct mw_client_options options = {.size = sizeof(options), .fail_fast = true};
    struct connection *connection = &backends->connections[backend];

    if (connection->client != NULL)
        return true;
    if (backend == BACKEND_SERVER) {
        connection->room = SERVER_CALLS_MAX;
        connection->client = backends->settings->server;
    } else {
        (backend == BACKEND_HTTP ? start_http : start_hosted)(backends, connection, why);
        if (connection->pool == NULL)
            return false;
        connection->client = mw_client_open(private_pool_endpoint(connection->pool), &options);
    }
    if (connection->client != NULL &&
        mw_client_attach(connection->client, backends->loop) == MW_OK &&
        (backend != BACKEND_HOSTED || mw_client_subscribe(connection->client, "mwpool/progress",
                                                          on_progress, connection, NULL) == MW_OK))
        return true;
    buf_printf(why, "%s", mw_client_error());
    return false;
}

bool backends_have_room(const struct backends *backends, enum backend backend)
{
    return backends->connections[backend].calls < backends->connections[backend].room;
}

static void on_answer(void *context, const struct mw_answer *answer)
{
    struct backend_call *call = context;

    input_leave(&call->turn);
    if (call->callback != NULL) {
        call->backends->connections[call->backend].calls--;
        call->callback(call->context, answer);
    }
    LIST_REMOVE(call, entry);
    buf_release(&call->progress);
    free(call);
}

struct backend_call *backends_start(struct backends *backends, enum backend backend,
                                    const char *method, struct span params,
                                    mw_answer_callback *callback, void *context)
{
    struct backend_call *call = xmalloc(sizeof(*call));
    const bool is_hosted = backend == BACKEND_HOSTED;
    const char *address = is_hosted ? input_address(backends->input) : NULL;
    const char *kind = is_hosted && isatty(STDIN_FILENO) ? "terminal" : "stream";
    const char *const meta[] = {CALL_KEY, call->name, "input", address, "input_kind", kind, NULL};
    /* The caller's own timer comes first. */
    const struct mw_client_call_options options = {
        .size = sizeof(options),
        .timeout_ms = (uint32_t)((BACKEND_LIMIT_NS + 60 * SECOND) / MILLISECOND),
        .meta = is_hosted ? meta : NULL,
    };

    *call = (struct backend_call){backends, backend, 0, callback, context};
    snprintf(call->name, sizeof(call->name), "%" PRIu64, ++backends->call_count);
    if (mw_client_start(backends->connections[backend].client, method,
                        params.size > 0 ? params.data : NULL, params.size, &options, on_answer,
                        call, &call->id) != MW_OK) {
        free(call);
        return NULL;
    }
    if (is_hosted)
        call->turn = input_join(backends->input, backends->call_count);
    backends->connections[backend].calls++;
    LIST_INSERT_HEAD(&backends->connections[backend].pending, call, entry);
    return call;
}

void backends_cancel(struct backend_call **callp)
{
    struct backend_call *call = *callp;

    if (call == NULL)
        return;
    *callp = NULL;

    struct backends *backends = call->backends;
    call->callback = NULL;
    input_leave(&call->turn);
    backends->connections[call->backend].calls--;
    if (call->backend == BACKEND_HOSTED) {
        backends->killing_until_ns = clock_now_ns() + KILL_LIMIT_NS;
        backends->calls_at_poll = 0; /* a poll that is under way came too early */
        ev_timer_again(backends->loop, &backends->poll_timer);
    }
    mw_client_cancel(backends->connections[call->backend].client, call->id);
}

struct awaited {
    struct mw_answer *answer;
    bool done;
};

static void keep_answer(void *context, const struct mw_answer *answer)
{
    *(struct awaited *)context = (struct awaited){mw_answer_copy(answer), true};
}

struct mw_answer *backends_call(struct backends *backends, enum backend backend, const char *method,
                                struct span params, int64_t limit_ns, struct buf *why)
{
    struct awaited awaited = {0};

    if (!backends_open(backends, backend, why))
        return NULL;

    struct backend_call *call =
        backends_start(backends, backend, method, params, keep_answer, &awaited);
    if (call == NULL) {
        buf_printf(why, "%s", mw_client_error());
    } else if (!waiting_until(&awaited.done, clock_now_ns() + limit_ns)) {
        backends_cancel(&call);
        buf_printf(why, "it took more than %s", text_duration(limit_ns).text);
    } else if (mw_answer_code(awaited.answer) != MW_OK) {
        char *shown = url_text_shown(span_of(mw_answer_message(awaited.answer)));

        buf_printf(why, "%s", shown);
        free(shown);
    } else {
        return awaited.answer;
    }
    mw_answer_free(awaited.answer);
    return NULL;
}
