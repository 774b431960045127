/* events.c: stream events to HTTP clients. Runs in the gateway. Each stream is a subscriber in the
 * router, which decides when one has fallen so far behind that it misses events. */
#include "services/gateway/events.h"

#include "services/gateway/live.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "worker/door.h"

static void note_backlog(struct exchange *exchange)
{
    mw_connection_set_unsent(exchange->connection,
                             output_size(&exchange->http.client.output) + exchange->feed.bytes);
}

static void on_turn(struct exchange *exchange)
{
    feed_write(&exchange->feed);
    note_backlog(exchange);
    if (exchange->feed.is_closed && feed_is_empty(&exchange->feed))
        exchange_end_stream(exchange);
}

static void end(struct exchange *exchange)
{
    exchange->feed.is_closed = true;
    on_turn(exchange);
}

static void on_event(struct exchange *exchange, const struct message *event, uint64_t shared)
{
    struct span params = items_of(event->params), tag;

    feed_add(&exchange->feed, event, shared);
    note_backlog(exchange);

    /* A reload has taken event.subscribe out of `allow`, and this is the router's last word. */
    if (read_str(&params, &tag) && span_is(tag, RESERVED_PREFIX "unsubscribed"))
        end(exchange);
}

static void on_release(struct exchange *exchange)
{
    feed_release(&exchange->feed);
}

static const struct reply_writer writer = {on_turn, NULL, on_release};

void events_end_all(void)
{
    for (struct http *http = http_next(NULL); http != NULL; http = http_next(http))
        if (exchange_of(http)->writer == &writer)
            end(exchange_of(http));
}

/* The router has the subscription, so a client that has seen the head misses nothing after it. */
static void open_stream(struct exchange *exchange, const struct message *answer)
{
    struct http *http = &exchange->http;

    if (answer->error.size > 0) {
        exchange_reply_answer(exchange, answer);
        return;
    }
    live_start(http, STREAM_EVENTS);
    exchange->on_notification = on_event;
    exchange->writer = &writer;
    exchange->feed.http = http;
    if (http->reply == REPLY_WHOLE || http_is_draining())
        end(exchange);
    else
        live_keep_alive(http); /* some clients show the head only with the first bytes */
}

void events_serve(struct exchange *exchange)
{
    struct span query = span_of(exchange->http.head.query), pair;
    char name[TAG_MAX + 1], glob[TAG_MAX + 1] = "*";
    struct buf params = {0};

    if (head_next_item(&query, '&', &pair) &&
        (!head_decode_pair(pair, name, glob, sizeof(glob)) || strcmp(name, "tag") != 0 ||
         glob[0] == '\0' || head_next_item(&query, '&', &pair))) {
        exchange_refuse(exchange, MW_BAD_REQUEST,
                        "/events takes one parameter, `tag`: a glob of 1 to %d bytes of UTF-8",
                        TAG_MAX);
        return;
    }
    pack_array(&params, 1);
    pack_text(&params, glob);
    http_set_alarm(&exchange->http, ROUTER_PATIENCE_NS);
    exchange_call(exchange, "event.subscribe", &params, true, open_stream);
}
