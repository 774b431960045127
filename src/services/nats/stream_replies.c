/* stream_replies.c: see stream_replies.h. Runs in the bridge.
 *
 * A reader acks an item by replying to it, and the router keeps within a window of that. So what
 * waits here is bounded, and waits only for its turn at being converted, or for room on the link,
 * which would drop it. A stream that cannot go on whole ends with an error in the next item's
 * place.
 */
#include "services/nats/stream_replies.h"

#include <ev.h>
#include <inttypes.h>
#include <mwpool/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <uthash.h>

#include "base/alloc.h"
#include "services/nats/link.h"
#include "services/nats/protocol.h"
#include "services/nats/unique.h"

#define HELD_BYTES_MAX (256 * MIB) /* for all streams */
#define MESSAGE_OVERHEAD 256
#define OWN_ERROR_MAX 256 /* our errors are shorter, and are sent whatever has gone wrong */
#define STREAM_TURN_BYTES (32 * KIB)
#define LOOP_TURN_BYTES (256 * KIB)

struct stream {
    struct unique token; /* which only its reader can know */
    enum body_format format;
    void *call; /* NULL once the router has answered */

    struct buf items;  /* each after its size, a size_t */
    struct buf answer; /* the encoded result or error; no item is added once there is one */
    bool answer_is_error;
    struct body body; /* while a message is written */
    bool is_writing, is_writing_item;
    bool is_over; /* the last message has gone */

    uint64_t published, acked, router_acked;
    bool wants_cancel, router_cancelled;

    bool has_turn;
    TAILQ_ENTRY(stream) turn;
    UT_hash_handle hh;
    char subject[];
};

static struct {
    const struct stream_ops *ops;
    char *inbox; /* an item's reply subject is this, a token, a dot and the item's number */
    struct stream *all;
    TAILQ_HEAD(, stream) turns;
    size_t held_bytes;
    ev_idle publisher;
} streams = {.turns = TAILQ_HEAD_INITIALIZER(streams.turns)};

static void tell_router(struct stream *stream)
{
    if (stream->call == NULL || stream->router_cancelled)
        return;
    if (stream->wants_cancel)
        stream->router_cancelled = streams.ops->cancel(stream->call);
    else if (stream->acked > stream->router_acked && streams.ops->ack(stream->call, stream->acked))
        stream->router_acked = stream->acked;
}

static void cancel(struct stream *stream)
{
    stream->wants_cancel = true;
    tell_router(stream);
}

static void take_turn(struct stream *stream)
{
    if (stream->has_turn)
        return;
    stream->has_turn = true;
    TAILQ_INSERT_TAIL(&streams.turns, stream, turn);
    ev_feed_event(mw_loop(), &streams.publisher, EV_IDLE);
}

static void set_answer(struct stream *stream, struct span value, bool is_error)
{
    buf_clear(&stream->answer);
    buf_append(&stream->answer, value.data, value.size);
    if (stream->answer.failed)
        abort(); /* as xmalloc would */
    stream->answer_is_error = is_error;
    take_turn(stream);
}

static void set_error(struct stream *stream, const struct wire_error *error)
{
    struct buf encoded = {0};

    error_pack(&encoded, error);
    if (encoded.failed)
        abort();
    set_answer(stream, buf_span(&encoded), true);
    buf_release(&encoded);
}

static void drop_unpublished(struct stream *stream)
{
    streams.held_bytes -= stream->items.size;
    buf_release(&stream->items);
    body_release(&stream->body);
    stream->is_writing = false;
}

/* Ends it with this error right after the last item that was published. */
static void cut(struct stream *stream, enum mw_code code, const char *message)
{
    drop_unpublished(stream);
    set_error(stream, &(struct wire_error){code, true, span_of(message)});
    cancel(stream);
}

static void destroy(struct stream *stream)
{
    drop_unpublished(stream);
    buf_release(&stream->answer);
    HASH_DELETE(hh, streams.all, stream);
    free(stream);
}

/* ---- What readers say ---- */

/* The stream of an item's reply subject, or NULL. */
static struct stream *find(const char *reply, uint64_t *number)
{
    const char *token = reply + strlen(streams.inbox);
    const size_t size = strcspn(token, ".");
    struct stream *stream;

    HASH_FIND(hh, streams.all, token, size, stream);
    *number = token[size] == '.' ? strtoull(token + size + 1, NULL, 10) : 0;
    return stream;
}

static void on_reply(natsMsg *message)
{
    uint64_t number;
    struct stream *stream = find(natsMsg_GetSubject(message), &number);

    if (stream == NULL || stream->is_over)
        return;
    if (natsMsg_IsNoResponders(message)) {
        cut(stream, MW_CANCELLED, "an item reached no reader");
    } else if (span_is(payload_of(message), STREAM_CANCEL)) {
        cancel(stream);
    } else if (number > stream->acked && number <= stream->published) {
        stream->acked = number;
        tell_router(stream);
    }
}

/* ---- A message that is over max_payload ---- */

static char *explain_too_large(bool is_item)
{
    return xasprintf("%s takes more than the %zu bytes that the NATS server's max_payload leaves",
                     is_item ? "the next item" : "the reply", link_max_payload());
}

static void describe(struct publication *what, enum body_format format)
{
    what->header = format != BODY_JSON ? HEADER_CONTENT_TYPE : NULL;
    what->header_text = format != BODY_JSON ? body_media_type(format) : NULL;
}

/* For when the limit was lowered meanwhile. Runs in the I/O thread. */
static void stand_in(struct publication *what, struct buf *data)
{
    const bool is_item = what->reply != NULL;
    char *message = explain_too_large(is_item);
    enum body_format format = BODY_JSON;
    struct body body = {0};

    if (what->header != NULL)
        (void)body_format_named(what->header_text, &format); /* we have named it */
    body_of_error(&body, format, &(struct wire_error){MW_TOO_LARGE, true, span_of(message)});
    *what =
        (struct publication){what->subject, .counter = HEADER_END, .count = what->count - is_item};
    describe(what, body.format);
    *data = body.bytes;
    free(message);
}

/* The stand-in was its last message. */
static void on_too_large(const struct publication *what)
{
    uint64_t number;
    struct stream *stream = what->reply != NULL ? find(what->reply, &number) : NULL;

    if (stream == NULL)
        return;
    cut(stream, MW_TOO_LARGE, "");
    stream->is_over = true;
}

/* ---- Publishing ---- */

static void start_item(struct stream *stream)
{
    const struct span item = buf_first(&stream->items);

    body_start_item(&stream->body, stream->format, item);
    buf_consume(&stream->items, buf_entry_size(item));
    streams.held_bytes -= buf_entry_size(item);
    if (stream->items.size == 0 && stream->items.room > STREAM_TURN_BYTES)
        buf_release(&stream->items);
}

static void start_message(struct stream *stream)
{
    struct message answer = {0};

    stream->is_writing = true;
    stream->is_writing_item = stream->items.size > 0;
    *(stream->answer_is_error ? &answer.error : &answer.result) = buf_span(&stream->answer);
    if (stream->is_writing_item)
        start_item(stream);
    else
        body_start(&stream->body, stream->format, &answer);
}

static void publish(struct stream *stream)
{
    /* An item that JSON cannot hold has become an error. */
    const bool is_item = stream->is_writing_item && !stream->body.is_error;
    struct publication what = {stream->subject, .counter = is_item ? HEADER_ITEM : HEADER_END,
                               .on_too_large = on_too_large, .stand_in = stand_in};
    char reply[sizeof(CANCEL_INBOX) + 2 * sizeof(struct unique) + sizeof("18446744073709551615")];

    stream->published += is_item;
    stream->is_writing = false;
    stream->is_over = !is_item;
    (void)snprintf(reply, sizeof(reply), "%s%s.%" PRIu64, streams.inbox, stream->token.text,
                   stream->published);
    what.reply = is_item ? reply : NULL;
    what.count = stream->published;
    describe(&what, stream->body.format);
    link_publish_buffer(&what, &stream->body.bytes);
    if (stream->is_over && stream->is_writing_item)
        cut(stream, MW_HANDLER, "");
}

/* Returns about how many bytes that took. */
static size_t write_piece(struct stream *stream)
{
    if (!stream->is_writing)
        start_message(stream);

    const bool is_whole = body_write(&stream->body);
    const size_t size = stream->body.bytes.size;
    const bool is_own_error = !stream->is_writing_item && size < OWN_ERROR_MAX;
    if (!is_own_error && !link_fits(size)) {
        char *message = explain_too_large(stream->is_writing_item);

        cut(stream, MW_TOO_LARGE, message);
        free(message);
    } else if (!is_own_error && stream->body.bytes.failed) {
        cut(stream, MW_OVERLOADED, "there is no memory for the stream's next message");
    } else if (is_whole) {
        publish(stream);
    }
    return (is_whole ? size : BODY_PIECE_BYTES) + MESSAGE_OVERHEAD;
}

static bool has_message(const struct stream *stream)
{
    return !stream->is_over &&
           (stream->is_writing || stream->items.size > 0 || stream->answer.size > 0);
}

static size_t give_turn(struct stream *stream)
{
    size_t work = 0;

    while (work < STREAM_TURN_BYTES && has_message(stream))
        work += write_piece(stream);
    TAILQ_REMOVE(&streams.turns, stream, turn);
    stream->has_turn = has_message(stream);
    if (stream->has_turn)
        TAILQ_INSERT_TAIL(&streams.turns, stream, turn);
    else if (stream->is_over && stream->call == NULL)
        destroy(stream);
    return work;
}

static bool can_publish(void)
{
    return !TAILQ_EMPTY(&streams.turns) && link_has_room();
}

static void give_turns(struct ev_loop *loop, ev_idle *watcher, int events UNUSED)
{
    for (size_t work = 0; work < LOOP_TURN_BYTES && can_publish();)
        work += give_turn(TAILQ_FIRST(&streams.turns));
    (can_publish() ? ev_idle_start : ev_idle_stop)(loop, watcher);
}

/* ---- What the router says ---- */

struct stream *stream_create(const char *subject, enum body_format format, void *call)
{
    struct stream *stream = xcalloc(1, sizeof(*stream) + strlen(subject) + 1);

    stream->token = unique_create();
    stream->format = format;
    stream->call = call;
    memcpy(stream->subject, subject, strlen(subject) + 1);
    HASH_ADD_STR(streams.all, token.text, stream);
    return stream;
}

void stream_add_item(struct stream *stream, struct span item)
{
    const size_t size = buf_entry_size(item);

    if (stream->answer.size > 0)
        return;
    if (streams.held_bytes > HELD_BYTES_MAX || !buf_push(&stream->items, item)) {
        cut(stream, MW_OVERLOADED, "too many items are waiting to be sent to NATS");
        return;
    }
    streams.held_bytes += size;
    take_turn(stream);
}

void stream_end(struct stream *stream, const struct message *answer)
{
    const bool is_error = answer->error.size > 0;

    stream->call = NULL;
    if (stream->answer.size == 0)
        set_answer(stream, is_error ? answer->error : answer->result, is_error);
    take_turn(stream);
}

void stream_fail(struct stream *stream, const struct wire_error *error)
{
    stream->call = NULL;
    if (stream->answer.size == 0)
        set_error(stream, error);
    take_turn(stream);
}

void stream_replies_open(const struct stream_ops *ops)
{
    streams.ops = ops;
    streams.inbox = xasprintf(CANCEL_INBOX "%s.", unique_create().text);
    link_listen(xasprintf("%s*.*", streams.inbox), on_reply);
    ev_idle_init(&streams.publisher, give_turns);
    ev_set_priority(&streams.publisher, EV_MAXPRI);
}

void stream_replies_close(void)
{
    while (!TAILQ_EMPTY(&streams.turns)) {
        struct stream *stream = TAILQ_FIRST(&streams.turns);

        if (stream->items.size > 0 && !link_has_room())
            cut(stream, MW_UNAVAILABLE, "the bridge is closing");
        (void)give_turn(stream);
    }
    ev_idle_stop(mw_loop(), &streams.publisher);
}

bool stream_replies_are_pending(void)
{
    return streams.all != NULL;
}

void stream_replies_review(void)
{
    for (struct stream *stream = streams.all; stream != NULL; stream = stream->hh.next)
        tell_router(stream);
    if (!TAILQ_EMPTY(&streams.turns))
        ev_feed_event(mw_loop(), &streams.publisher, EV_IDLE);
}
