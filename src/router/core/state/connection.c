/* connection.c: the books on a connection, whatever its door: its requests, the callers behind
 * them, and how far behind its reader is. */
#include <stdlib.h>

#include "base/alloc.h"
#include "router/core/state/state.h"

/* Little, so that a stream's reader is never far behind its handler, and its connection is not
 * congested for other calls. */
#define BACKED_UP_BYTES (512 * KIB)

enum {
    SPELLING_EFFORT = 5, /* of a byte */
};

void connection_begin(struct connection *connection, struct core *core,
                      const struct connection_ops *ops, const struct access *access,
                      const char *origin)
{
    *connection = (struct connection){.core = core, .ops = ops, .access = access, .origin = origin};
    connection->event_access = access;
    TAILQ_INIT(&connection->self.flows);
    TAILQ_INIT(&connection->requests);
    TAILQ_INIT(&connection->subscribers);
    TAILQ_INIT(&connection->parked);
}

void connection_carry(struct connection *carrier, struct connection *connection)
{
    connection->carrier = carrier;
    LIST_INSERT_HEAD(&carrier->carried, connection, carried_entry);
    carrier->carried_count++;
}

void connection_leave_carrier(struct connection *connection)
{
    if (connection->carrier == NULL)
        return;
    LIST_REMOVE(connection, carried_entry);
    connection->carrier->carried_count--;
    connection->carrier = NULL;
}

void connection_answer(struct connection *connection, const struct reply_to *to,
                       const struct wire_error *error, struct span result)
{
    struct wire_error told;

    connection->core->answered++;
    if (error != NULL && connection->access->hides_tracebacks) {
        told = *error;
        told.traceback = NO_SPAN;
        error = &told;
    }
    if (connection->gone || to->notification)
        return;
    /* So any method can be read as a stream. A site's short reply stays one message. */
    if (to->stream && connection->access->site == NULL && error == NULL &&
        !span_equal(result, ENCODED_NIL)) {
        connection->ops->item(connection, to, result);
        result = ENCODED_NIL;
    }
    connection->ops->answer(connection, to, error, result);
}

struct plain_outcome connection_spell_plainly(struct core *core, struct buf *out, struct span value,
                                              unsigned enclosing)
{
    const struct plain_outcome outcome =
        plain_spell(out, value, enclosing, core->settings.max_message);

    core->effort += outcome.work * SPELLING_EFFORT;
    return outcome;
}

static struct caller *use_caller(struct core *core, struct span name)
{
    struct named_caller *named;

    HASH_FIND(hh, core->callers, name.data, name.size, named);
    if (named == NULL) {
        named = xcalloc(1, sizeof(*named) + name.size);
        memcpy(named->name, name.data, name.size);
        TAILQ_INIT(&named->caller.flows);
        HASH_ADD_KEYPTR(hh, core->callers, named->name, name.size, named);
    }
    named->request_count++;
    return &named->caller;
}

static void drop_caller(struct core *core, struct caller *caller)
{
    struct named_caller *named = CONTAINER_OF(caller, struct named_caller, caller);

    if (--named->request_count > 0)
        return;
    HASH_DELETE(hh, core->callers, named);
    free(named);
}

/* Callers behind a ZeroMQ proxy are one connection, and only their envelopes tell their msgids
 * apart.
 */
static unsigned hash_call(int64_t msgid, struct span envelope)
{
    unsigned of_msgid, of_envelope;

    HASH_VALUE(&msgid, sizeof(msgid), of_msgid);
    HASH_VALUE(envelope.data, envelope.size, of_envelope);
    return of_msgid ^ of_envelope;
}

static void index_request(struct connection *connection, struct request *request)
{
    unsigned hash = hash_call(request->to.msgid, request->to.envelope);

    HASH_ADD_BYHASHVALUE(msgid_hh, connection->by_msgid, to.msgid, sizeof(request->to.msgid), hash,
                         request);
}

void connection_add_request(struct connection *connection, struct request *request,
                            struct span caller)
{
    request->connection = connection;
    request->caller = caller.size > 0 ? use_caller(connection->core, caller) : &connection->self;
    /* Notifications go first, so that a hang-up finds the calls to cancel at the tail. */
    if (request->to.notification)
        TAILQ_INSERT_HEAD(&connection->requests, request, connection_entry);
    else
        TAILQ_INSERT_TAIL(&connection->requests, request, connection_entry);
    if (connection->cancels && !request->to.notification)
        index_request(connection, request);
    connection->request_count++;
}

void connection_remove_request(struct request *request)
{
    struct connection *connection = request->connection;

    if (request->caller != &connection->self)
        drop_caller(connection->core, request->caller);
    request->connection = NULL;
    request->caller = NULL;
    TAILQ_REMOVE(&connection->requests, request, connection_entry);
    if (connection->by_msgid != NULL && !request->to.notification)
        HASH_DELETE(msgid_hh, connection->by_msgid, request);
    if (--connection->request_count == 0)
        connection->ops->settled(connection);
}

struct request *connection_find_request(struct connection *connection, int64_t msgid,
                                        struct span envelope)
{
    unsigned hash = hash_call(msgid, envelope);
    struct request *request;

    /* Most connections never cancel, and are spared the table. */
    if (!connection->cancels) {
        connection->cancels = true;
        TAILQ_FOREACH (request, &connection->requests, connection_entry)
            if (!request->to.notification)
                index_request(connection, request);
    }
    HASH_FIND_BYHASHVALUE(msgid_hh, connection->by_msgid, &msgid, sizeof(msgid), hash, request);
    return request != NULL && span_equal(request->to.envelope, envelope) ? request : NULL;
}

void connection_count_event(struct connection *connection, const struct event *event)
{
    const size_t copied = event->block == NULL ? event->notification.size : 0;

    connection->event_bytes += event->notification.size;
    connection->copied_bytes += copied;
    connection->core->copied_bytes += copied;
    connection->core->effort += copied;
}

static void follow_backlog(struct connection *connection, size_t bytes)
{
    struct core *core = connection->core;
    struct items *items;

    connection->backed_up = bytes > (connection->backed_up ? BACKED_UP_BYTES / 2 : BACKED_UP_BYTES);
    if (connection->backed_up &&
        (connection->congested || connection->sent_bytes < connection->review_mark))
        return;
    while ((items = LIST_FIRST(&connection->awaiting_room)) != NULL) {
        LIST_REMOVE(items, entry);
        items->awaited = NULL;
        items->moved_ns = core->now_ns;
        timer_hasten(&core->timers, &items->request->timer, core->now_ns);
    }
}

/* Events do not congest it, or whoever fires them could keep its requests from ever starting. */
void connection_set_unsent(struct connection *connection, size_t bytes)
{
    if (bytes < connection->unsent_bytes) {
        connection->drained_ns = connection->core->now_ns;
        connection->sent_bytes += connection->unsent_bytes - bytes;
    }
    connection->unsent_bytes = bytes;
    connection->event_bytes = MIN(connection->event_bytes, bytes);
    if (connection->copied_bytes > bytes) {
        connection->core->copied_bytes -= connection->copied_bytes - bytes;
        connection->copied_bytes = bytes;
    }
    if (connection->congested !=
        (bytes - connection->event_bytes > connection->ops->congested_bytes)) {
        connection->congested = !connection->congested;
        queue_follow_congestion(connection);
    }
    follow_backlog(connection, bytes - connection->event_bytes);
}
