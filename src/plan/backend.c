/* backend.c: the private pools' settings, and the calls to them and to the user's server. Runs in
 * `mwpool run`. Owns the private pools and their clients. */
#include "plan/backend.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "base/text.h"
#include "plan/private_pool.h"
#include "plan/waiting.h"
#include "wire/read.h"

/* Limits are the plan's to set, and no actor is ever run twice. */
#define POOL_SETTINGS                                                                              \
    "timeout: 365d, queue_timeout: 365d, queue_limit: 1000000, boot_timeout: 2m, retries: 0, "     \
    "quarantine_after: 0"
#define ERRAND_KEY "errand" /* in a hosted call's meta, which its progress events repeat */
#define KILL_LIMIT_NS (3 * SECOND)
#define KILL_LOOK_GAP_NS (10 * MILLISECOND)

enum {
    HTTP_CALLS_MAX = 2000,
    SERVER_CALLS_MAX = 1000,
    DESCRIPTORS_PER_HTTP_CALL = 4, /* two address families, and a resolver's pair */
};

struct lane {
    struct private_pool *pool;
    struct mw_client *client;
    uint32_t room;
    uint32_t calls;
    LIST_HEAD(, errand) errands; /* cancelled ones too, until their answers come */
};

struct backends {
    struct ev_loop *loop;
    const struct plan_settings *settings;
    struct lane lanes[BACKEND_COUNT];
    uint64_t errand_count;
    int64_t killing_until_ns;
    uint32_t calls_at_look;
    bool looking;
    ev_timer look;
};

struct errand {
    struct backends *backends;
    enum backend backend;
    uint32_t call;
    mw_answer_callback *callback; /* NULL once it is cancelled */
    void *context;
    char name[24];
    struct buf progress;
    LIST_ENTRY(errand) entry;
};

struct span backends_result(const struct mw_answer *answer)
{
    struct span result;

    result.data = mw_answer_result_bytes(answer, &result.size);
    return result;
}

bool backends_find_named(struct span list, const char *name, struct span *entry)
{
    struct span value;
    struct span text;
    uint32_t count;

    if (!read_array(&list, &count))
        return false;
    while (read_value(&list, entry)) {
        if (read_member(*entry, "name", &value) && read_str(&value, &text) && span_is(text, name))
            return true;
    }
    return false;
}

/* How many hosted actors the pool has in hand, cancelled ones among them. */
static uint64_t count_hosted(struct span status)
{
    static const char *const counts[] = {"in_flight", "queued"};
    struct span list;
    struct span entry;
    uint64_t total = 0;

    if (!read_member(status, "pools", &list) || !backends_find_named(list, "default", &entry) ||
        !read_member(entry, "methods", &list) ||
        !backends_find_named(list, BACKEND_HOSTED_METHOD, &entry))
        return 0;
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        struct span value;
        uint64_t count;

        if (read_member(entry, counts[i], &value) && read_uint(&value, &count))
            total += count;
    }
    return total;
}

static void on_status(void *context, const struct mw_answer *answer)
{
    struct backends *backends = context;
    uint32_t wanted = MIN(backends->calls_at_look, backends->lanes[BACKEND_HOSTED].calls);

    backends->looking = false;
    if (count_hosted(backends_result(answer)) <= wanted)
        ev_timer_stop(backends->loop, &backends->look);
}

/* A cancelled call is answered at once, so only the status shows when its worker has gone. */
static void on_look(struct ev_loop *loop, ev_timer *timer, int events UNUSED)
{
    struct backends *backends = CONTAINER_OF(timer, struct backends, look);
    const struct lane *lane = &backends->lanes[BACKEND_HOSTED];

    if (clock_now_ns() >= backends->killing_until_ns) {
        ev_timer_stop(loop, timer);
    } else if (!backends->looking) {
        backends->calls_at_look = lane->calls;
        backends->looking = mw_client_start(lane->client, "pool.status", NULL, 0, NULL, on_status,
                                            backends, NULL) == MW_OK;
    }
}

bool backends_are_killing(const struct backends *backends)
{
    return ev_is_active(&backends->look);
}

struct backends *backends_create(struct ev_loop *loop, const struct plan_settings *settings)
{
    struct backends *backends = xcalloc(1, sizeof(*backends));

    backends->loop = loop;
    backends->settings = settings;
    ev_timer_init(&backends->look, on_look, 0, clock_seconds(KILL_LOOK_GAP_NS));
    return backends;
}

void backends_destroy(struct backends **backendsp)
{
    struct backends *backends = *backendsp;

    *backendsp = NULL;
    ev_timer_stop(backends->loop, &backends->look);
    if (backends->lanes[BACKEND_SERVER].client != NULL)
        mw_client_attach(backends->lanes[BACKEND_SERVER].client, NULL);
    mw_client_close(backends->lanes[BACKEND_HTTP].client);
    mw_client_close(backends->lanes[BACKEND_HOSTED].client);
    private_pool_destroy(&backends->lanes[BACKEND_HOSTED].pool);
    private_pool_destroy(&backends->lanes[BACKEND_HTTP].pool);
    free(backends);
}

/* One worker, so that requests go out in the plan's order and share their connections. It needs
 * many descriptors, which it inherits from us; hosted code keeps the user's own limit. */
static void start_http(struct backends *backends, struct lane *lane, struct buf *why)
{
    const rlim_t wanted = (rlim_t)HTTP_CALLS_MAX * DESCRIPTORS_PER_HTTP_CALL;
    struct rlimit usual = {1024, 1024};
    bool known = getrlimit(RLIMIT_NOFILE, &usual) == 0;
    struct rlimit raised = {CLAMP(wanted, usual.rlim_cur, usual.rlim_max), usual.rlim_max};
    bool is_raised = known && setrlimit(RLIMIT_NOFILE, &raised) == 0;
    rlim_t descriptors = is_raised ? raised.rlim_cur : usual.rlim_cur;

    lane->room = (uint32_t)(MIN(descriptors, wanted) / DESCRIPTORS_PER_HTTP_CALL);
    lane->pool =
        private_pool_start(backends->loop, "{workers: 1, concurrency: 100000, " POOL_SETTINGS "}",
                           (const char *const[]){"--module", "http", NULL}, why);
    if (is_raised)
        setrlimit(RLIMIT_NOFILE, &usual);
}

/* Named by a flag, the code runs in our own working directory. */
static void start_hosted(struct backends *backends, struct lane *lane, struct buf *why)
{
    const char *interpreter = backends->settings->interpreter;
    char *settings = xasprintf("{workers: 1..%u, concurrency: 1, preload: true, " POOL_SETTINGS
                               ", methods: {" BACKEND_HOSTED_METHOD ": {kill_on_cancel: 1ms}}}",
                               backends->settings->hosted_workers);
    char *code = xasprintf("--python=%s/mwpool_kingpin.py:app", paths_python_runtime());
    char *choice = interpreter != NULL ? xasprintf("--set=interpreter=%s", interpreter) : NULL;

    lane->room = backends->settings->hosted_workers;
    lane->pool = private_pool_start(backends->loop, settings,
                                    (const char *const[]){code, choice, NULL}, why);
    free(choice);
    free(code);
    free(settings);
}

static void on_progress(void *context, const struct mw_event *event)
{
    const struct lane *lane = context;
    struct span data, meta, value, name;
    struct errand *errand;

    data.data = mw_event_data_bytes(event, &data.size);
    if (!read_member(data, "meta", &meta) || !read_member(meta, ERRAND_KEY, &value) ||
        !read_str(&value, &name))
        return;
    LIST_FOREACH (errand, &lane->errands, entry) {
        if (span_is(name, errand->name)) {
            buf_clear(&errand->progress);
            buf_append(&errand->progress, data.data, data.size);
        }
    }
}

struct span backends_progress(const struct errand *errand)
{
    return errand->progress.size > 0 ? buf_span(&errand->progress) : span_of("");
}

bool backends_open(struct backends *backends, enum backend backend, struct buf *why)
{
    const struct mw_client_options options = {.size = sizeof(options), .fail_fast = true};
    struct lane *lane = &backends->lanes[backend];

    if (lane->client != NULL)
        return true;
    if (backend == BACKEND_SERVER) {
        lane->room = SERVER_CALLS_MAX;
        lane->client = backends->settings->server;
    } else {
        (backend == BACKEND_HTTP ? start_http : start_hosted)(backends, lane, why);
        if (lane->pool == NULL)
            return false;
        lane->client = mw_client_open(private_pool_endpoint(lane->pool), &options);
    }
    if (lane->client != NULL && mw_client_attach(lane->client, backends->loop) == MW_OK &&
        (backend != BACKEND_HOSTED ||
         mw_client_subscribe(lane->client, "mwpool/progress", on_progress, lane, NULL) == MW_OK))
        return true;
    buf_printf(why, "%s", mw_client_error());
    return false;
}

bool backends_have_room(const struct backends *backends, enum backend backend)
{
    return backends->lanes[backend].calls < backends->lanes[backend].room;
}

static void on_answer(void *context, const struct mw_answer *answer)
{
    struct errand *errand = context;

    if (errand->callback != NULL) {
        errand->backends->lanes[errand->backend].calls--;
        errand->callback(errand->context, answer);
    }
    LIST_REMOVE(errand, entry);
    buf_release(&errand->progress);
    free(errand);
}

struct errand *backends_start(struct backends *backends, enum backend backend, const char *method,
                              struct span params, mw_answer_callback *callback, void *context)
{
    struct errand *errand = xmalloc(sizeof(*errand));
    const char *const meta[] = {ERRAND_KEY, errand->name, NULL};
    /* The caller's own timer comes first. */
    const struct mw_client_call_options options = {
        .size = sizeof(options),
        .timeout_ms = (uint32_t)((BACKEND_LIMIT_NS + 60 * SECOND) / MILLISECOND),
        .meta = backend == BACKEND_HOSTED ? meta : NULL,
    };

    *errand = (struct errand){backends, backend, 0, callback, context};
    snprintf(errand->name, sizeof(errand->name), "%" PRIu64, ++backends->errand_count);
    if (mw_client_start(backends->lanes[backend].client, method,
                        params.size > 0 ? params.data : NULL, params.size, &options, on_answer,
                        errand, &errand->call) != MW_OK) {
        free(errand);
        return NULL;
    }
    backends->lanes[backend].calls++;
    LIST_INSERT_HEAD(&backends->lanes[backend].errands, errand, entry);
    return errand;
}

void backends_cancel(struct errand **errandp)
{
    struct errand *errand = *errandp;

    if (errand == NULL)
        return;
    *errandp = NULL;

    struct backends *backends = errand->backends;
    errand->callback = NULL;
    backends->lanes[errand->backend].calls--;
    if (errand->backend == BACKEND_HOSTED) {
        backends->killing_until_ns = clock_now_ns() + KILL_LIMIT_NS;
        backends->calls_at_look = 0; /* a look that is under way came too early */
        ev_timer_again(backends->loop, &backends->look);
    }
    mw_client_cancel(backends->lanes[errand->backend].client, errand->call);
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

    struct errand *errand =
        backends_start(backends, backend, method, params, keep_answer, &awaited);
    if (errand == NULL) {
        buf_printf(why, "%s", mw_client_error());
    } else if (!waiting_until(&awaited.done, clock_now_ns() + limit_ns)) {
        backends_cancel(&errand);
        buf_printf(why, "it took more than %s", text_duration(limit_ns).text);
    } else if (mw_answer_code(awaited.answer) != MW_OK) {
        buf_printf(why, "%s", mw_answer_message(awaited.answer));
    } else {
        return awaited.answer;
    }
    mw_answer_free(awaited.answer);
    return NULL;
}
