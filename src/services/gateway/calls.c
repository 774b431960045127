/* calls.c: call a method, for its answer or for its stream. Runs in the gateway. The router holds a
 * stream's handler back while the client is behind, which it learns from the door's credit. */
#include "services/gateway/calls.h"

#include "services/gateway/items.h"
#include "worker/door.h"

static void note_backlog(struct exchange *exchange)
{
    struct client *client = &exchange->http.client;

    client_hold(client, items_held(exchange->items));
    if (exchange->connection != NULL)
        mw_connection_set_unsent(exchange->connection,
                                 items_backlog(exchange->items) + output_size(&client->output));
}

static void on_item(struct exchange *exchange, const struct message *message,
                    uint64_t shared UNUSED)
{
    struct span item;
    int64_t msgid;

    if (!message_read_item(message, &msgid, &item))
        return;
    items_add(exchange->items, item);
    note_backlog(exchange);
}

static void on_answer(struct exchange *exchange, const struct message *answer)
{
    exchange->on_notification = NULL;
    if (answer->error.size > 0 && !items_any(exchange->items))
        exchange_reply_answer(exchange, answer);
    else
        items_end(exchange->items, answer);
}

static void on_turn(struct exchange *exchange)
{
    struct wire_error error;
    const enum items_state state = items_write(exchange->items, &error);

    if (state == ITEMS_FAILED)
        exchange_fail(exchange, 0, &error);
    else if (state == ITEMS_WRITTEN)
        exchange_end_stream(exchange);
    else
        note_backlog(exchange);
}

static void on_cut(struct exchange *exchange, const struct wire_error *error)
{
    items_cut(exchange->items, error);
}

/* The connection's next request must not find it congested. */
static void on_release(struct exchange *exchange)
{
    items_destroy(&exchange->items);
    if (exchange->connection != NULL)
        mw_connection_set_unsent(exchange->connection, 0);
}

void calls_serve(struct exchange *exchange)
{
    static const struct reply_writer writer = {on_turn, on_cut, on_release};

    if (exchange->accepted.stream == STREAM_NONE) {
        exchange_call(exchange, exchange->name, &exchange->payload.params, false,
                      exchange_reply_answer);
        return;
    }
    exchange->items = items_create(&exchange->http, exchange->accepted.stream);
    exchange->writer = &writer;
    exchange_stream(exchange, exchange->name, &exchange->payload.params, on_item, on_answer);
}
