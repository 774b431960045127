/* calls.c: the life cycle of a client's calls. Runs in libmwpool, under the client's lock. Owns
 * every call until calls_finish. */
#include "client/calls.h"

#include <assert.h>
#include <errno.h>

#include "base/clock.h"
#include "base/text.h"
#include "wire/pack.h"
#include "wire/read.h"

/* The server knows the deadline too, and its answer says more than ours could. */
#define GRACE_NS (250 * MILLISECOND)
/* Looking for expired calls visits them all, so it is not done more often than this. */
#define EXPIRY_RESOLUTION_NS (10 * MILLISECOND)
#define BATCH_SIZE (64 * KIB)

void calls_init(struct calls *calls, struct connection *connection)
{
    *calls = (struct calls){.connection = connection, .expiry_ns = NEVER};
    for (size_t state = 0; state < CALL_STATES; state++)
        TAILQ_INIT(&calls->lists[state]);
}

struct call *calls_find(struct calls *calls, uint32_t id)
{
    struct call *call;

    HASH_FIND_BYHASHVALUE(hh, calls->by_id, &id, sizeof id, id, call);
    return call;
}

static bool index_call(struct calls *calls, struct call *call)
{
    HASH_ADD_BYHASHVALUE(hh, calls->by_id, id, sizeof call->id, call->id, call);
    return call->hh.tbl != NULL;
}

static void unindex_call(struct calls *calls, struct call *call)
{
    assert(calls->by_id != NULL);
    HASH_DELETE(hh, calls->by_id, call);
}

uint32_t calls_next_id(struct calls *calls)
{
    do
        calls->last_id++;
    while (calls->last_id == 0 || calls_find(calls, calls->last_id) != NULL);
    return calls->last_id;
}

static void give_up_at(struct calls *calls, struct call *call, int64_t give_up_ns)
{
    call->give_up_ns = give_up_ns;
    calls->expiry_ns = MIN(calls->expiry_ns, give_up_ns);
}

static struct span copy_to(char **tail, struct span bytes)
{
    struct span copy = {*tail, bytes.size};

    if (bytes.size > 0)
        *tail = mempcpy(*tail, bytes.data, bytes.size);
    return copy;
}

struct call *calls_add(struct calls *calls, enum call_kind kind, const struct message *message,
                       int64_t deadline_ns)
{
    size_t size = message_call_size(message);
    struct call *call = malloc(sizeof *call + size);

    if (call == NULL)
        return NULL;
    *call = (struct call){
        .id = calls_next_id(calls),
        .kind = kind,
        .fail_fast = calls->connection->settings->fail_fast,
        .deadline_ns = deadline_ns,
        .size = size,
    };
    if (!index_call(calls, call)) {
        free(call);
        return NULL;
    }
    char *tail = (char *)(call + 1);
    call->message.kind = kind == CALL_NOTIFICATION ? MESSAGE_NOTIFICATION : MESSAGE_REQUEST;
    call->message.msgid = call->id;
    call->message.stream = call->message.acks = kind == CALL_STREAM;
    call->message.method = copy_to(&tail, message->method);
    call->message.params = copy_to(&tail, message->params);
    call->message.kwargs = copy_to(&tail, message->kwargs);
    call->message.meta = copy_to(&tail, message->meta);
    TAILQ_INSERT_TAIL(&calls->lists[CALL_QUEUED], call, link);
    calls->count++;
    calls->size += size;
    give_up_at(calls, call, deadline_ns);
    return call;
}

static void move_to(struct calls *calls, struct call *call, enum call_state state)
{
    TAILQ_REMOVE(&calls->lists[call->state], call, link);
    call->state = state;
    TAILQ_INSERT_TAIL(&calls->lists[state], call, link);
}

void calls_move_to_front(struct calls *calls, struct call *call)
{
    TAILQ_REMOVE(&calls->lists[call->state], call, link);
    call->state = CALL_QUEUED;
    TAILQ_INSERT_HEAD(&calls->lists[CALL_QUEUED], call, link);
    give_up_at(calls, call, call->deadline_ns);
}

struct mw_answer *calls_finish(struct calls *calls, struct call *call)
{
    struct mw_answer *answer = call->answer;

    if (call->kind == CALL_CALLBACK)
        TAILQ_REMOVE(&calls->lists[CALL_ENDED], call, link);
    if (call->kind == CALL_STREAM)
        unindex_call(calls, call);
    calls->count--;
    calls->size -= call->size;
    free(call);
    return answer;
}

/* The one place where a call ends. A notification that was written has no answer. */
static void end_call(struct calls *calls, struct call *call, struct mw_answer *answer)
{
    if (call->kind != CALL_STREAM)
        unindex_call(calls, call);
    call->answer = answer;
    if (call->kind == CALL_CALLBACK) {
        move_to(calls, call, CALL_ENDED);
        return;
    }
    TAILQ_REMOVE(&calls->lists[call->state], call, link);
    call->state = CALL_ENDED;
    if (call->kind == CALL_AWAITED)
        return;
    if (call->kind == CALL_NOTIFICATION && answer != NULL)
        calls->notification_lost = true;
    if (call->callback != NULL)
        call->callback(call->context, answer);
    if (call->kind != CALL_STREAM)
        mw_answer_free(calls_finish(calls, call));
}

static const char *server_name(const struct calls *calls)
{
    return calls->connection->settings->name.text;
}

static struct mw_answer *unreachable(const struct calls *calls, enum mw_code code)
{
    return answer_failure(code, false, "cannot reach a server at %s: %s", server_name(calls),
                          calls->connection->why.text);
}

static struct mw_answer *overdue(const struct calls *calls, const struct call *call)
{
    if (call->cancelled)
        return answer_failure(MW_CANCELLED, true, "the call was cancelled");
    if (call->state != CALL_QUEUED && call->open_ended)
        return answer_failure(MW_TIMEOUT, true, "the server at %s sent no item for %s",
                              server_name(calls),
                              text_duration(calls->connection->settings->timeout_ns).text);
    if (call->state != CALL_QUEUED)
        return answer_failure(MW_TIMEOUT, true, "the server at %s did not answer by the deadline",
                              server_name(calls));
    if (connection_transport(calls->connection) == NULL)
        return unreachable(calls, MW_TIMEOUT);
    return answer_failure(MW_TIMEOUT, false, "the deadline passed before the call could be sent");
}

static void stage(struct calls *calls, struct call *call, struct transport *transport,
                  int64_t now_ns)
{
    if (now_ns >= call->deadline_ns) {
        end_call(calls, call, overdue(calls, call));
        return;
    }
    if (call->kind != CALL_NOTIFICATION && !call->open_ended)
        call->message.timeout_ns = MAX(call->deadline_ns - now_ns, MILLISECOND);
    message_pack_call(&transport->out, &call->message);
    call->end_position = transport_position(transport);
    call->give_up_ns = call->deadline_ns + GRACE_NS;
    move_to(calls, call, CALL_STAGED);
}

static void note_written(struct calls *calls, uint64_t written)
{
    struct call *next;

    for (struct call *call = calls_first(calls, CALL_STAGED);
         call != NULL && call->end_position <= written; call = next) {
        next = TAILQ_NEXT(call, link);
        if (call->kind == CALL_NOTIFICATION) {
            calls->notification_position = call->end_position;
            end_call(calls, call, NULL);
        } else {
            move_to(calls, call, CALL_SENT);
        }
    }
}

void calls_write(struct calls *calls, int64_t now_ns)
{
    struct transport *transport = connection_transport(calls->connection);

    do {
        struct call *next;

        for (struct call *call = calls_first(calls, CALL_QUEUED);
             call != NULL && transport->out.size < BATCH_SIZE; call = next) {
            next = TAILQ_NEXT(call, link);
            stage(calls, call, transport, now_ns);
        }
        if (transport->out.failed)
            transport_end(transport, ENOMEM, "this client ran out of memory");
        if (transport->ended || transport->out.size == 0)
            return;
        transport->kind->write(transport);
        note_written(calls, transport->written);
    } while (transport->out.size == 0);
}

void calls_answer(struct calls *calls, const struct message *answer)
{
    struct call *call = calls_find(calls, (uint32_t)answer->msgid);

    if (call == NULL || !call_is_out(call) || call->kind == CALL_NOTIFICATION)
        return; /* we have given up on it already */
    calls->read_position = MAX(calls->read_position, call->end_position);
    if (member_is_true(answer->error, "closing"))
        calls->closing_position = call->end_position;
    end_call(calls, call, answer_create(answer->error, answer->result));
}

/* This goes straight into the buffer, which stays bounded because each call gets at most one. */
static void send_cancel(struct calls *calls, struct call *call)
{
    struct transport *transport = connection_transport(calls->connection);

    if (call->state == CALL_QUEUED || call->kind == CALL_NOTIFICATION || call->cancelled)
        return;
    message_pack_notice(&transport->out, "pool.cancel", call->id);
    calls->cancel_position = transport_position(transport);
    transport->busy = true;
}

void calls_cancel(struct calls *calls, struct call *call, int64_t now_ns)
{
    if (call->state == CALL_ENDED)
        return;
    if (call->state == CALL_QUEUED) {
        end_call(calls, call, answer_failure(MW_CANCELLED, false, "the call was cancelled"));
        return;
    }
    send_cancel(calls, call);
    call->cancelled = true;
    give_up_at(calls, call, MIN(call->give_up_ns, now_ns + GRACE_NS));
}

void calls_abandon(struct calls *calls, struct call *call, struct mw_answer *answer)
{
    if (call->state == CALL_ENDED) {
        mw_answer_free(answer);
        return;
    }
    send_cancel(calls, call);
    end_call(calls, call, answer);
}

void calls_hold_stream(struct calls *calls, struct call *call)
{
    calls->read_position = MAX(calls->read_position, call->end_position);
    if (call->open_ended && !call->cancelled)
        call->give_up_ns = NEVER;
}

void calls_await_item(struct calls *calls, struct call *call, int64_t now_ns)
{
    if (call->open_ended && !call->cancelled && call_is_out(call))
        give_up_at(calls, call, now_ns + calls->connection->settings->timeout_ns + GRACE_NS);
}

/* Straight into the buffer too: a server that reads no acks soon sends no more items to take. */
void calls_ack_stream(struct calls *calls, struct call *call, uint64_t taken)
{
    struct transport *transport = connection_transport(calls->connection);

    if (!call_is_out(call) || call->cancelled)
        return;
    pack_array(&transport->out, 3);
    pack_uint(&transport->out, MESSAGE_NOTIFICATION);
    pack_text(&transport->out, STREAM_ACK);
    message_pack_ack_params(&transport->out, call->id, taken);
    transport->busy = true;
}

/* Visits each call that has not ended. The visitor may end it. */
static void each_call(struct calls *calls, void (*visit)(struct calls *, struct call *, int64_t),
                      int64_t argument)
{
    for (int state = CALL_SENT; state >= CALL_QUEUED; state--) {
        struct call *next;

        for (struct call *call = calls_first(calls, state); call != NULL; call = next) {
            next = TAILQ_NEXT(call, link);
            visit(calls, call, argument);
        }
    }
}

static void expire_call(struct calls *calls, struct call *call, int64_t now_ns)
{
    if (now_ns < call->give_up_ns) {
        calls->expiry_ns =
            MIN(calls->expiry_ns, MAX(call->give_up_ns, now_ns + EXPIRY_RESOLUTION_NS));
        return;
    }
    send_cancel(calls, call); /* a server that reads it late would count its time afresh */
    end_call(calls, call, overdue(calls, call));
}

void calls_expire(struct calls *calls, int64_t now_ns)
{
    calls->expiry_ns = NEVER;
    each_call(calls, expire_call, now_ns);
}

static bool was_read(const struct calls *calls, const struct call *call)
{
    return call->state == CALL_SENT &&
           (calls->closing_position == 0 || call->end_position <= calls->closing_position);
}

static void disconnect_call(struct calls *calls, struct call *call, UNUSED int64_t unused)
{
    bool sent = was_read(calls, call);

    if (call->cancelled)
        end_call(calls, call, answer_failure(MW_CANCELLED, sent, "the call was cancelled"));
    else if (sent || call->this_connection)
        end_call(calls, call,
                 answer_failure(MW_DISCONNECTED, sent,
                                "the connection to %s ended before the answer came: %s",
                                server_name(calls), calls->connection->why.text));
}

void calls_disconnect(struct calls *calls)
{
    struct call *call;

    each_call(calls, disconnect_call, 0);
    while ((call = TAILQ_LAST(&calls->lists[CALL_STAGED], call_list)) != NULL)
        calls_move_to_front(calls, call);
    while ((call = TAILQ_LAST(&calls->lists[CALL_SENT], call_list)) != NULL)
        calls_move_to_front(calls, call);
    if (calls->notification_position > calls->read_position)
        calls->notification_lost = true;
    calls->read_position = 0;
    calls->notification_position = 0;
    calls->cancel_position = 0;
    calls->closing_position = 0;
}

static void fail_call_fast(struct calls *calls, struct call *call, UNUSED int64_t unused)
{
    if (call->fail_fast)
        end_call(calls, call, unreachable(calls, MW_DISCONNECTED));
}

void calls_fail_fast(struct calls *calls)
{
    each_call(calls, fail_call_fast, 0);
}

static void abort_call(struct calls *calls, struct call *call, int64_t notifications)
{
    if (call->kind == CALL_NOTIFICATION && !notifications)
        return;
    /* Closing may not cancel: over TCP it reads as a half-close. */
    if (call->kind != CALL_INTERNAL)
        send_cancel(calls, call);
    end_call(calls, call,
             answer_failure(MW_CANCELLED, call->state != CALL_QUEUED, "the client was closed"));
}

void calls_abort(struct calls *calls, bool notifications)
{
    each_call(calls, abort_call, notifications);
}

bool calls_unconfirmed(const struct calls *calls)
{
    return calls_first(calls, CALL_QUEUED) != NULL || calls_first(calls, CALL_STAGED) != NULL ||
           MAX(calls->notification_position, calls->cancel_position) > calls->read_position;
}
