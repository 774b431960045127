/* flow.c: handlers that stream and that take batches, in each way that worker.h allows. For
 * tests/router/core/test_streams.py and test_batches.py. */
#include <mwpool/worker.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PADDING_MAX = 8 * 1024 * 1024,
    BATCH_MAX = 1024,
};

/* Each item is [its number, `padding` bytes]. After `count` of them it does what `then` says. */
struct source {
    struct mw_request *request;
    int64_t count, sent;
    int padding;
    const char *then;
};

static char zeros[PADDING_MAX];

static bool says(const char *word, const char *order)
{
    return strcmp(word, order) == 0;
}

static void misbehave(const char *order)
{
    if (says(order, "crash"))
        abort();
    while (says(order, "wedge"))
        pause();
}

static struct source *open_source(struct mw_request *request)
{
    const char *then = "end";
    int64_t count;
    int padding = 0;

    if (!MW_ARGS(request, MW_ARG(count), MW_OPTIONAL(padding), MW_OPTIONAL(then)))
        return NULL;

    struct source *source = malloc(sizeof(*source));
    if (source == NULL || padding > PADDING_MAX)
        abort();
    *source = (struct source){request, count, 0, padding, then};
    return source;
}

static enum mw_code send_next(struct source *source)
{
    const msgpack_object item =
        MW_ARRAY(mw_int(source->sent), mw_bytes(zeros, (size_t)source->padding));

    source->sent++;
    return mw_yield(source->request, item);
}

static void close_source(struct source *source)
{
    struct mw_request *request = source->request;

    mw_fire("flow/closed", mw_int(source->sent));
    if (mw_info(request) == NULL) {
        free(source);
        return;
    }
    misbehave(source->then);
    if (says(source->then, "fail"))
        MW_FAIL(request, .code = MW_BAD_REQUEST, .not_started = true, .status = 422);
    else if (says(source->then, "not found"))
        MW_FAIL(request, .status = 404);
    else if (says(source->then, "throttle"))
        mw_throttled(request);
    else if (says(source->then, "garble"))
        mw_yield(request, mw_text("\xff"));
    else if (!says(source->then, "forget"))
        mw_return(request, says(source->then, "result") ? mw_text("result") : mw_nil());
    free(source);
}

static void *send_all(void *context)
{
    struct source *source = context;

    while (source != NULL && source->sent < source->count && send_next(source) == MW_OK) {
    }
    if (source != NULL)
        close_source(source);
    return NULL;
}

static void in_handler(struct mw_request *request)
{
    send_all(open_source(request));
}

static void in_thread(struct mw_request *request)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, send_all, open_source(request)) != 0 ||
        pthread_join(thread, NULL) != 0)
        abort();
}

static void send_some(void *context, struct mw_request *request)
{
    struct source *source = context;

    while (source->sent < source->count && mw_has_room(request))
        send_next(source);
    if (source->sent < source->count && !mw_cancelled(request))
        mw_on_room(request, send_some, source);
    else
        close_source(source);
}

static void in_callbacks(struct mw_request *request)
{
    struct source *source = open_source(request);

    if (source != NULL)
        mw_on_room(request, send_some, source);
}

/* Lets the test choose when it sends. */
static void when_continued(struct mw_request *request)
{
    if (raise(SIGSTOP) != 0)
        abort();
    in_callbacks(request);
}

static void tick(struct mw_request *request)
{
    int count, gap_ms;

    if (!MW_ARGS(request, MW_ARG(count), MW_ARG(gap_ms)))
        return;
    for (int i = 0; i < count && mw_yield(request, mw_int(i)) == MW_OK; i++)
        usleep((useconds_t)gap_ms * 1000);
    mw_return(request, mw_nil());
}

/* The first argument is the method, and the rest are its own. */
static struct mw_stream *open_stream(struct mw_request *request, mw_stream_callback *ready,
                                     void *context)
{
    struct mw_stream *stream = NULL;
    const char *method;

    if (!MW_ARGS(request, MW_ARG(method), MW_REST))
        return NULL;

    const msgpack_object_array all = mw_params(request).via.array;
    if (mw_stream_start(request, method, mw_array(all.ptr + 1, all.size - 1), NULL, ready, context,
                        &stream) != MW_OK)
        mw_fail(request, "start", "%s", mw_last_error());
    return stream;
}

/* False once the request has ended. */
static bool pass_on(struct mw_request *request, struct mw_answer *next)
{
    const bool goes_on =
        mw_answer_is_item(next) && mw_yield(request, *mw_answer_result(next)) == MW_OK;

    if (!goes_on)
        mw_pass_on(request, next);
    mw_answer_free(next);
    return goes_on;
}

static void relay(struct mw_request *request)
{
    struct mw_stream *stream = open_stream(request, NULL, NULL);

    while (stream != NULL && pass_on(request, mw_stream_next(stream))) {
    }
    mw_stream_close(stream);
}

static void relay_some(void *stream, struct mw_request *request)
{
    while (mw_has_room(request) || mw_cancelled(request)) {
        struct mw_answer *next = mw_stream_next(stream);

        if (next == NULL)
            return;
        if (!pass_on(request, next)) {
            mw_stream_close(stream);
            return;
        }
    }
    mw_on_room(request, relay_some, stream);
}

static void on_ready(void *request, struct mw_stream *stream)
{
    relay_some(stream, request);
}

static void relay_deferred(struct mw_request *request)
{
    open_stream(request, on_ready, request);
}

/* Reads one item, and with the stream still open makes a call that needs another worker. */
static void call_beside(struct mw_request *request)
{
    struct mw_stream *stream = open_stream(request, NULL, NULL);

    if (stream == NULL)
        return;
    mw_answer_free(mw_stream_next(stream));

    struct mw_answer *answer = mw_call(request, "test.ping", mw_nil(), NULL);
    mw_stream_close(stream);
    mw_pass_on(request, answer);
    mw_answer_free(answer);
}

/* What a member orders. False if that has ended the batch. */
static bool obey(struct mw_request *batch, struct mw_request *member, size_t *count)
{
    const char *order;

    if (!MW_ARGS(member, MW_ARG(order)))
        return true;
    misbehave(order);
    while (says(order, "outstay") && !mw_cancelled(member))
        usleep(1000);
    while (says(order, "outstay all") && !mw_cancelled(batch))
        usleep(1000);
    if (says(order, "fail all")) {
        mw_fail(batch, "all", "as ordered");
        return false;
    }
    if (says(order, "fail"))
        mw_fail(member, "one", "as ordered");
    if (says(order, "throttle") && mw_info(member)->attempt == 1) {
        mw_throttled(batch);
        return false;
    }
    *count -= says(order, "short");
    return true;
}

/* Each caller gets [its argument, the size of its batch]. */
static void batch(struct mw_request *request)
{
    static msgpack_object pairs[BATCH_MAX][2], results[BATCH_MAX];
    const msgpack_object_array orders = mw_params(request).via.array.ptr[0].via.array;
    size_t count = mw_batch_size(request);

    mw_fire("flow/batch", mw_array(orders.ptr, orders.size));
    for (size_t i = 0; i < orders.size; i++) {
        if (!obey(request, mw_batch_member(request, i), &count))
            return;
        pairs[i][0] = orders.ptr[i];
        pairs[i][1] = mw_int(orders.size);
        results[i] = mw_array(pairs[i], 2);
    }
    mw_return(request, mw_array(results, count));
}

static void finish_batch(void *request, const struct mw_answer *slept)
{
    (void)slept;
    batch(request);
}

/* It is under way for long enough that another could start beside it; a poisoned one for less. */
static void batch_later(struct mw_request *request)
{
    const char *order = "";

    for (size_t i = 0; i < mw_batch_size(request) && !says(order, "crash"); i++)
        MW_ARGS(mw_batch_member(request, i), MW_ARG(order));
    mw_call_start(request, "test.sleep", MW_ARRAY(mw_double(says(order, "crash") ? 0.01 : 0.1)),
                  NULL, finish_batch, request, NULL);
}

static const struct mw_method methods[] = {
    {"flow.handler", in_handler, .streams = true},
    {"flow.thread", in_thread, .streams = true},
    {"flow.paused", in_callbacks, .streams = true},
    {"flow.deferred", in_callbacks, .deferred = true, .streams = true},
    {"flow.stopped", when_continued, .deferred = true, .streams = true},
    {"flow.heedless", in_handler, .deferred = true},
    {"flow.tick", tick},
    {"flow.relay", relay},
    {"flow.relay_deferred", relay_deferred, .deferred = true},
    {"flow.call_beside", call_beside},
    {"flow.batch", batch, .batch = 8},
    {"flow.batch_deferred", batch, .deferred = true, .batch = 8},
    {"flow.batch_later", batch_later, .deferred = true, .idempotent = true, .batch = 8},
    {NULL},
};

MW_MODULE(.methods = methods);
