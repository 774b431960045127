/* events.c: stream events to HTTP clients. Runs in the gateway. Each stream is a subscriber in the
 * router, which decides when one has fallen so far behind that it misses events. */
#include "services/gateway/events.h"

#include "wire/pack.h"
#include "wire/read.h"
#include "worker/door.h"

#define HEARTBEAT_NS (15 * SECOND) /* so that proxies leave a quiet stream open */

/* The text of the last event, for the other streams that are about to get it. */
static struct block *latest;
static uint64_t latest_shared;

/* Appends the next value of `rest` as JSON, between two texts. JSON has no raw line break, so no
 * tag or data can end the field early. */
static void append_value(struct buf *text, const char *before, struct span *rest, const char *after)
{
    struct json_writer writer = {.flags = MW_JSON_COMPACT};

    buf_append(text, before, strlen(before));
    if (!read_value(rest, &writer.rest) || json_writer_next(&writer, text, SIZE_MAX) != 0)
        text->failed = true;
    buf_append(text, after, strlen(after));
}

static struct block *format_event(const struct message *event)
{
    struct span rest = items_of(event->params);
    struct buf text = {0};

    if (span_is(event->method, "event")) {
        append_value(&text, "data: {\"tag\":", &rest, ",");
        append_value(&text, "\"data\":", &rest, "}\n\n");
    } else {
        append_value(&text, "event: missed\ndata: {\"missed\":", &rest, "}\n\n");
    }
    if (text.failed) {
        buf_release(&text);
        buf_printf(&text, "event: missed\ndata: {\"missed\":1}\n\n");
    }
    return block_create(&text);
}

static void on_event(struct exchange *exchange, const struct message *event, uint64_t shared)
{
    if (latest == NULL || shared == 0 || shared != latest_shared) {
        block_release(&latest);
        latest = format_event(event);
        latest_shared = shared;
    }
    http_write_stream(&exchange->http, latest);

    /* A reload has taken event.subscribe out of `allow`, and this is the router's last word. */
    struct span params = items_of(event->params), tag;
    if (read_str(&params, &tag) && span_is(tag, RESERVED_PREFIX "unsubscribed"))
        events_end(exchange);
}

void events_note_backlog(struct exchange *exchange)
{
    if (latest != NULL && latest->holders == 1)
        block_release(&latest);
    mw_connection_set_unsent(exchange->connection, exchange->http.client.output.size);
}

void events_keep_alive(struct exchange *exchange)
{
    struct buf text = {0};

    buf_printf(&text, ":\n\n");
    struct block *comment = block_create(&text);
    http_write_stream(&exchange->http, comment);
    block_release(&comment);
    http_set_alarm(&exchange->http, HEARTBEAT_NS);
}

void events_end(struct exchange *exchange)
{
    http_end_stream(&exchange->http);
    exchange_release(exchange);
}

/* The router has the subscription, so a client that has seen the head misses nothing after it. */
static void open_stream(struct exchange *exchange, const struct message *answer)
{
    struct http *http = &exchange->http;

    if (answer->error.size > 0) {
        exchange_reply_answer(exchange, answer);
        return;
    }
    http_add_header(http, "Cache-Control", "no-store");
    http_add_header(http, "X-Accel-Buffering", "no");
    http_start_stream(http, HTTP_STATUS_OK, "text/event-stream");
    exchange->on_event = on_event;
    if (http->reply == REPLY_WHOLE || http_is_draining())
        events_end(exchange);
    else
        events_keep_alive(exchange); /* some clients show the head only with the first bytes */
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
