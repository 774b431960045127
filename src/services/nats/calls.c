/* calls.c: turn each NATS request into a call to the router, and its answer into one reply. Runs in
 * the bridge.
 *
 * Converting a large payload or reply takes long, so callers take turns at it, a piece each. A
 * caller's own calls still reach the router in the order in which they came. Each has a connection
 * there, so one whose answers pile up pauses no calls but its own. */
#include "services/nats/calls.h"

#include <ev.h>
#include <mwpool/worker.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "services/common/catalog.h"
#include "services/nats/group.h"
#include "services/nats/headers.h"
#include "services/nats/protocol.h"
#include "services/nats/pulse.h"
#include "services/nats/settings.h"
#include "services/nats/stream_replies.h"
#include "services/nats/subjects.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "worker/door.h"

/* For all callers; one alone gets half. */
#define CALLS_MAX ((size_t)16384)
#define CALL_BYTES_MAX (512 * MIB)
/* Past so many bytes of answers to convert, no more are read until the last is done. */
#define ANSWER_BYTES_MAX (64 * MIB)
#define PIECE_OVERHEAD 256
#define LOOP_TURN_BYTES (256 * KIB)
#define BACKLOG_NS (500 * MILLISECOND)

/* It lasts until a review finds it with no call, so that one call after another share it. */
struct caller {
    struct mw_connection *connection;
    size_t answer_bytes;           /* that are yet to be converted */
    size_t count, bytes;           /* of its calls */
    TAILQ_HEAD(, call) converting; /* it has a turn while there are any */
    TAILQ_ENTRY(caller) turn;
    UT_hash_handle hh;
    char name[];
};

enum call_state {
    CALL_READING,
    CALL_SENT,
    CALL_WRITING,
};

struct call {
    uint32_t msgid;
    enum call_state state;
    struct caller *caller;
    size_t size; /* of its payload */
    int64_t arrived_ns, sent_ns;
    struct pulse pulse;
    struct headers headers;
    struct stream *stream; /* if it has asked for one, that takes its items and its answer */
    struct pool *pool;     /* or NULL */
    int64_t weight;

    natsMsg *message; /* while it is read */
    struct span unread, kwargs;
    struct body_reader reader;
    size_t answer_size; /* while it is written */
    struct body body;

    TAILQ_ENTRY(call) in_converting;
    UT_hash_handle hh;
    char reply[]; /* the subject; empty if nobody waits */
};

static struct {
    struct call *all; /* by msgid */
    struct caller *callers;
    TAILQ_HEAD(, caller) turns;
    size_t bytes, answer_bytes;
    uint32_t last_msgid;
    ev_idle converter;
} calls = {.turns = TAILQ_HEAD_INITIALIZER(calls.turns)};

static struct call *find(uint32_t msgid)
{
    struct call *call;

    HASH_FIND(hh, calls.all, &msgid, sizeof(msgid), call);
    return call;
}

/* A reply goes ahead of its caller's payloads, since its work is done and its deadline near. */
static void start_converting(struct call *call, enum call_state state)
{
    struct caller *caller = call->caller;

    call->state = state;
    if (TAILQ_EMPTY(&caller->converting))
        TAILQ_INSERT_TAIL(&calls.turns, caller, turn);
    if (state == CALL_WRITING)
        TAILQ_INSERT_HEAD(&caller->converting, call, in_converting);
    else
        TAILQ_INSERT_TAIL(&caller->converting, call, in_converting);
    ev_feed_event(mw_loop(), &calls.converter, EV_IDLE);
}

static void stop_converting(struct call *call)
{
    if (call->state == CALL_SENT)
        return;
    call->state = CALL_SENT;
    TAILQ_REMOVE(&call->caller->converting, call, in_converting);
    if (TAILQ_EMPTY(&call->caller->converting))
        TAILQ_REMOVE(&calls.turns, call->caller, turn);
    natsMsg_Destroy(call->message);
    call->message = NULL;
    body_reader_release(&call->reader);
    buf_release(&call->headers.meta);
}

static void set_answer_size(struct call *call, size_t size)
{
    struct caller *caller = call->caller;

    if (size == call->answer_size)
        return;
    calls.answer_bytes += size - call->answer_size;
    caller->answer_bytes += size - call->answer_size;
    call->answer_size = size;
    mw_connection_set_unsent(caller->connection, caller->answer_bytes);
}

static void destroy(struct call *call)
{
    pulse_stop(&call->pulse);
    stop_converting(call);
    set_answer_size(call, 0);
    body_release(&call->body);
    HASH_DELETE(hh, calls.all, call);
    calls.bytes -= call->size;
    call->caller->bytes -= call->size;
    call->caller->count--;
    free(call);
}

static void send_body(const char *subject, struct body *body,
                      void (*on_too_large)(const struct publication *))
{
    const char *type = body->format != BODY_JSON ? body_media_type(body->format) : NULL;

    if (subject[0] != '\0')
        link_publish_buffer(&(struct publication){subject, NULL, type ? HEADER_CONTENT_TYPE : NULL,
                                                  type, .on_too_large = on_too_large},
                            &body->bytes);
}

static void send_too_large(const char *subject, enum body_format format)
{
    char *message = xasprintf("the reply takes more than the %zu bytes that the NATS server's "
                              "max_payload leaves",
                              link_max_payload());
    struct body body = {0};

    body_of_error(&body, format, &(struct wire_error){MW_TOO_LARGE, true, span_of(message)});
    send_body(subject, &body, NULL);
    body_release(&body);
    free(message);
}

static void on_too_large(const struct publication *reply)
{
    enum body_format format = BODY_JSON;

    if (reply->header != NULL)
        (void)body_format_named(reply->header_text, &format); /* we have named it */
    send_too_large(reply->subject, format);
}

static void finish(struct call *call)
{
    send_body(call->reply, &call->body, on_too_large);
    destroy(call);
}

static void fail(struct call *call, enum mw_code code, bool started, struct span message)
{
    const struct wire_error error = {code, started, message};

    if (call->stream != NULL) {
        stream_fail(call->stream, &error);
        destroy(call);
        return;
    }
    body_of_error(&call->body, call->headers.format, &error);
    finish(call);
}

/* ---- From the answer to the reply ---- */

/* False if that was the end of the call. */
static bool write_piece(struct call *call)
{
    const bool is_whole = body_write(&call->body);

    if (!link_fits(call->body.bytes.size)) {
        send_too_large(call->reply, call->headers.format);
        destroy(call);
    } else if (call->body.bytes.failed) {
        fail(call, MW_OVERLOADED, true, span_of("there is no memory for the reply"));
    } else if (is_whole) {
        finish(call);
    } else {
        return true;
    }
    return false;
}

static void write_rest(struct call *call)
{
    while (write_piece(call)) {
    }
}

static void take_answer(const struct message *answer)
{
    struct call *call = find((uint32_t)answer->msgid);

    if (call == NULL || call->state != CALL_SENT)
        return;
    if (call->stream != NULL) {
        stream_end(call->stream, answer);
        destroy(call);
        return;
    }
    if (call->reply[0] != '\0')
        body_start(&call->body, call->headers.format, answer);
    if (call->body.source.size == 0 || calls.answer_bytes > ANSWER_BYTES_MAX) {
        write_rest(call);
        return;
    }
    set_answer_size(call, call->body.source.size);
    start_converting(call, CALL_WRITING);
}

static void on_message(void *context UNUSED, const struct message *message, uint64_t shared UNUSED)
{
    int64_t msgid;
    struct span item;

    if (message->kind == MESSAGE_ANSWER) {
        take_answer(message);
    } else if (message_read_item(message, &msgid, &item)) {
        const struct call *call = find((uint32_t)msgid);

        if (call != NULL && call->stream != NULL)
            stream_add_item(call->stream, item);
    }
}

/* Those of one caller, or all if it is NULL. */
static void end_calls(const struct caller *caller, const struct wire_error *error)
{
    struct call *call, *next;

    HASH_ITER (hh, calls.all, call, next) {
        if (caller != NULL && call->caller != caller)
            continue;
        if (call->state == CALL_WRITING)
            write_rest(call);
        else
            fail(call, error->code, call->state == CALL_SENT && error->started, error->message);
    }
}

static void forget_caller(struct caller *caller)
{
    mw_connection_close(caller->connection);
    HASH_DELETE(hh, calls.callers, caller);
    free(caller);
}

/* With MW_OVERLOADED only this connection is lost; otherwise the router is. */
static void on_lost(void *caller, const struct wire_error *error)
{
    if (error->code == MW_OVERLOADED) {
        end_calls(caller, error);
        forget_caller(caller);
        return;
    }
    group_leave();
    end_calls(NULL, error);
}

/* ---- From the request to the call ---- */

static const char *method_name(const struct call *call)
{
    return natsMsg_GetSubject(call->message) + strlen(settings.prefix) + 1;
}

static void send_call(struct call *call)
{
    const char *name = method_name(call);
    const struct method *method = catalog_method(name);
    const int64_t timeout_ns = call->headers.timeout_ns;

    call->sent_ns = clock_now_ns();

    const struct message request = {
        .kind = MESSAGE_REQUEST,
        .msgid = call->msgid,
        .method = span_of(name),
        .params = buf_span(&call->reader.params),
        .kwargs = call->kwargs,
        .typed = call->headers.typed,
        .stream = call->stream != NULL,
        .acks = call->stream != NULL,
        .meta = buf_span(&call->headers.meta),
        .timeout_ns = timeout_ns > 0 ? MAX(call->arrived_ns + timeout_ns - call->sent_ns, 1) : 0,
    };
    const enum mw_code code = mw_connection_send(
        call->caller->connection, &(struct mw_sender){span_of(call->caller->name)}, &request);
    if (code != MW_OK) {
        fail(call, code, false, span_of(mw_last_error()));
        return;
    }
    if (method != NULL) {
        call->pool = method->pool;
        call->weight = method->weight;
    }
    stop_converting(call);
}

static void read_piece(struct call *call, size_t size)
{
    enum mw_code code = body_read(&call->reader, (struct span){call->unread.data, size});

    call->unread = span_after(call->unread, size);
    if (code == MW_OK && call->unread.size > 0)
        return;
    if (code == MW_OK)
        code = body_read_end(&call->reader);
    if (code == MW_OK)
        send_call(call);
    else
        fail(call, code, false, buf_span(&call->reader.why));
}

static void convert(struct ev_loop *loop, ev_idle *watcher, int events UNUSED)
{
    for (size_t work = 0; work < LOOP_TURN_BYTES && !TAILQ_EMPTY(&calls.turns);) {
        struct caller *caller = TAILQ_FIRST(&calls.turns);
        struct call *call = TAILQ_FIRST(&caller->converting);
        const bool reads = call->state == CALL_READING;
        const size_t size = reads ? MIN(call->unread.size, BODY_PIECE_BYTES) : BODY_PIECE_BYTES;

        TAILQ_REMOVE(&calls.turns, caller, turn);
        TAILQ_INSERT_TAIL(&calls.turns, caller, turn);
        if (reads)
            read_piece(call, size);
        else
            write_piece(call);
        work += size + PIECE_OVERHEAD;
    }
    (TAILQ_EMPTY(&calls.turns) ? ev_idle_stop : ev_idle_start)(loop, watcher);
}

static struct caller *caller_for(const char *reply)
{
    static const struct mw_connection_ops ops = {on_message, on_lost};
    const struct span name = subject_caller(reply, CALLER_NAME_MAX);
    struct caller *caller;

    HASH_FIND(hh, calls.callers, name.data, name.size, caller);
    if (caller == NULL) {
        caller = xcalloc(1, sizeof(*caller) + name.size + 1);
        memcpy(caller->name, name.data, name.size);
        caller->connection = mw_connection_open(&ops, caller);
        TAILQ_INIT(&caller->converting);
        HASH_ADD_KEYPTR(hh, calls.callers, caller->name, name.size, caller);
    }
    return caller;
}

static void forget_idle_callers(void)
{
    struct caller *caller, *next;

    HASH_ITER (hh, calls.callers, caller, next)
        if (caller->count == 0)
            forget_caller(caller);
}

static struct call *call_create(natsMsg *message)
{
    const char *reply = natsMsg_GetReply(message);

    /* Subjects under "$" are the server's API, where a reply would be a command in our name. */
    if (reply == NULL || reply[0] == '$')
        reply = "";

    struct call *call = xcalloc(1, sizeof(*call) + strlen(reply) + 1);
    memcpy(call->reply, reply, strlen(reply) + 1);
    do
        call->msgid = ++calls.last_msgid;
    while (find(call->msgid) != NULL);
    HASH_ADD(hh, calls.all, msgid, sizeof(call->msgid), call);
    call->message = message;
    call->size = payload_of(message).size;
    call->arrived_ns = clock_now_ns();
    call->caller = caller_for(reply);
    call->caller->count++;
    call->caller->bytes += call->size;
    calls.bytes += call->size;
    start_converting(call, CALL_READING);
    return call;
}

/* A caller may hold as much as is still free, so whoever fills the bridge is the first to be
 * refused, and leaves room for the next. */
static bool holds_too_much(const struct caller *caller)
{
    return caller->connection == NULL || caller->count + HASH_COUNT(calls.all) > CALLS_MAX ||
           caller->bytes + calls.bytes > CALL_BYTES_MAX;
}

/* NULL, or what is wrong. */
static const char *split_payload(struct call *call)
{
    const struct span payload = payload_of(call->message);

    call->unread = call->kwargs = payload;
    if (!call->headers.has_kwargs || !read_value(&call->kwargs, &call->unread))
        call->kwargs = (struct span){0};
    return call->kwargs.size == 0 || scan_whole(call->kwargs, 2) == SCAN_DONE
               ? NULL
               : "with " HEADER_KWARGS ", one MessagePack map follows the parameters";
}

/* Releases `params`. False if it could not be sent. */
static bool notify(const struct call *call, const char *method, struct buf *params)
{
    const struct mw_sender sender = {span_of(call->caller->name), .composed = true};
    const struct message notice = {
        .kind = MESSAGE_NOTIFICATION, .method = span_of(method), .params = buf_span(params)};
    const bool is_sent =
        !params->failed && mw_connection_send(call->caller->connection, &sender, &notice) == MW_OK;

    buf_release(params);
    return is_sent;
}

static bool send_ack(void *context, uint64_t taken)
{
    const struct call *call = context;
    struct buf params = {0};

    message_pack_ack_params(&params, call->msgid, taken);
    return notify(call, STREAM_ACK, &params);
}

/* The router answers it, as it does any other. */
static bool send_cancel(void *context)
{
    const struct call *call = context;
    struct buf params = {0};

    pack_array(&params, 1);
    pack_uint(&params, call->msgid);
    return notify(call, "pool.cancel", &params);
}

static void cancel(struct pulse *pulse)
{
    struct call *call = CONTAINER_OF(pulse, struct call, pulse);

    if (call->state == CALL_READING)
        fail(call, MW_CANCELLED, false, span_of("the caller gave up"));
    else
        (void)send_cancel(call); /* if this fails, the next pulse brings us here again */
}

/* With an empty reply that has this header, or none. */
static void dismiss(struct call *call, const char *header)
{
    if (call->reply[0] != '\0')
        link_publish(&(struct publication){call->reply, NULL, header, header ? "1" : NULL});
    destroy(call);
}

static void admit(struct call *call, const char *fault)
{
    const struct headers *headers = &call->headers;
    const bool is_awaited = call->reply[0] != '\0';

    if (headers->wants_stream && is_awaited)
        call->stream = stream_create(call->reply, headers->format, call);
    if (fault != NULL)
        fail(call, MW_BAD_REQUEST, false, span_of(fault));
    else if (holds_too_much(call->caller))
        fail(call, MW_OVERLOADED, false, span_of("this caller has too many NATS calls unanswered"));
    else if (headers->wants_pulses && is_awaited)
        pulse_start(&call->pulse, call->reply, headers->may_cancel, call->arrived_ns);
}

void calls_receive(natsMsg *message)
{
    struct call *call = call_create(message);
    const char *fault = headers_read(message, &call->headers);
    const struct headers *headers = &call->headers;

    call->reader = (struct body_reader){headers->format, mw_setting("max_message").via.u64};
    if (fault == NULL)
        fault = split_payload(call);
    if (headers->prober_load > 0 && group_relieve(method_name(call), headers->prober_load))
        dismiss(call, NULL);
    else if (fault == NULL && headers->would_resend && !group_can_start(method_name(call)))
        dismiss(call, HEADER_RESEND);
    else
        admit(call, fault);
    group_watch_closely();
}

void calls_open(void)
{
    static const struct stream_ops ops = {send_ack, send_cancel};

    pulse_open(cancel);
    stream_replies_open(&ops);
    ev_idle_init(&calls.converter, convert);
    ev_set_priority(&calls.converter, EV_MAXPRI);
}

void calls_close(void)
{
    on_lost(NULL, &(struct wire_error){MW_UNAVAILABLE, true, span_of("the bridge is closing")});
    ev_idle_stop(mw_loop(), &calls.converter);
    stream_replies_close();
    forget_idle_callers();
}

bool calls_are_pending(void)
{
    return calls.all != NULL || stream_replies_are_pending();
}

/* Callers take turns, so a call's age does not say whether it has started. But if the old calls are
 * more than their pool can run at once, then some of them have not. */
void calls_review(void)
{
    const int64_t now_ns = clock_now_ns();
    struct call *call, *next;

    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next)
        pool->call_load = 0;
    HASH_ITER (hh, calls.all, call, next) {
        pulse_tick(&call->pulse, now_ns);
        if (call->state == CALL_SENT && call->pool != NULL && now_ns - call->sent_ns > BACKLOG_NS)
            call->pool->call_load += call->weight;
        if (call->state == CALL_READING && call->headers.timeout_ns > 0 &&
            now_ns - call->arrived_ns >= call->headers.timeout_ns)
            fail(call, MW_TIMEOUT, false,
                 span_of("the deadline passed while the payload was read"));
    }
    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next)
        pool->has_backlog = pool->call_load > POOL_FULL;
    stream_replies_review();
    forget_idle_callers();
}
