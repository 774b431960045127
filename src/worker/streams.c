/* streams.c: read another method's stream. Runs in a worker. What has come and has not been read
 * waits here, and the router sends no more than a window of that. */
#include <stdlib.h>

#include "base/alloc.h"
#include "wire/ack.h"
#include "wire/answer.h"
#include "worker/calls.h"
#include "worker/outbox.h"
#include "worker/wait.h"

struct unread {
    struct mw_answer *answer;
    size_t size;
};

struct mw_stream {
    struct call_reader reader;
    struct mw_request *parent;
    struct buf unread;
    struct ack_pace pace;
    bool has_answer; /* whether or not that has been read */
    bool is_open;    /* in the router, for all that is known */

    mw_stream_callback *ready;
    void *context;
    bool awaits; /* its reader, to be told of the next */
    struct delivery delivery;
};

static void deliver(struct delivery *delivery)
{
    struct mw_stream *stream = CONTAINER_OF(delivery, struct mw_stream, delivery);
    mw_stream_callback *ready = stream->ready;
    void *context = stream->context;

    request_enter_callback(request_find(stream->parent));
    ready(context, stream);
    request_leave_callback();
}

static void take(struct call_reader *reader, struct mw_answer *answer, size_t size)
{
    struct mw_stream *stream = CONTAINER_OF(reader, struct mw_stream, reader);

    buf_append(&stream->unread, &(struct unread){answer, size}, sizeof(struct unread));
    if (stream->unread.failed)
        abort(); /* as xmalloc would */
    stream->has_answer = !mw_answer_is_item(answer);
    if (stream->has_answer && mw_answer_code(answer) == MW_OK)
        stream->is_open = false;
    if (stream->awaits && !stream->delivery.is_posted)
        inbox_post(&stream->delivery);
    stream->awaits = false;
}

enum mw_code mw_service_stream_start(const struct mw_service_call *what, mw_stream_callback *ready,
                                     void *context, struct mw_stream **streamp)
{
    *streamp = NULL;
    if (!runtime_admits("mw_stream_start", ready != NULL ? MAIN_THREAD : VIEW_MAY_BLOCK))
        return MW_DENIED;
    if (ready != NULL && runtime.stage == STAGE_CLOSED)
        return refuse(MW_UNAVAILABLE, "mw_stream_start: the worker's loop has stopped for good");

    struct mw_stream *stream = xmalloc(sizeof(*stream));
    *stream = (struct mw_stream){
        .reader.take = take,
        .parent = what->parent,
        .is_open = true,
        .ready = ready,
        .context = context,
        .awaits = ready != NULL,
        .delivery.deliver = deliver,
    };
    runtime_lock();

    const enum mw_code code = calls_open_stream(what, &stream->reader);
    runtime_unlock();
    if (code == MW_OK)
        *streamp = stream;
    else
        free(stream);
    return code;
}

enum mw_code mw_stream_start(struct mw_request *parent, const char *method, msgpack_object params,
                             const struct mw_call_options *options, mw_stream_callback *ready,
                             void *context, struct mw_stream **stream)
{
    struct mw_service_call spec = {.parent = parent, .method = method, .params = params};
    const enum mw_code code = calls_add_options(&spec, options);

    *stream = NULL;
    return code == MW_OK ? mw_service_stream_start(&spec, ready, context, stream) : code;
}

static void cancel(struct mw_stream *stream)
{
    if (stream->is_open)
        calls_close_stream(&stream->reader);
    stream->is_open = false;
}

static bool has_unread(void *stream)
{
    return ((const struct mw_stream *)stream)->unread.size > 0;
}

static void await(struct mw_stream *stream)
{
    inbox_collect();
    if (has_unread(stream))
        return;
    outbox_send(runtime_on_main_thread() ? RECORD_READING : RECORD_TAKEN, stream->reader.call,
                &HEAD_PART(stream->pace.taken), 1);

    const enum mw_code code = wait_for(&(struct wait){
        .is_over = has_unread,
        .context = stream,
        .deadline_ns = wait_deadline_ns(request_find(stream->parent), 0),
    });

    if (code == MW_OK)
        return;
    take(&stream->reader, answer_failure(code, true, "no item came: %s", mw_last_error()), 0);
    cancel(stream);
}

static struct unread take_first(struct mw_stream *stream)
{
    struct unread first;

    memcpy(&first, stream->unread.data, sizeof(first));
    buf_consume(&stream->unread, sizeof(first));
    return first;
}

static struct mw_answer *read_next(struct mw_stream *stream)
{
    if (!has_unread(stream) && stream->has_answer)
        return answer_failure(MW_DENIED, true, "the stream has already given its answer");
    if (!has_unread(stream) && stream->ready != NULL) {
        stream->awaits = true;
        return NULL;
    }
    if (!has_unread(stream))
        await(stream);

    const struct unread next = take_first(stream);
    if (!stream->has_answer && ack_pace_take(&stream->pace, next.size, clock_now_ns()))
        outbox_send(RECORD_TAKEN, stream->reader.call, &HEAD_PART(stream->pace.taken), 1);
    return next.answer;
}

static enum caller_rule rule_for(const struct mw_stream *stream)
{
    return stream->ready != NULL ? MAIN_THREAD : VIEW_MAY_BLOCK;
}

struct mw_answer *mw_stream_next(struct mw_stream *stream)
{
    if (!runtime_admits(__func__, rule_for(stream)))
        return answer_failure(MW_DENIED, true, "%s", mw_last_error());
    runtime_lock();

    struct mw_answer *answer = read_next(stream);
    runtime_unlock();
    return answer;
}

void mw_stream_close(struct mw_stream *stream)
{
    if (stream == NULL || !runtime_admits(__func__, rule_for(stream)))
        return;
    runtime_lock();
    cancel(stream);
    inbox_withdraw(&stream->delivery);
    runtime_unlock();
    while (has_unread(stream))
        mw_answer_free(take_first(stream).answer);
    buf_release(&stream->unread);
    free(stream);
}
