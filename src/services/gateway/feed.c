/* feed.c: turn events into the text of server-sent events, and share that among streams. Runs in
 * the gateway. The first stream to wait for a text makes it, and wakes the others. */
#include "services/gateway/feed.h"

#include <errno.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "services/common/body.h"
#include "services/gateway/live.h"
#include "wire/read.h"

/* For all events. As in the router, a stream may hold a quarter of what is left. */
#define BUDGET_BYTES (256 * MIB)
#define ENTRY_OVERHEAD_BYTES 128

struct conversion {
    struct json_writer writer;
    struct buf text;
};

struct entry {
    size_t holders;
    size_t size;
    bool is_event, is_text;
    struct block *block; /* the notification's parameters, and then the text */
    struct conversion *conversion;
    TAILQ_HEAD(, feed) waiting;
};

/* For the other streams that are about to get it. This is no holder. */
static struct entry *latest;
static uint64_t latest_shared;

static size_t unfinished_bytes; /* of text that is in no block yet */

static size_t room_left(void)
{
    return BUDGET_BYTES - MIN(blocks_size() + unfinished_bytes, BUDGET_BYTES);
}

static struct entry *entry_create(bool is_event, struct span params)
{
    struct entry *entry = xmalloc(sizeof(*entry));
    struct buf copy = {0};

    buf_append(&copy, params.data, params.size);
    *entry = (struct entry){.size = params.size + ENTRY_OVERHEAD_BYTES, .is_event = is_event};
    entry->block = block_create(&copy);
    TAILQ_INIT(&entry->waiting);
    return entry;
}

static void end_conversion(struct entry *entry)
{
    if (entry->conversion == NULL)
        return;
    json_writer_release(&entry->conversion->writer);
    buf_release(&entry->conversion->text);
    free(entry->conversion);
    entry->conversion = NULL;
}

static void entry_drop(struct entry *entry)
{
    if (--entry->holders > 0)
        return;
    if (latest == entry)
        latest = NULL;
    if (entry->conversion != NULL)
        unfinished_bytes -= entry->conversion->text.size;
    end_conversion(entry);
    block_release(&entry->block);
    free(entry);
}

/* JSON has no raw line break, so no tag or data can end the field early. */
static void begin_conversion(struct entry *entry)
{
    struct conversion *conversion = xcalloc(1, sizeof(*conversion));
    struct span rest = items_of(buf_span(&entry->block->bytes)), tag;

    if (entry->is_event && read_str(&rest, &tag)) {
        buf_printf(&conversion->text, "data: {\"tag\":");
        text_quote(&conversion->text, tag);
        buf_printf(&conversion->text, ",\"data\":");
    } else {
        buf_printf(&conversion->text, "event: missed\ndata: {\"missed\":");
    }
    conversion->writer.rest = rest;
    conversion->writer.flags = MW_JSON_COMPACT;
    entry->conversion = conversion;
}

/* Replaces the text. `why` is NULL if there was no memory for the event. */
static void write_gap(const struct entry *entry, struct buf *text, const char *why)
{
    struct span params = items_of(buf_span(&entry->block->bytes)), tag;

    buf_release(text);
    buf_printf(text, "event: missed\ndata: {\"missed\":1");
    if (why != NULL && read_str(&params, &tag))
        json_explain_gap(text, tag, why, MW_JSON_COMPACT);
}

static void finish_conversion(struct entry *entry, int outcome)
{
    struct buf *text = &entry->conversion->text;
    struct feed *feed;

    if (outcome != 0)
        write_gap(entry, text, outcome == ERANGE ? entry->conversion->writer.why : NULL);
    buf_append(text, "}\n\n", 3);
    block_release(&entry->block);
    entry->block = block_create(text);
    entry->is_text = true;
    end_conversion(entry);
    TAILQ_FOREACH (feed, &entry->waiting, in_waiting)
        client_wake(&feed->http->client);
}

/* Text can be many times the size of its event, so some that were let in may have to be given up.
 */
static void convert(struct entry *entry, size_t size)
{
    if (entry->conversion == NULL)
        begin_conversion(entry);
    else
        unfinished_bytes -= entry->conversion->text.size;

    struct conversion *conversion = entry->conversion;
    const int outcome = json_writer_next(&conversion->writer, &conversion->text, size);
    if (outcome == EAGAIN && blocks_size() + unfinished_bytes <= 2 * BUDGET_BYTES + entry->size)
        unfinished_bytes += conversion->text.size;
    else
        finish_conversion(entry, outcome);
}

static struct entry *entry_for(const struct feed *feed, const struct message *notification,
                               uint64_t shared)
{
    const size_t backlog = feed->bytes + output_size(&feed->http->client.output);

    if (latest != NULL && shared == latest_shared)
        return latest;
    if (notification->params.size >= BLOCK_WORTH_BYTES && backlog >= room_left() / 4)
        return entry_create(false, span_of("\x91\x01")); /* one is missed */

    struct entry *entry =
        entry_create(span_is(notification->method, "event"), notification->params);
    if (shared != 0) {
        latest = entry;
        latest_shared = shared;
    }
    return entry;
}

void feed_add(struct feed *feed, const struct message *notification, uint64_t shared)
{
    if (feed->is_closed)
        return;

    struct entry *entry = entry_for(feed, notification, shared);
    entry->holders++;
    buf_append(&feed->entries, (void *)&entry, sizeof(struct entry *));
    if (feed->entries.failed) {
        feed->http->client.output.tail.failed = true;
        entry_drop(entry);
    } else {
        feed->bytes += entry->size;
    }
    client_wake(&feed->http->client);
}

static struct entry *first_of(const struct feed *feed)
{
    return *(struct entry **)(void *)feed->entries.data;
}

static void drop_first(struct feed *feed)
{
    struct entry *entry = first_of(feed);

    if (feed->is_waiting)
        TAILQ_REMOVE(&entry->waiting, feed, in_waiting);
    feed->is_waiting = false;
    if (!entry->is_text && !TAILQ_EMPTY(&entry->waiting))
        client_wake(&TAILQ_FIRST(&entry->waiting)->http->client); /* to take the work over */
    feed->bytes -= entry->size;
    entry_drop(entry);
    buf_consume(&feed->entries, sizeof(struct entry *));
    if (feed_is_empty(feed))
        buf_release(&feed->entries);
}

/* Whether it is this stream's to make. */
static bool wait_for_text(struct feed *feed, struct entry *entry)
{
    if (!feed->is_waiting)
        TAILQ_INSERT_TAIL(&entry->waiting, feed, in_waiting);
    feed->is_waiting = true;
    return TAILQ_FIRST(&entry->waiting) == feed;
}

void feed_write(struct feed *feed)
{
    struct client *client = &feed->http->client;
    size_t work = 0;

    while (feed->is_waiting || (!feed_is_empty(feed) && live_has_room(feed->http))) {
        struct entry *entry = first_of(feed);

        if (entry->is_text) {
            http_share_stream(feed->http, entry->block);
            drop_first(feed);
        } else if (work < BODY_PIECE_BYTES && wait_for_text(feed, entry)) {
            convert(entry, BODY_PIECE_BYTES);
            work += entry->is_text ? entry->block->bytes.size : BODY_PIECE_BYTES;
            client_wake(client);
        } else {
            return;
        }
    }
}

void feed_release(struct feed *feed)
{
    while (!feed_is_empty(feed))
        drop_first(feed);
    *feed = (struct feed){0};
}
