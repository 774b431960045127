/* service.c: the connections that services open for their own. Each carries MessagePack-RPC, as a
 * stream does, but in records on the service's rings. What has been sent on one counts as unsent
 * until the service gives credit for it, so a slow reader congests only its own. */
#include "router/doors/service.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "wire/pack.h"

#define HELD_BYTES_MAX (64 * MIB) /* for all connections */

struct service_listener {
    struct listener listener;
    SLIST_ENTRY(service_listener) entry;
};

struct relayed_key {
    uint64_t worker;
    uint64_t number;
};

/* Once it has been cancelled it lasts until its notifications have run, perhaps past its worker. */
struct relayed {
    struct connection connection;
    struct relayed_key key;
    struct service_door *door;
    const struct listener *listener;
    bool closed;
    struct buf held; /* a costly call and those after it: each a size_t, and its record's body */
    TAILQ_ENTRY(relayed) deferred_entry;
    SLIST_ENTRY(relayed) closed_entry;
    UT_hash_handle hh;
};

static struct relayed *relayed_of(struct connection *connection)
{
    return CONTAINER_OF(connection, struct relayed, connection);
}

static uint64_t record_id(struct connection *connection, int64_t msgid)
{
    return door_id((uint32_t)relayed_of(connection)->key.number, msgid);
}

static void send_message(struct connection *connection, int64_t msgid, struct span head,
                         struct span tail)
{
    control_ring_send(worker_of(connection->carrier), RECORD_DOOR_MESSAGE,
                      record_id(connection, msgid), (struct span[]){head, tail}, 2);
    connection_set_unsent(connection, connection->unsent_bytes + head.size + tail.size);
}

/* Sends what has been packed into the door's buffer, followed by `tail`. */
static void send_packed(struct connection *connection, int64_t msgid, struct span tail)
{
    struct buf *head = &relayed_of(connection)->door->head;

    if (head->failed)
        worker_mark_corrupt(worker_of(connection->carrier), "lost an answer for want of memory");
    else
        send_message(connection, msgid, buf_span(head), tail);
    if (head->size > RECORD_INLINE_MAX)
        buf_release(head);
    buf_clear(head);
}

static void send_answer(struct connection *connection, const struct reply_to *to,
                        const struct wire_error *error, struct span result)
{
    struct relayed *relayed = relayed_of(connection);

    /* With no msgid it is about a faulty notification, and the service has nobody to tell. */
    if (to->msgid != NO_MSGID &&
        rpc_pack_answer(&relayed->door->head, relayed->listener, to, error, &result))
        send_packed(connection, to->msgid, result);
}

static void send_item(struct connection *connection, const struct reply_to *to, struct span item)
{
    message_pack_item_head(&relayed_of(connection)->door->head, to->msgid);
    send_packed(connection, NO_MSGID, item);
}

static void send_event(struct connection *connection, UNUSED struct span envelope,
                       const struct event *event)
{
    struct worker *worker = worker_of(connection->carrier);
    const uint64_t id = record_id(connection, NO_MSGID);

    if (worker->last_event == event->serial)
        control_ring_signal(worker, RECORD_DOOR_EVENT, id);
    else
        control_ring_send_event(worker, RECORD_DOOR_EVENT, id, event);
    worker->last_event = event->serial;
    connection_set_unsent(connection, connection->unsent_bytes + event->notification.size);
}

static void send_missed(struct connection *connection, UNUSED struct span envelope, uint64_t count)
{
    message_pack_notice(&relayed_of(connection)->door->head, "event.missed", count);
    send_packed(connection, NO_MSGID, NO_SPAN);
}

static void send_taken(struct connection *connection, const struct reply_to *to, uint64_t count)
{
    struct buf *head = &relayed_of(connection)->door->head;

    pack_array(head, 3);
    pack_uint(head, MESSAGE_NOTIFICATION);
    pack_text(head, STREAM_ACK);
    message_pack_ack_params(head, to->msgid, count);
    send_packed(connection, NO_MSGID, NO_SPAN);
}

static void drop_held(struct relayed *relayed)
{
    if (relayed->held.size > 0)
        TAILQ_REMOVE(&relayed->door->deferred, relayed, deferred_entry);
    relayed->door->held_bytes -= relayed->held.size;
    buf_release(&relayed->held);
}

static void settle(struct connection *connection)
{
    struct relayed *relayed = relayed_of(connection);

    if (connection->gone)
        drop_held(relayed);
    if (!connection->gone || connection->request_count > 0 || relayed->closed)
        return;
    relayed->closed = true;
    HASH_DELETE(hh, relayed->door->open, relayed);
    SLIST_INSERT_HEAD(&relayed->door->closed, relayed, closed_entry);
}

static const struct connection_ops relayed_ops = {
    send_answer, send_item, send_event, send_missed, settle, 4 * MIB, send_taken,
};

static struct listener *listener_served_by(const struct service_door *door, const char *pool)
{
    struct service_listener *each;

    SLIST_FOREACH (each, &door->listeners, entry)
        if (strcmp(each->listener.spec.service, pool) == 0)
            return &each->listener;
    return NULL;
}

struct listener *service_listen(struct service_door *door, const struct listener_spec *spec,
                                struct span body)
{
    struct service_listener *added = xcalloc(1, sizeof(*added));

    if (SLIST_EMPTY(&door->listeners))
        TAILQ_INIT(&door->deferred);
    listener_init(&added->listener, spec, body);
    SLIST_INSERT_HEAD(&door->listeners, added, entry);
    return &added->listener;
}

static void destroy_listener(struct service_door *door, struct service_listener *listener)
{
    SLIST_REMOVE(&door->listeners, listener, service_listener, entry);
    listener_release(&listener->listener);
    free(listener);
}

bool service_retire(struct service_door *door, const struct core *core, struct listener *listener)
{
    for (const struct worker *worker = core->workers; worker != NULL; worker = worker->hh.next)
        if (strcmp(worker->spec.pool, listener->spec.service) == 0)
            return false;
    for (const struct relayed *relayed = door->open; relayed != NULL; relayed = relayed->hh.next)
        if (relayed->listener == listener)
            return false;
    destroy_listener(door, CONTAINER_OF(listener, struct service_listener, listener));
    return true;
}

void service_note_ready(const struct service_door *door, struct worker *worker)
{
    const struct listener *listener = listener_served_by(door, worker->spec.pool);

    if (listener != NULL)
        worker->connection.event_access = &listener->access;
}

/* NULL if the worker may not open one. */
static struct relayed *open_relayed(struct service_door *door, struct worker *worker,
                                    struct relayed_key key)
{
    const struct listener *listener = listener_served_by(door, worker->spec.pool);

    if (listener == NULL || worker->connection.carried_count == DOOR_CONNECTIONS_MAX)
        return NULL;
    struct relayed *relayed = xmalloc(sizeof(*relayed));
    *relayed = (struct relayed){.key = key, .door = door, .listener = listener};
    connection_begin(&relayed->connection, worker_core(worker), &relayed_ops, &listener->access,
                     listener->spec.endpoint);
    connection_carry(&worker->connection, &relayed->connection);
    HASH_ADD(hh, door->open, key, sizeof(key), relayed);
    return relayed;
}

static bool read_call(struct relayed *relayed, struct span body, struct arrival *arrival)
{
    struct door_head head;

    *arrival = (struct arrival){&relayed->connection, relayed->listener, NO_SPAN, body};
    if (!records_take_head(&arrival->bytes, &head, sizeof(head)) ||
        head.caller_size > CALLER_NAME_MAX ||
        !records_take(&arrival->bytes, head.caller_size, &arrival->caller))
        return false;
    arrival->sender = head.composed ? SENDER_COMPOSED : SENDER_RELAYED;
    return true;
}

/* Takes a connection's first held call, and sends it to the back of the line if it has more. */
static void take_held(struct relayed *relayed)
{
    struct service_door *door = relayed->door;
    struct buf *held = &relayed->held;
    const struct span call = buf_first(held);
    struct arrival arrival;

    if (read_call(relayed, call, &arrival))
        rpc_take_framed(&arrival);
    buf_consume(held, buf_entry_size(call));
    door->held_bytes -= buf_entry_size(call);
    TAILQ_REMOVE(&door->deferred, relayed, deferred_entry);
    if (held->size > 0)
        TAILQ_INSERT_TAIL(&door->deferred, relayed, deferred_entry);
    else
        buf_release(held);
}

/* False if there is no room. */
static bool hold(struct relayed *relayed, struct span body)
{
    struct service_door *door = relayed->door;
    const size_t size = buf_entry_size(body);
    const bool is_first = relayed->held.size == 0;

    if (door->held_bytes + size > HELD_BYTES_MAX || !buf_push(&relayed->held, body))
        return false;
    if (is_first)
        TAILQ_INSERT_TAIL(&door->deferred, relayed, deferred_entry);
    door->held_bytes += size;
    return true;
}

/* All of a service's callers share its ring. While turns cost a lot, costly calls are taken out of
 * it and wait in line, so that the others can go past them. */
static bool take_call(struct relayed *relayed, struct span body)
{
    struct arrival arrival;

    if (!read_call(relayed, body, &arrival))
        return false;

    const bool waits = relayed->held.size > 0 ||
                       (relayed->door->is_busy && scan_whole(arrival.bytes, 0) == SCAN_DONE &&
                        rpc_is_costly(arrival.bytes));
    if (waits && hold(relayed, body))
        return true;
    if (relayed->held.size > 0)
        rpc_refuse(&arrival, MW_OVERLOADED, "too many of this caller's calls wait for their turn");
    else
        rpc_take_framed(&arrival);
    return true;
}

/* Credit is negative when the service has made more bytes of ours, as JSON does. */
static bool take_credit(struct connection *connection, struct span body)
{
    const int64_t unsent = (int64_t)connection->unsent_bytes;
    int64_t credit;

    if (!records_take_head(&body, &credit, sizeof(credit)))
        return false;
    connection_set_unsent(connection,
                          (size_t)(unsent - CLAMP(credit, -(int64_t)UINT32_MAX, unsent)));
    events_catch_up(connection);
    return true;
}

bool service_take_record(struct service_door *door, struct worker *worker,
                         const struct record *record)
{
    struct relayed_key key;
    struct relayed *relayed;

    memset(&key, 0, sizeof(key)); /* it is hashed as bytes */
    key.worker = worker->spec.worker;
    key.number = door_id_connection(record->id);
    HASH_FIND(hh, door->open, &key, sizeof(key), relayed);
    if (relayed == NULL && record->type != RECORD_DOOR_CALL)
        return true; /* the call that would have opened it could not be sent */
    if (relayed == NULL)
        relayed = open_relayed(door, worker, key);
    if (relayed == NULL || relayed->connection.gone)
        return false;
    if (record->type == RECORD_DOOR_CALL)
        return take_call(relayed, record->body);
    if (record->type == RECORD_DOOR_CREDIT)
        return take_credit(&relayed->connection, record->body);
    cancel_connection(&relayed->connection);
    settle(&relayed->connection);
    return true;
}

bool service_take_deferred(struct service_door *door, const struct core *core)
{
    const uint64_t effort = core->effort;

    while (!TAILQ_EMPTY(&door->deferred) && !core_wants_a_break(core, effort))
        take_held(TAILQ_FIRST(&door->deferred));
    door->is_busy = core_wants_a_break(core, door->earlier_effort);
    door->earlier_effort = core->effort;
    return !TAILQ_EMPTY(&door->deferred);
}

void service_flush(struct service_door *door)
{
    struct relayed *relayed;

    while ((relayed = SLIST_FIRST(&door->closed)) != NULL) {
        SLIST_REMOVE_HEAD(&door->closed, closed_entry);
        free(relayed);
    }
}

void service_release(struct service_door *door)
{
    service_flush(door);
    while (!SLIST_EMPTY(&door->listeners))
        destroy_listener(door, SLIST_FIRST(&door->listeners));
    buf_release(&door->head);
}
