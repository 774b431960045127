/* control_ring.c: write to a worker's control ring. What does not fit waits in a backlog, in
 * order. Events stop at the subscriber's limit and answers pause the worker's queued calls, so
 * only a worker that calls without ever reading can fill it; that one is taken to be broken. */
#include "router/core/state/state.h"

#define BACKLOG_SLACK_BYTES (256 * MIB)

struct waiting_record {
    uint32_t type;
    uint64_t id;
    size_t size;
    struct block *block; /* its body; or NULL, and `size` bytes follow */
};

/* A large record can fail for want of memory or descriptors. A small one then tells the loss. */
static enum channel_result put_apology(struct worker *worker, uint32_t type, uint64_t id)
{
    const struct wire_error error = {
        .code = MW_OVERLOADED,
        .started = true,
        .message = span_of("the answer could not be passed to the worker"),
    };
    struct buf body = {0};

    if (type == RECORD_EVENT)
        return channel_put(worker->channel, RING_CONTROL, RECORD_MISSED, 1, NULL, 0);
    if (type == RECORD_CALLER_ITEM ||
        (type == RECORD_DOOR_MESSAGE && door_id_msgid(id) == NO_MSGID))
        return channel_put(worker->channel, RING_CONTROL, type, id, NULL, 0);
    if (type == RECORD_CALL_RESULT || type == RECORD_CALL_ITEM)
        type = RECORD_CALL_ERROR;
    if (type == RECORD_DOOR_EVENT)
        message_pack_notice(&body, "event.missed", 1);
    else if (type == RECORD_DOOR_MESSAGE)
        message_pack_failure(&body, door_id_msgid(id), &error);
    else
        error_pack(&body, &error);
    const struct span part = buf_span(&body);
    enum channel_result result = channel_put(worker->channel, RING_CONTROL, type, id, &part, 1);
    buf_release(&body);
    return result;
}

/* False if the record has to wait. */
static bool is_put(struct worker *worker, uint32_t type, uint64_t id, enum channel_result result)
{
    if (result == CHANNEL_FAILED)
        result = put_apology(worker, type, id);
    if (result == CHANNEL_CORRUPT)
        worker_mark_corrupt(worker, "moved a ring's cursor out of range");
    return result != CHANNEL_AGAIN;
}

static bool put(struct worker *worker, uint32_t type, uint64_t id, const struct span *parts,
                size_t count)
{
    return is_put(worker, type, id,
                  channel_put(worker->channel, RING_CONTROL, type, id, parts, count));
}

static void note_backlog(struct worker *worker)
{
    connection_set_unsent(&worker->connection,
                          worker->control_backlog.size + worker->control_shared_bytes);
}

static void keep(struct worker *worker, struct waiting_record waiting, const struct span *parts,
                 size_t count)
{
    struct connection *connection = &worker->connection;
    struct buf *backlog = &worker->control_backlog;

    for (size_t i = 0; i < count; i++)
        waiting.size += parts[i].size;
    const bool overflows = connection->unsent_bytes > connection->event_bytes +
                                                          connection->core->settings.max_message +
                                                          BACKLOG_SLACK_BYTES;
    if (overflows || buf_reserve(backlog, sizeof(waiting) + waiting.size) == NULL) {
        worker_mark_corrupt(worker, "makes calls and does not read their answers");
        return;
    }
    buf_append(backlog, &waiting, sizeof(waiting));
    for (size_t i = 0; i < count; i++)
        buf_append(backlog, parts[i].data, parts[i].size);

    const size_t shared = waiting.block != NULL ? block_hold(waiting.block)->bytes.size : 0;
    worker->control_shared_bytes += shared;
    /* The core has counted it only for the connection that this one carries. */
    if (waiting.type == RECORD_DOOR_EVENT)
        connection->event_bytes += sizeof(waiting) + waiting.size + shared;
    note_backlog(worker);
}

static bool is_listening(const struct worker *worker)
{
    return !worker->corrupt && worker->state != WORKER_DYING;
}

void control_ring_send(struct worker *worker, enum record_type type, uint64_t id,
                       const struct span *parts, size_t count)
{
    if (!is_listening(worker))
        return;
    worker_activate(worker);
    if (worker->control_backlog.size > 0 || !put(worker, type, id, parts, count))
        keep(worker, (struct waiting_record){type, id}, parts, count);
}

void control_ring_signal(struct worker *worker, enum record_type type, uint64_t id)
{
    control_ring_send(worker, type, id, NULL, 0);
}

void control_ring_send_event(struct worker *worker, enum record_type type, uint64_t id,
                             const struct event *event)
{
    if (!is_listening(worker))
        return;
    worker_activate(worker);
    worker_core(worker)->effort += event->notification.size;
    if (worker->control_backlog.size > 0 ||
        !is_put(worker, type, id,
                channel_put_shared(worker->channel, RING_CONTROL, type, id, event->notification,
                                   event->memfd)))
        keep(worker, (struct waiting_record){type, id, 0, event->block}, &event->notification,
             event->block == NULL ? 1 : 0);
}

static struct waiting_record first_waiting(const struct worker *worker)
{
    struct waiting_record waiting;

    memcpy(&waiting, worker->control_backlog.data, sizeof(waiting));
    return waiting;
}

static void drop_first(struct worker *worker)
{
    struct waiting_record waiting = first_waiting(worker);

    if (waiting.block != NULL)
        worker->control_shared_bytes -= waiting.block->bytes.size;
    block_release(&waiting.block);
    buf_consume(&worker->control_backlog, sizeof(waiting) + waiting.size);
}

void control_ring_flush(struct worker *worker)
{
    struct buf *backlog = &worker->control_backlog;

    if (backlog->size == 0 || worker->connection.gone)
        return;
    while (backlog->size > 0 && !worker->corrupt) {
        const struct waiting_record waiting = first_waiting(worker);
        const struct span body = waiting.block != NULL
                                     ? buf_span(&waiting.block->bytes)
                                     : (struct span){backlog->data + sizeof(waiting), waiting.size};

        if (!put(worker, waiting.type, waiting.id, &body, 1))
            break;
        drop_first(worker);
    }
    if (backlog->size == 0)
        buf_release(backlog);
    note_backlog(worker);
    events_catch_up(&worker->connection);
}

void control_ring_release(struct worker *worker)
{
    while (worker->control_backlog.size > 0)
        drop_first(worker);
    buf_release(&worker->control_backlog);
}

static void send_answer(struct connection *connection, const struct reply_to *to,
                        const struct wire_error *error, struct span result)
{
    struct buf map = {0};

    if (error != NULL) {
        error_pack(&map, error);
        result = buf_span(&map);
    }
    control_ring_send(worker_of(connection), error != NULL ? RECORD_CALL_ERROR : RECORD_CALL_RESULT,
                      (uint64_t)to->msgid, &result, 1);
    buf_release(&map);
}

static void send_item(struct connection *connection, const struct reply_to *to, struct span item)
{
    control_ring_send(worker_of(connection), RECORD_CALL_ITEM, (uint64_t)to->msgid, &item, 1);
}

static void send_event(struct connection *connection, UNUSED struct span envelope,
                       const struct event *event)
{
    control_ring_send_event(worker_of(connection), RECORD_EVENT, 0, event);
}

static void send_missed(struct connection *connection, UNUSED struct span envelope, uint64_t count)
{
    control_ring_signal(worker_of(connection), RECORD_MISSED, count);
}

static void ignore_settled(UNUSED struct connection *connection)
{
}

const struct connection_ops control_ring_ops = {
    send_answer, send_item, send_event, send_missed, ignore_settled, 16 * MIB,
};
