/* items.c: pass a stream's items on, and pace its handler. An item never waits here: it goes to its
 * connection at once. A reader that is behind is felt as credit that the handler does not get. */
#include <stdlib.h>

#include "base/alloc.h"
#include "router/core/state/state.h"
#include "wire/ack.h"
#include "wire/web.h"

/* A door stops reading at one window, but may have read some messages beyond it. */
#define INBOUND_BYTES_MAX (4 * ACK_WINDOW_BYTES)

/* Of all callers' items, for a worker that does not empty its ring. Well short of the backlog at
 * which that would be taken for broken. */
#define INBOUND_BACKLOG_MAX (128 * MIB)

static bool declares_length(struct span item)
{
    struct web_piece piece;
    struct span name, value;

    if (!web_read_piece(item, &piece) || piece.kind != WEB_PIECE_HEAD)
        return false;
    while (web_next_field(&piece.fields, &name, &value))
        if (web_word_is(name, "content-length"))
            return true;
    return false;
}

static struct items *begin(struct request *request, struct span first)
{
    struct core *core = request->connection->core;

    request->items = xcalloc(1, sizeof(*request->items));
    request->items->request = request;
    request->items->credit = ITEM_CREDIT;
    if (request->attempt.site) {
        request->items->has_length = declares_length(first);
        request->http_status = web_piece_status(first);
        if (request->attempt.opened_ns == 0)
            request->attempt.opened_ns = core->now_ns;
        timer_hasten(&core->timers, &request->timer, deadline_stream_end_ns(request));
    }
    return request->items;
}

static void end_yielding(const struct request *request)
{
    struct worker *worker = request->attempt.worker;

    if (worker->yielding != NULL && &worker->yielding->request == request)
        worker->yielding = NULL;
}

static void wake_reader(const struct request *request)
{
    struct worker *reader = worker_of(request->connection);

    if (reader->blocked_on == as_nested(request)) {
        reader->blocked_on = NULL;
        worker_refresh(reader);
    }
}

static uint64_t end_of_backlog(const struct connection *connection)
{
    return connection != NULL ? connection->sent_bytes + connection->unsent_bytes : 0;
}

static void await(struct items *items, struct connection *connection)
{
    if (items->awaited == connection)
        return;
    if (items->awaited != NULL)
        LIST_REMOVE(items, entry);
    items->awaited = connection;
    if (connection == NULL)
        return;
    if (LIST_EMPTY(&connection->awaiting_room))
        connection->review_mark = end_of_backlog(connection);
    LIST_INSERT_HEAD(&connection->awaiting_room, items, entry);
}

/* Once a stream's own items have gone, other answers may not keep it waiting for ever. A service's
 * connection with no other request has only its items, grown by their conversion. */
static bool holds_back(const struct connection *connection, uint64_t mark)
{
    return connection != NULL && connection->backed_up &&
           (connection->sent_bytes < mark || connection->congested ||
            (connection->carrier != NULL && connection->request_count == 1));
}

/* Its connection, or the one that carries that, if it has too much unsent; else NULL. */
static struct connection *find_backlog(const struct request *request)
{
    struct connection *connection = request->connection;

    if (holds_back(connection, request->items->mark))
        return connection;
    return holds_back(connection->carrier, request->items->carrier_mark) ? connection->carrier
                                                                         : NULL;
}

static void restart_time(struct request *request)
{
    request->attempt.timed_ns = request->attempt.progress_ns = request->connection->core->now_ns;
}

/* False if the reader is behind. */
static bool grant(struct request *request)
{
    struct items *items = request->items;
    const int64_t credit = ITEM_CREDIT - items->credit;

    if (items->unacked.bytes >= ACK_WINDOW_BYTES || find_backlog(request) != NULL)
        return false;
    items->credit = ITEM_CREDIT;
    items->advanced_ns = request->connection->core->now_ns;
    end_yielding(request);
    control_ring_send(request->attempt.worker, RECORD_CREDIT, request->attempt.id, &SPAN_OF(credit),
                      1);
    return true;
}

void items_review(struct request *request)
{
    struct items *items = request->items;

    if (!request_is_held(request))
        return;
    if (grant(request)) {
        await(items, NULL);
        restart_time(request);
    } else {
        await(items, items->unacked.bytes < ACK_WINDOW_BYTES ? find_backlog(request) : NULL);
    }
    deadline_update(request->connection->core, request);
}

static void window_add(struct window *window, struct span item)
{
    const uint32_t cost = (uint32_t)MIN(item_cost(item.size), ACK_WINDOW_BYTES);

    buf_append(&window->costs, &cost, sizeof(cost));
    if (window->costs.failed)
        abort(); /* as xmalloc would */
    window->bytes += cost;
}

/* False if the count is no news. */
static bool window_acknowledge(struct window *window, uint64_t count)
{
    const uint64_t before = window->acked;
    uint32_t cost;

    for (; window->acked < count && window->costs.size > 0; window->acked++) {
        memcpy(&cost, window->costs.data, sizeof(cost));
        buf_consume(&window->costs, sizeof(cost));
        window->bytes -= cost;
    }
    return window->acked > before;
}

/* Its timer is left where it was, which is too soon, and finds that out when it fires. */
bool items_send(struct request *request, struct span item)
{
    struct items *items = request->items != NULL ? request->items : begin(request, item);
    struct connection *connection = request->connection;
    const size_t cost = item_cost(item.size);

    if (items->credit <= 0)
        return false;
    if (!connection->gone)
        connection->ops->item(connection, &request->to, item);
    if (request->class == CLASS_NESTED)
        wake_reader(request);
    restart_time(request);
    if (items->has_length)
        items->advanced_ns = connection->core->now_ns;
    if (request->to.acks)
        window_add(&items->unacked, item);
    items->credit -= (int64_t)cost;
    items->mark = end_of_backlog(connection);
    items->carrier_mark = end_of_backlog(connection->carrier);
    /* At half, so that the new credit is there before the old is spent. */
    if (items->credit <= ITEM_CREDIT / 2 && !grant(request)) {
        items->moved_ns = connection->core->now_ns;
        items_review(request);
    }
    return true;
}

void items_acknowledge(struct request *request, uint64_t count)
{
    struct items *items = request->items;

    if (items == NULL)
        return;
    if (window_acknowledge(&items->unacked, count))
        items->moved_ns = request->connection->core->now_ns;
    items_review(request);
}

enum mw_code items_pass_in(struct request *request, struct span item)
{
    struct worker *worker = request->attempt.worker;

    if (request->items == NULL || request->items->inbound.bytes >= INBOUND_BYTES_MAX)
        return MW_BAD_REQUEST;
    if (worker->control_backlog.size > 0 &&
        worker->control_backlog.size + item.size > INBOUND_BACKLOG_MAX)
        return MW_OVERLOADED;
    window_add(&request->items->inbound, item);
    control_ring_send(worker, RECORD_CALLER_ITEM, request->attempt.id, &item, 1);
    return MW_OK;
}

void items_note_taken(struct request *request, uint64_t count)
{
    struct items *items = request->items;

    if (items != NULL && window_acknowledge(&items->inbound, count))
        request->connection->ops->taken(request->connection, &request->to, items->inbound.acked);
}

void items_end(struct request *request)
{
    struct items *items = request->items;

    if (request_is_held(request))
        restart_time(request); /* for its handler to let go in */
    end_yielding(request);
    await(items, NULL);
    buf_release(&items->unacked.costs);
    buf_release(&items->inbound.costs);
    free(items);
    request->items = NULL;
}
