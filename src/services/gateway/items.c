/* items.c: turn a call's items and its answer into text, a piece in each turn and no faster than
 * the client reads. Runs in the gateway. Only whole lines are written. */
#include "services/gateway/items.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "services/gateway/live.h"
#include "wire/ack.h"
#include "wire/read.h"

/* JSON has no raw line break, so no value can end its line early. */
static const struct framing {
    const char *before, *after; /* each line */
} framings[] = {
    [STREAM_LINES] = {"", ""},
    [STREAM_EVENTS] = {"data: ", "\n"},
};

struct items {
    struct http *http;
    enum stream_format format;
    uint64_t added, converted;

    struct buf arriving; /* encoded, one after another */
    struct buf taken;    /* earlier ones, which must not move while `writer` reads them */
    struct span rest;    /* of those */

    struct buf text;   /* lines, of which the last may be unfinished */
    size_t whole_size; /* of the finished ones */
    struct json_writer writer;

    bool has_answer;
    struct body answer;
    struct buf why; /* they failed */
};

struct items *items_create(struct http *http, enum stream_format format)
{
    struct items *items = xcalloc(1, sizeof(*items));

    items->http = http;
    items->format = format;
    return items;
}

static bool is_mid_line(const struct items *items)
{
    return items->text.size > items->whole_size;
}

void items_destroy(struct items **itemsp)
{
    struct items *items = *itemsp;

    if (items == NULL)
        return;
    *itemsp = NULL;
    if (is_mid_line(items))
        json_writer_release(&items->writer);
    buf_release(&items->arriving);
    buf_release(&items->taken);
    buf_release(&items->text);
    body_release(&items->answer);
    buf_release(&items->why);
    free(items);
}

void items_add(struct items *items, struct span item)
{
    buf_append(&items->arriving, item.data, item.size);
    items->added++;
    client_wake(&items->http->client);
}

void items_end(struct items *items, const struct message *answer)
{
    body_start(&items->answer, BODY_JSON, answer);
    items->has_answer = true;
    client_wake(&items->http->client);
}

bool items_any(const struct items *items)
{
    return items->added > 0;
}

size_t items_held(const struct items *items)
{
    return items->arriving.size + items->taken.size + items->text.size + items->answer.source.size +
           items->answer.bytes.size;
}

size_t items_backlog(const struct items *items)
{
    const size_t unread = is_mid_line(items) ? items->writer.rest.size : 0;

    return items->arriving.size + items->rest.size + unread + items->text.size +
           (items->added - items->converted) * item_cost(0);
}

static void put(struct buf *out, const char *text)
{
    buf_append(out, text, strlen(text));
}

static void send_text(struct items *items)
{
    struct http *http = items->http;

    if (items->text.size == 0 && !items->text.failed)
        return;
    if (http->reply == REPLY_NONE) {
        transport_limit_unsent(&http->client.transport);
        live_start(http, items->format);
    }
    http_write_stream(http, &items->text);
    items->whole_size = 0;
    if (items->format == STREAM_EVENTS)
        live_expect_silence(http);
}

/* ENOMEM if one was lost on arrival; else 0. */
static int begin_line(struct items *items)
{
    if (items->rest.size == 0) {
        items->taken = items->arriving;
        items->arriving = (struct buf){0};
        items->rest = buf_span(&items->taken);
    }
    items->writer = (struct json_writer){.flags = MW_JSON_COMPACT};
    if (items->taken.failed || !read_value(&items->rest, &items->writer.rest))
        return ENOMEM;
    put(&items->text, framings[items->format].before);
    put(&items->text, "{\"item\":");
    return 0;
}

static void end_line(struct items *items)
{
    put(&items->text, "}\n");
    put(&items->text, framings[items->format].after);
    items->whole_size = items->text.size;
    items->converted++;
    if (items->rest.size == 0)
        buf_release(&items->taken);
}

/* Returns as json_writer_next does, for the last item that it worked on. */
static int convert_piece(struct items *items)
{
    const size_t until = items->text.size + BODY_PIECE_BYTES;
    int outcome = 0;

    while (outcome == 0 && items->converted < items->added && items->text.size < until) {
        const bool resumes = is_mid_line(items);

        outcome = resumes ? 0 : begin_line(items);
        if (outcome == 0)
            outcome = json_writer_next(&items->writer, &items->text, BODY_PIECE_BYTES);
        if (outcome == 0)
            end_line(items);
        if (resumes)
            break; /* so that a run of large ones is not all gathered in `text` */
    }
    return outcome;
}

static void explain(struct items *items, int outcome, struct wire_error *error)
{
    *error = (struct wire_error){MW_OVERLOADED, true, span_of("the gateway is out of memory")};
    if (outcome == ENOMEM)
        return;
    buf_printf(&items->why, "item %" PRIu64 " of the stream %s", items->converted + 1,
               outcome == ERANGE ? items->writer.why : "is malformed");
    *error =
        (struct wire_error){MW_HANDLER, true, buf_span(&items->why), .type = span_of("bad_result")};
}

static void send_answer(struct items *items)
{
    put(&items->text, framings[items->format].before);
    buf_append(&items->text, items->answer.bytes.data, items->answer.bytes.size);
    put(&items->text, framings[items->format].after);
    items->text.failed |= items->answer.bytes.failed;
    send_text(items);
}

enum items_state items_write(struct items *items, struct wire_error *error)
{
    const bool has_items = items->converted < items->added;

    if ((!has_items && !items->has_answer) || !live_has_room(items->http))
        return ITEMS_OPEN;
    client_wake(&items->http->client);
    if (!has_items) {
        if (!body_write(&items->answer))
            return ITEMS_OPEN;
        send_answer(items);
        return ITEMS_WRITTEN;
    }

    const int outcome = convert_piece(items);
    if (outcome == EAGAIN)
        return ITEMS_OPEN;
    buf_truncate(&items->text, items->whole_size);
    send_text(items);
    if (outcome == 0)
        return ITEMS_OPEN;
    explain(items, outcome, error);
    return ITEMS_FAILED;
}

void items_cut(struct items *items, const struct wire_error *error)
{
    if (is_mid_line(items))
        json_writer_release(&items->writer);
    buf_truncate(&items->text, items->whole_size);
    body_of_error(&items->answer, BODY_JSON, error);
    send_answer(items);
}
