/* door.c: a service's end of the connections that it opens in the router. Runs in its worker. */
#include "worker/door.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "worker/door_records.h"
#include "worker/outbox.h"
#include "worker/request.h"

/* How far the router's count of a connection's unsent bytes may be out before it is told. */
#define CREDIT_STEP ((int64_t)(64 * KIB))

/* How often it is told anyway, while a reader that is behind gets on: one that takes less than a
 * step in send_timeout must not pass for one that reads nothing. */
#define CREDIT_STEP_NS (20 * MILLISECOND)

struct mw_connection {
    uint32_t number;
    const struct mw_connection_ops *ops;
    void *context;
    bool known; /* to the router */
    size_t unsent;
    int64_t credit;  /* not yet given */
    int64_t told_ns; /* of its reader's progress */
    struct delivery loss;
    UT_hash_handle hh;
};

/* A message's bytes, which an event's connections share. */
struct message_bytes {
    size_t users;
    uint64_t shared;
    struct span bytes;
    struct record_storage storage;
    char copy[];
};

/* It names its connection by number, since that may be closed before it is delivered. */
struct arrival {
    struct delivery delivery;
    uint32_t number;
    struct message_bytes *body;
};

static struct mw_connection *connections;
static uint32_t last_number;
static struct message_bytes *last_event;
static uint64_t event_count;
static struct wire_error loss;
static struct buf packed;

static struct mw_connection *find(uint32_t number)
{
    struct mw_connection *connection;

    HASH_FIND(hh, connections, &number, sizeof(number), connection);
    return connection;
}

static void give_credit(struct mw_connection *connection, int64_t least)
{
    if (!connection->known || llabs(connection->credit) < least)
        return;
    outbox_send(RECORD_DOOR_CREDIT, door_id(connection->number, NO_MSGID),
                &HEAD_PART(connection->credit), 1);
    connection->credit = 0;
}

static struct message_bytes *bytes_create(struct record *record)
{
    const size_t copied = record->storage.bytes.data == NULL ? record->body.size : 0;
    struct message_bytes *body = xmalloc(sizeof(*body) + copied);

    *body = (struct message_bytes){.bytes = record->body, .storage = record->storage};
    record->storage = (struct record_storage){0};
    if (copied > 0)
        body->bytes.data = memcpy(body->copy, record->body.data, copied);
    return body;
}

static void bytes_drop(struct message_bytes *body)
{
    if (body == NULL || --body->users > 0)
        return;
    record_release(&(struct record){.storage = body->storage});
    free(body);
}

static void tell_loss(const struct mw_connection *connection, const struct wire_error *error)
{
    request_enter_callback(NULL);
    connection->ops->lost(connection->context, error);
    request_leave_callback();
}

static void hand_over(uint32_t number, const struct message_bytes *body)
{
    struct mw_connection *connection = find(number);
    struct message message;

    if (connection == NULL)
        return;
    if (body->bytes.size == 0) {
        tell_loss(connection, &(struct wire_error){
                                  .code = MW_OVERLOADED,
                                  .started = true,
                                  .message = span_of("an item could not be passed to the service"),
                              });
        return;
    }
    if (message_parse(body->bytes, &message) != NULL)
        runtime_check_channel(CHANNEL_CORRUPT);
    connection->credit += (int64_t)body->bytes.size;
    request_enter_callback(NULL);
    connection->ops->receive(connection->context, &message, body->shared);
    request_leave_callback();
    connection = find(number);
    if (connection != NULL)
        give_credit(connection, CREDIT_STEP);
}

static void deliver(struct delivery *delivery)
{
    struct arrival *arrival = CONTAINER_OF(delivery, struct arrival, delivery);

    hand_over(arrival->number, arrival->body);
    bytes_drop(arrival->body);
    free(arrival);
}

static void post(uint64_t id, struct message_bytes *body)
{
    struct arrival *arrival = xmalloc(sizeof(*arrival));

    *arrival = (struct arrival){{deliver}, door_id_connection(id), body};
    body->users++;
    inbox_post(&arrival->delivery);
}

void door_receive(struct record *record)
{
    if (record->type == RECORD_DOOR_MESSAGE) {
        post(record->id, bytes_create(record));
        return;
    }
    if (record->body.size > 0) {
        bytes_drop(last_event);
        last_event = bytes_create(record);
        last_event->users = 1;
        last_event->shared = ++event_count;
    }
    if (last_event == NULL)
        runtime_check_channel(CHANNEL_CORRUPT);
    else
        post(record->id, last_event);
}

void door_fail(uint64_t id, const char *why)
{
    const struct wire_error error = {.code = MW_OVERLOADED, .message = span_of(why)};
    struct buf answer = {0};

    if (door_id_msgid(id) == NO_MSGID)
        return;
    message_pack_failure(&answer, door_id_msgid(id), &error);
    if (answer.failed)
        abort(); /* as xmalloc would */
    post(id, bytes_create(&(struct record){.body = buf_span(&answer)}));
    buf_release(&answer);
}

static void deliver_loss(struct delivery *delivery)
{
    tell_loss(CONTAINER_OF(delivery, struct mw_connection, loss), &loss);
}

void door_lose_all(enum mw_code code, const char *why)
{
    if (loss.code != MW_OK)
        return;
    loss = (struct wire_error){.code = code, .started = true, .message = span_of(why)};
    for (struct mw_connection *each = connections; each != NULL; each = each->hh.next)
        inbox_post(&each->loss);
    bytes_drop(last_event);
    last_event = NULL;
    buf_release(&packed);
}

struct mw_connection *mw_connection_open(const struct mw_connection_ops *ops, void *context)
{
    if (HASH_COUNT(connections) == DOOR_CONNECTIONS_MAX)
        return NULL;
    do
        last_number = last_number % INT32_MAX + 1;
    while (find(last_number) != NULL);

    struct mw_connection *connection = xmalloc(sizeof(*connection));
    *connection = (struct mw_connection){last_number, ops, context, .loss.deliver = deliver_loss};
    HASH_ADD(hh, connections, number, sizeof(connection->number), connection);
    return connection;
}

static enum mw_code send_packed(struct mw_connection *connection, const struct mw_sender *sender,
                                int64_t msgid)
{
    const struct span caller = {sender->caller.data,
                                MIN(sender->caller.size, (size_t)CALLER_NAME_MAX)};
    const struct door_head head = {sender->composed, (uint32_t)caller.size};
    const struct span parts[] = {HEAD_PART(head), caller, buf_span(&packed)};

    if (packed.failed)
        return explain(MW_OVERLOADED, "there is no memory for the request");
    connection->known = true;
    return outbox_try(RECORD_DOOR_CALL, door_id(connection->number, msgid), parts, COUNT_OF(parts));
}

/* The request that fails if the message cannot be sent. */
static int64_t msgid_at_stake(const struct message *call)
{
    struct span item;
    int64_t msgid;

    if (call->kind == MESSAGE_REQUEST)
        return call->msgid;
    return message_read_item(call, &msgid, &item) ? msgid : NO_MSGID;
}

enum mw_code mw_connection_send(struct mw_connection *connection, const struct mw_sender *sender,
                                const struct message *call)
{
    if (loss.code != MW_OK)
        return explain(MW_UNAVAILABLE, "%s", loss.message.data);
    runtime_lock();
    message_pack_call(&packed, call);

    enum mw_code code = send_packed(connection, sender, msgid_at_stake(call));
    if (packed.size > RECORD_INLINE_MAX)
        buf_release(&packed);
    buf_clear(&packed);
    runtime_unlock();
    return code;
}

void mw_connection_set_unsent(struct mw_connection *connection, size_t bytes)
{
    const bool is_due = bytes < connection->unsent && bytes >= (size_t)CREDIT_STEP &&
                        clock_now_ns() - connection->told_ns >= CREDIT_STEP_NS;

    if (is_due)
        connection->told_ns = clock_now_ns();
    connection->credit += (int64_t)connection->unsent - (int64_t)bytes;
    connection->unsent = bytes;
    runtime_lock();
    give_credit(connection, is_due ? 1 : CREDIT_STEP);
    runtime_unlock();
}

void mw_connection_close(struct mw_connection *connection)
{
    if (connection == NULL)
        return;
    runtime_lock();
    if (connection->known)
        outbox_send(RECORD_DOOR_CLOSE, door_id(connection->number, NO_MSGID), NULL, 0);
    inbox_withdraw(&connection->loss);
    HASH_DELETE(hh, connections, connection);
    free(connection);
    runtime_unlock();
}
