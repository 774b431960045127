/* events.c: stream events to HTTP clients. Runs in the gateway. Streams with the same glob share a
 * subscription, so an event becomes text once. One that falls behind misses events, and is told. */
#include "services/gateway/events.h"

#include <ev.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "services/gateway/connection.h"
#include "services/gateway/gateway.h"
#include "services/gateway/routes.h"

#define HEARTBEAT_SECONDS 15.0 /* so that proxies leave a quiet stream open */

enum {
    GLOB_BYTES_MAX = 1024,
    TOPICS_MAX = 256,                    /* the router's limit for one connection */
    BACKLOG_BYTES_MAX = 4 * 1024 * 1024, /* of a stream, and then one more event */
    BLOCK_BYTES = 16 * 1024,
};

struct topic {
    char *glob;
    uint64_t subscription;
    LIST_HEAD(, stream) streams;
    LIST_ENTRY(topic) entry;
};

struct stream {
    struct exchange *exchange;
    struct topic *topic;
    msgpack_sbuffer sending, waiting; /* the second becomes the first once that is all sent */
    size_t sent;
    uint64_t missed;
    bool open; /* its reply has been made */
    bool ended;
    LIST_ENTRY(stream) entry;
};

static LIST_HEAD(, topic) topics;
static size_t topic_count;
static ev_timer heartbeat;

static void wake(struct stream *stream)
{
    connection_hold(stream->exchange->connection, stream->sending.size + stream->waiting.size);
    if (stream->open)
        connection_resume(stream->exchange->connection);
}

static bool append(struct stream *stream, const char *text)
{
    return !stream->ended && stream->waiting.size < BACKLOG_BYTES_MAX &&
           msgpack_sbuffer_write(&stream->waiting, text, strlen(text)) == 0;
}

/* False if there is still no room to say so. */
static bool report_gap(struct stream *stream)
{
    char text[80];

    if (stream->missed == 0)
        return true;
    (void)snprintf(text, sizeof(text), "event: missed\ndata: {\"missed\":%" PRIu64 "}\n\n",
                   stream->missed);
    if (append(stream, text))
        stream->missed = 0;
    return stream->missed == 0;
}

/* JSON has no raw line break, so no tag or data can end the field early. */
static char *format_event(const struct mw_event *event)
{
    size_t size;
    const void *encoded = mw_event_data_bytes(event, &size);
    msgpack_object name = mw_text(mw_event_tag(event));
    char *tag = mw_json_from_object(&name, 0);
    char *data = mw_json_from_msgpack(encoded, size, MW_JSON_COMPACT);
    char *text = NULL;

    if (tag == NULL || data == NULL ||
        asprintf(&text, "data: {\"tag\":%s,\"data\":%s}\n\n", tag, data) < 0)
        text = NULL;
    free(tag);
    free(data);
    return text;
}

static void on_event(void *context, const struct mw_event *event)
{
    const struct topic *topic = context;
    const uint64_t missed = mw_event_missed(event);
    char *text = missed == 0 ? format_event(event) : NULL;
    struct stream *stream;

    LIST_FOREACH (stream, &topic->streams, entry) {
        if (text == NULL || !report_gap(stream) || !append(stream, text))
            stream->missed += missed > 0 ? missed : 1;
        wake(stream);
    }
    free(text);
}

static void on_heartbeat(struct ev_loop *loop, ev_timer *watcher, int events)
{
    const struct topic *topic;
    struct stream *stream;

    (void)loop, (void)watcher, (void)events;
    LIST_FOREACH (topic, &topics, entry)
        LIST_FOREACH (stream, &topic->streams, entry)
            if (append(stream, ":\n\n"))
                wake(stream);
}

static void take_waiting(struct stream *stream)
{
    report_gap(stream);
    msgpack_sbuffer_destroy(&stream->sending);
    stream->sending = stream->waiting;
    stream->sent = 0;
    msgpack_sbuffer_init(&stream->waiting);
    connection_hold(stream->exchange->connection, stream->sending.size);
}

static ssize_t read_stream(void *context, uint64_t position, char *block, size_t capacity)
{
    struct stream *stream = context;

    (void)position;
    /* Twice, since a gap finds room only once the backlog has been taken. */
    for (int i = 0; i < 2 && stream->sent == stream->sending.size; i++)
        take_waiting(stream);

    size_t left = stream->sending.size - stream->sent;
    if (left == 0 && stream->ended)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (left == 0) {
        connection_suspend(stream->exchange->connection);
        return 0;
    }
    size_t size = left < capacity ? left : capacity;
    memcpy(block, stream->sending.data + stream->sent, size);
    stream->sent += size;
    return (ssize_t)size;
}

/* NULL if it has refused the request. */
static struct topic *create_topic(struct exchange *exchange, const char *glob)
{
    if (topic_count == TOPICS_MAX) {
        exchange_refuse(exchange, MW_OVERLOADED,
                        "the gateway follows %d different globs, which is the most", TOPICS_MAX);
        return NULL;
    }

    struct topic *topic = calloc(1, sizeof(*topic));
    char *copy = strdup(glob);
    if (topic == NULL || copy == NULL ||
        mw_subscribe(glob, on_event, topic, &topic->subscription) != MW_OK) {
        free(topic);
        free(copy);
        exchange_refuse(exchange, MW_OVERLOADED, "the gateway has no room for a subscription");
        return NULL;
    }
    topic->glob = copy;
    LIST_INSERT_HEAD(&topics, topic, entry);
    if (topic_count++ == 0) {
        ev_timer_init(&heartbeat, on_heartbeat, HEARTBEAT_SECONDS, HEARTBEAT_SECONDS);
        ev_timer_start(mw_loop(), &heartbeat);
    }
    return topic;
}

static void destroy_topic(struct topic *topic)
{
    mw_unsubscribe(topic->subscription);
    LIST_REMOVE(topic, entry);
    free(topic->glob);
    free(topic);
    if (--topic_count == 0)
        ev_timer_stop(mw_loop(), &heartbeat);
}

static struct topic *topic_for(struct exchange *exchange, const char *glob)
{
    struct topic *topic;

    LIST_FOREACH (topic, &topics, entry)
        if (strcmp(topic->glob, glob) == 0)
            return topic;
    return create_topic(exchange, glob);
}

static void open_stream(struct exchange *exchange, const struct mw_answer *answer)
{
    if (mw_answer_code(answer) != MW_OK) {
        exchange_reply_answer(exchange, answer);
        return;
    }
    exchange->stream->open = true;
    exchange_reply(exchange, MHD_HTTP_OK,
                   MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_stream,
                                                     exchange->stream, NULL),
                   "text/event-stream");
    exchange_add_header(exchange, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    exchange_add_header(exchange, "X-Accel-Buffering", "no");
}

static enum MHD_Result note_tag(void *context, enum MHD_ValueKind kind, const char *name,
                                const char *value)
{
    char *glob = context;

    (void)kind;
    if (strcmp(name, "tag") != 0 || value == NULL ||
        !exchange_decode(value, strlen(value), glob, GLOB_BYTES_MAX + 1))
        glob[0] = '\0';
    return MHD_YES;
}

void events_serve(struct exchange *exchange)
{
    char glob[GLOB_BYTES_MAX + 1] = "*";

    if (MHD_get_connection_values(exchange->http, MHD_GET_ARGUMENT_KIND, note_tag, glob) > 1 ||
        glob[0] == '\0') {
        exchange_refuse(exchange, MW_BAD_REQUEST,
                        "/events takes one parameter, `tag`: a glob of 1 to %d bytes of UTF-8",
                        GLOB_BYTES_MAX);
        return;
    }

    struct stream *stream = calloc(1, sizeof(*stream));
    if (stream == NULL) {
        exchange_refuse(exchange, MW_OVERLOADED, "the gateway is out of memory");
        return;
    }
    stream->topic = topic_for(exchange, glob);
    if (stream->topic == NULL) {
        free(stream);
        return;
    }
    stream->exchange = exchange;
    exchange->stream = stream;
    LIST_INSERT_HEAD(&stream->topic->streams, stream, entry);
    append(stream, ":\n\n"); /* some clients show the head only with the first bytes */
    stream->ended = gateway.draining;

    /* The router reads in order. So once this is answered it has the subscription, and a client
     * that has seen the head misses nothing that is fired afterwards. */
    connection_set_patience(exchange->connection, ROUTER_PATIENCE_SECONDS);
    exchange_call(exchange, "pool.health", mw_nil(), open_stream);
}

void events_end(struct exchange *exchange)
{
    if (exchange->stream == NULL)
        return;
    report_gap(exchange->stream);
    exchange->stream->ended = true;
    wake(exchange->stream);
}

void events_end_all(void)
{
    const struct topic *topic;
    const struct stream *stream;

    LIST_FOREACH (topic, &topics, entry)
        LIST_FOREACH (stream, &topic->streams, entry)
            events_end(stream->exchange);
}

void events_release(struct exchange *exchange)
{
    struct stream *stream = exchange->stream;

    if (stream == NULL)
        return;
    exchange->stream = NULL;
    LIST_REMOVE(stream, entry);
    if (LIST_EMPTY(&stream->topic->streams))
        destroy_topic(stream->topic);
    msgpack_sbuffer_destroy(&stream->sending);
    msgpack_sbuffer_destroy(&stream->waiting);
    free(stream);
}
