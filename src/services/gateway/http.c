/* http.c: take each connection through its requests and replies, as RFC 9112 frames them. Runs in
 * the gateway. llhttp parses, and is paused at the end of each head and of each request. */
#include "services/gateway/http.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

#include "base/text.h"
#include "services/gateway/figures.h"
#include "services/gateway/settings.h"

#define DISCARDED_BYTES_MAX MIB /* of a refused body; a larger one costs the connection */
#define COPIED_BYTES_MAX (16 * KIB)
#define COPIED_CHUNK_BYTES_MAX (128 * KIB)

/* A client that closes its sending half after its request still gets a prompt answer. */
#define HANG_UP_GRACE_NS (100 * MILLISECOND)

/* How long a drain waits for a request: after the last one's reply, in case it is on its way; and
 * once the client has connected, or has begun to send it. */
#define NEXT_REQUEST_GRACE_NS (250 * MILLISECOND)
#define BEGUN_REQUEST_GRACE_NS SECOND

#define LONG_FRAMING "a chunk's extensions, or the trailers, are longer than a head may be"

static const struct http_handler *handler;
static bool draining;

/* ---- Replies ---- */

static void append_text(struct buf *out, const char *text)
{
    buf_append(out, text, strlen(text));
}

static void append_header(struct buf *out, const char *name, const char *value)
{
    append_text(out, name);
    append_text(out, ": ");
    append_text(out, value);
    append_text(out, "\r\n");
}

/* For Content-Length, since printf is slow for something that every reply has. */
static const char *in_decimal(uint64_t number)
{
    static char digits[sizeof("18446744073709551615")];
    char *first = digits + sizeof(digits) - 1;

    do
        *--first = (char)('0' + number % 10);
    while ((number /= 10) > 0);
    return first;
}

static const char *date_now(void)
{
    static char text[sizeof("Thu, 01 Jan 1970 00:00:00 GMT")];
    static time_t written;
    const time_t now = time(NULL);
    struct tm parts;

    if (now != written && gmtime_r(&now, &parts) != NULL &&
        strftime(text, sizeof(text), "%a, %d %b %Y %H:%M:%S GMT", &parts) > 0)
        written = now;
    return text;
}

void http_add_header(struct http *http, const char *name, const char *value)
{
    append_header(&http->reply_headers, name, value);
}

/* The rest of a refused body is read only if it is sure to come, and to end soon. */
static void settle_connection(struct http *http)
{
    const bool is_chunked = http->head.headers[HEADER_TRANSFER_ENCODING] != NULL;

    if (http->request == REQUEST_BODY &&
        (http->awaits_continue || is_chunked || http->content_length > DISCARDED_BYTES_MAX))
        http->request = REQUEST_ABANDONED;
    if (draining || http->request == REQUEST_ABANDONED ||
        (settings.is_site && settings.site.keep_alive_ns == 0))
        http->keeps_alive = false;
}

static void append_status(struct buf *out, const struct http *http, const struct http_start *start)
{
    append_text(out, &"HTTP/1.1 "[http->has_probed]);
    if (start->reason.size == 0) {
        append_text(out, status_line(start->status));
    } else {
        append_text(out, in_decimal(start->status));
        append_text(out, " ");
        buf_append(out, start->reason.data, start->reason.size);
    }
    append_text(out, "\r\n");
}

static void append_framing(struct buf *out, const struct http *http, uint64_t length)
{
    if (!http->keeps_alive || !http->is_version_1_1)
        append_header(out, "Connection", http->keeps_alive ? "keep-alive" : "close");
    if (length != HTTP_LENGTH_UNKNOWN)
        append_header(out, "Content-Length", in_decimal(length));
    else if (http->sends_chunks)
        append_header(out, "Transfer-Encoding", "chunked");
}

static void send_head(struct http *http, const struct http_start *start)
{
    struct buf *out = &http->client.output.tail;

    append_status(out, http, start);
    if (!start->has_date)
        append_header(out, "Date", date_now());
    buf_append(out, start->lines.data, start->lines.size);
    buf_append(out, http->reply_headers.data, http->reply_headers.size);
    if (http->request != REQUEST_SWITCHED)
        append_framing(out, http, start->length);
    append_text(out, "\r\n");

    out->failed |= http->reply_headers.failed;
    buf_release(&http->reply_headers);
    http->reply = REPLY_STREAMING;
    http->alarm_ns = NEVER;
    figures_count_reply(start->status);
    client_wake(&http->client);
}

/* HTTP/1.0 has no chunks, so there the end of the connection is the end of the reply. Only a reset
 * can then show that it was cut short, whatever cut it. */
void http_start_reply(struct http *http, const struct http_start *start)
{
    const bool is_unframed = start->length == HTTP_LENGTH_UNKNOWN && !start->has_no_body;

    http->sends_chunks = is_unframed && http->is_version_1_1;
    http->ends_at_close = is_unframed && !http->is_version_1_1;
    if (http->ends_at_close) {
        http->keeps_alive = false;
        transport_reset_at_close(&http->client.transport, true);
    }
    settle_connection(http);
    client_set_lasting(&http->client, is_unframed);
    send_head(http, start);
}

void http_reply(struct http *http, unsigned status, const char *media_type, struct buf *body)
{
    http_add_header(http, "Content-Type", media_type);
    http_start_reply(http, &(struct http_start){status, .length = body->size});
    http->client.output.tail.failed |= body->failed;
    http->reply = REPLY_WHOLE;
    if (http->method != HTTP_HEAD && body->size <= COPIED_BYTES_MAX)
        output_append(&http->client.output, buf_span(body));
    else if (http->method != HTTP_HEAD)
        output_take(&http->client.output, body);
    buf_release(body);
}

void http_start_stream(struct http *http, unsigned status, const char *media_type)
{
    http_add_header(http, "Content-Type", media_type);
    http_start_reply(http, &(struct http_start){status, .length = HTTP_LENGTH_UNKNOWN});
    if (http->method == HTTP_HEAD)
        http->reply = REPLY_WHOLE;
}

/* False if nothing is to be written. A chunk of no bytes would end the reply. */
static bool begin_chunk(struct http *http, size_t size, bool failed)
{
    char line[sizeof("ffffffffffffffff\r\n")];

    if (http->reply != REPLY_STREAMING)
        return false;
    http->client.output.tail.failed |= failed;
    client_wake(&http->client);
    if (size > 0 && http->sends_chunks && snprintf(line, sizeof(line), "%zx\r\n", size) > 0)
        output_append(&http->client.output, span_of(line));
    return size > 0;
}

static void end_chunk(struct http *http)
{
    if (http->sends_chunks)
        output_append(&http->client.output, span_of("\r\n"));
}

void http_write(struct http *http, struct span bytes)
{
    if (!begin_chunk(http, bytes.size, false))
        return;
    output_append(&http->client.output, bytes);
    end_chunk(http);
}

/* It is copied up to a larger size than a whole reply, since each piece of the output costs a
 * system call. */
void http_write_stream(struct http *http, struct buf *bytes)
{
    if (begin_chunk(http, bytes->size, bytes->failed)) {
        if (bytes->size <= COPIED_CHUNK_BYTES_MAX)
            output_append(&http->client.output, buf_span(bytes));
        else
            output_take(&http->client.output, bytes);
        end_chunk(http);
    }
    buf_release(bytes);
}

void http_share_stream(struct http *http, struct block *block)
{
    if (!begin_chunk(http, block->bytes.size, block->bytes.failed))
        return;
    output_share(&http->client.output, block);
    end_chunk(http);
}

void http_end_stream(struct http *http)
{
    if (http->reply != REPLY_STREAMING)
        return;
    if (http->sends_chunks)
        output_append(&http->client.output, span_of("0\r\n\r\n"));
    http->reply = REPLY_WHOLE;
    client_wake(&http->client);
}

void http_cut(struct http *http)
{
    http->is_cut = true;
    http->keeps_alive = false;
    http->reply = REPLY_WHOLE;
    client_wake(&http->client);
}

void http_switch(struct http *http, struct span lines, const struct http_tunnel *tunnel)
{
    http->request = REQUEST_SWITCHED;
    http->tunnel = tunnel;
    client_set_lasting(&http->client, true);
    http->client.wake_ns = NEVER;
    send_head(http, &(struct http_start){HTTP_STATUS_SWITCHING_PROTOCOLS, .lines = lines});
}

void http_end_tunnel(struct http *http)
{
    http->request = REQUEST_ABANDONED;
    http->reply = REPLY_WHOLE;
    client_wake(&http->client);
}

/* ---- Requests ---- */

/* For what is not a request that any handler could serve. */
static void refuse(struct http *http, unsigned status, const char *why)
{
    http->request = REQUEST_ABANDONED;
    http->keeps_alive = false;
    if (http->reply == REPLY_NONE)
        handler->unreadable(http, status, why);
}

static void refuse_long_head(struct http *http)
{
    char why[sizeof("its head is longer than ") + sizeof(struct phrase)];

    (void)snprintf(why, sizeof(why), "its head is longer than %s",
                   text_size(settings.max_head).text);
    refuse(http, http->has_target ? 431 : 414, why);
}

/* Trailers come the same way, and are left out. */
static int on_text(llhttp_t *parser, const char *data, size_t size)
{
    struct http *http = CONTAINER_OF(parser, struct http, parser);

    if (http->request == REQUEST_HEAD) {
        buf_append(&http->head.text, data, size);
        http->method = parser->method; /* also for a head that is refused before its end */
    }
    return 0;
}

static int on_text_end(llhttp_t *parser)
{
    struct http *http = CONTAINER_OF(parser, struct http, parser);
    struct buf *text = &http->head.text;

    while (http->request == REQUEST_HEAD && text->size > 0 &&
           isblank((unsigned char)text->data[text->size - 1]))
        buf_truncate(text, text->size - 1);
    http->has_target = true;
    return on_text(parser, "", 1);
}

/* llhttp before 9 takes a folded line, and in places a bare line feed. A proxy that read those
 * otherwise would see another request than we do. */
static bool check_line_ends(struct http *http, const char *end)
{
    const char *start = http->unchecked;

    if (start == end)
        return true;
    http->framing_bytes += (size_t)(end - start);
    if (http->last_byte == '\n' && isblank((unsigned char)*start))
        return false;
    for (const char *at = start; (at = memchr(at, '\n', (size_t)(end - at))) != NULL; at++)
        if ((at > start ? at[-1] : http->last_byte) != '\r' ||
            (at + 1 < end && isblank((unsigned char)at[1])))
            return false;
    http->last_byte = end[-1];
    return true;
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    struct http *http = CONTAINER_OF(parser, struct http, parser);

    if (!check_line_ends(http, data))
        return -1;
    if (http->framing_bytes > settings.max_head) {
        llhttp_set_error_reason(parser, LONG_FRAMING);
        return HPE_USER;
    }
    http->framing_bytes = 0;
    http->unchecked = data + size;
    http->last_byte = '\0';
    /* What it has earned cannot be saved up for a longer silence than send_timeout. */
    http->read_deadline_ns = MIN(http->read_deadline_ns + (int64_t)size * settings.body_ns_per_byte,
                                 clients_now_ns() + settings.send_timeout_ns);
    client_set_expendable(&http->client, true); /* behind those that are silent */
    if (http->reply != REPLY_WHOLE)
        handler->body(http, (struct span){data, size});
    return 0;
}

static int pause_parser(llhttp_t *parser UNUSED)
{
    return HPE_PAUSED;
}

static const llhttp_settings_t callbacks = {
    .on_url = on_text,
    .on_url_complete = on_text_end,
    .on_header_field = on_text,
    .on_header_field_complete = on_text_end,
    .on_header_value = on_text,
    .on_header_value_complete = on_text_end,
    .on_headers_complete = pause_parser,
    .on_body = on_body,
    .on_message_complete = pause_parser,
};

static bool idles_by_keep_alive(const struct http *http)
{
    return settings.is_site && http->has_served;
}

static void expect_request(struct http *http)
{
    llhttp_init(&http->parser, HTTP_REQUEST, &callbacks);
    head_clear(&http->head);
    http->method = HTTP_GET;
    http->request = REQUEST_HEAD;
    http->reply = REPLY_NONE;
    http->head_bytes = 0;
    http->has_target = http->has_probed = false;
    http->alarm_ns = NEVER;
    http->expected_ns = clients_now_ns();
    http->read_deadline_ns =
        http->expected_ns +
        (idles_by_keep_alive(http) ? settings.site.keep_alive_ns : settings.send_timeout_ns);
    http->client.wake_ns = http->read_deadline_ns;
    client_set_expendable(&http->client, true);
}

static void begin_request(struct http *http)
{
    http->expected_ns = clients_now_ns();
    if (idles_by_keep_alive(http))
        http->read_deadline_ns = http->expected_ns + settings.send_timeout_ns;
}

/* False if it has refused the request. */
static bool check_head(struct http *http)
{
    const llhttp_t *parser = &http->parser;
    const char *fault = http->head.text.failed ? "the gateway is out of memory"
                                               : head_index(&http->head, http->is_version_1_1);
    const char *coding = http->head.headers[HEADER_TRANSFER_ENCODING];

    if (parser->http_major != 1)
        refuse(http, 505, "its version must be 1.0 or 1.1");
    else if (fault != NULL)
        refuse(http, 400, fault);
    else if (http->method == HTTP_CONNECT)
        refuse(http, 400, "this is no proxy");
    else if (coding != NULL && (!http->is_version_1_1 || (parser->flags & F_CHUNKED) == 0))
        refuse(http, 400, "its Transfer-Encoding does not say where the body ends");
    else if (coding != NULL && strcasecmp(coding, "chunked") != 0)
        refuse(http, 501, "the only Transfer-Encoding is chunked");
    return http->reply == REPLY_NONE;
}

static void take_head(struct http *http)
{
    http->content_length = http->parser.content_length;
    http->has_body = (http->parser.flags & (F_CHUNKED | F_CONTENT_LENGTH)) != 0;
    http->is_version_1_1 = http->parser.http_minor > 0;
    http->offers_upgrade = http->parser.upgrade && http->is_version_1_1;
    http->keeps_alive = llhttp_should_keep_alive(&http->parser);
    if (!check_head(http))
        return;

    const char *expected = http->head.headers[HEADER_EXPECT];
    http->awaits_continue =
        http->is_version_1_1 && expected != NULL && strcasecmp(expected, "100-continue") == 0;
    http->request = REQUEST_BODY;
    http->framing_bytes = 0;
    http->read_deadline_ns = clients_now_ns() + settings.send_timeout_ns;
    handler->head(http);
    if (http->awaits_continue && http->reply == REPLY_NONE)
        output_append(&http->client.output, span_of("HTTP/1.1 100 Continue\r\n\r\n"));
    http->awaits_continue = false;
}

static void take_end(struct http *http)
{
    http->request = REQUEST_WHOLE;
    http->read_deadline_ns = NEVER;
    client_set_expendable(&http->client, false);
    if (http->reply != REPLY_WHOLE)
        handler->end(http);
}

/* llhttp refuses bytes outside ASCII in a target, but curl sends those of a query as they are. None
 * of them can end anything, so they go round it. Returns how much of `input` llhttp may see next.
 */
static size_t bypass_non_ascii(struct http *http, struct span *input, size_t size)
{
    const bool is_in_target = http->head.text.size > 0 && http->last_byte != ' ';
    size_t plain = 0;

    for (; size > 0 && is_in_target && !isascii(input->data[0]); size--) {
        buf_append(&http->head.text, input->data, 1);
        *input = span_after(*input, 1);
        http->head_bytes++;
    }
    while (plain < size && (plain == 0 || isascii(input->data[plain])))
        if (input->data[plain++] == '\n')
            break;
    return plain;
}

/* Up to the next pause at most. False if it needs more input to go on. */
static bool parse(struct http *http, struct span *input)
{
    const bool in_head = http->request == REQUEST_HEAD;
    const size_t room = settings.max_head - MIN(http->head_bytes, settings.max_head);
    size_t size = in_head ? MIN(input->size, room) : input->size;

    if (http->head_bytes == 0)
        begin_request(http);
    if (!http->has_target)
        size = bypass_non_ascii(http, input, size);
    http->unchecked = input->data;
    const llhttp_errno_t error = llhttp_execute(&http->parser, input->data, size);
    const bool paused = error == HPE_PAUSED;
    const size_t used = paused ? (size_t)(llhttp_get_error_pos(&http->parser) - input->data) : size;

    *input = span_after(*input, used);
    http->head_bytes += in_head ? used : 0;
    if (error != HPE_OK && !paused)
        refuse(http, error == HPE_INVALID_METHOD ? 501 : 400,
               llhttp_get_error_reason(&http->parser));
    else if (!check_line_ends(http, input->data))
        refuse(http, 400, "each line must end with CR and LF, and none may be folded");
    else if (!paused && in_head && http->head_bytes >= settings.max_head)
        refuse_long_head(http);
    else if (!in_head && http->framing_bytes > settings.max_head)
        refuse(http, 400, LONG_FRAMING);
    else if (paused && in_head)
        take_head(http);
    else if (paused && http->request == REQUEST_BODY)
        take_end(http);
    if (paused)
        llhttp_resume(&http->parser);
    return paused || input->size > 0;
}

/* ---- Turns ---- */

static struct http *http_of(const struct client *client)
{
    return (struct http *)client;
}

void http_set_alarm(struct http *http, int64_t span_ns)
{
    http->alarm_ns = span_ns == NEVER ? NEVER : clients_now_ns() + span_ns;
    http->client.wake_ns = MIN(http->read_deadline_ns, http->alarm_ns);
}

/* Only a write tells the two apart, since a socket that is closed answers it with a reset. So the
 * first byte of the reply to come, which is always the same, goes ahead. Later there is none to
 * spare, and a client that hangs up in a silence has left. */
bool http_is_still_read(struct http *http)
{
    struct client *client = &http->client;

    if (transport_is_broken(&client->transport))
        return false;
    if (http->reply == REPLY_NONE && !http->has_probed) {
        output_append(&client->output, span_of("H"));
        http->has_probed = true;
    }
    http->read_deadline_ns = clients_now_ns() + HANG_UP_GRACE_NS;
    return client->wrote_since_hang_up || output_size(&client->output) > 0;
}

static bool is_reading(const struct http *http)
{
    return http->request == REQUEST_HEAD || http->request == REQUEST_BODY;
}

/* Once the request is whole, its deadline for reading is free to time the grace. */
static void tend_handler(struct http *http)
{
    const int64_t now_ns = clients_now_ns();
    const bool is_forsaken = http->client.hung_up && http->request == REQUEST_WHOLE;

    if (is_forsaken)
        http->read_deadline_ns = MIN(http->read_deadline_ns, now_ns + HANG_UP_GRACE_NS);
    if (is_forsaken && now_ns >= http->read_deadline_ns) {
        handler->hang_up(http);
    } else if (now_ns >= http->alarm_ns) {
        http->alarm_ns = NEVER;
        handler->alarm(http);
    }
}

static void on_receive(struct client *client, struct span *input)
{
    struct http *http = http_of(client);

    if (http->request == REQUEST_SWITCHED) {
        http->tunnel->receive(http, input);
        return;
    }
    for (bool more = input->size > 0; more && is_reading(http);)
        more = parse(http, input);
    if (http->request == REQUEST_HEAD)
        client_hold(client, http->head.text.size);
    if (http->request >= REQUEST_ABANDONED)
        input->size = 0;
    if (http->request != REQUEST_HEAD && http->reply != REPLY_WHOLE)
        tend_handler(http);
}

/* To close with input unread would reset the connection, and the peer could lose the reply. */
static void linger(struct http *http)
{
    transport_shut_down(&http->client.transport);
    http->request = REQUEST_LINGERING;
    http->read_deadline_ns = clients_now_ns() + settings.send_timeout_ns;
    client_set_expendable(&http->client, true);
}

/* The next request waits until this reply has gone, so a client that reads nothing costs one. */
static void finish_reply(struct http *http)
{
    http->has_served = true;
    client_set_lasting(&http->client, false);
    if (http->request == REQUEST_WHOLE && http->keeps_alive)
        expect_request(http);
    else if (http->request == REQUEST_WHOLE || http->request == REQUEST_ABANDONED)
        linger(http);
    if (http->client.input.size > 0)
        client_wake(&http->client);
}

static bool on_sent(struct client *client)
{
    struct http *http = http_of(client);

    if (http->request == REQUEST_SWITCHED)
        return http->tunnel->sent(http);
    if (http->request != REQUEST_HEAD && http->reply != REPLY_WHOLE)
        handler->turn(http);
    if (http->reply == REPLY_WHOLE && output_size(&client->output) == 0) {
        if (http->is_cut && http->ends_at_close)
            return false;
        finish_reply(http);
    }
    if (http->reply == REPLY_WHOLE && output_size(&client->output) > 0) {
        client->wake_ns = NEVER;
        return true;
    }
    client->wake_ns = MIN(http->read_deadline_ns, http->alarm_ns);
    return http->request == REQUEST_WHOLE ||
           (!client->input_ended && clients_now_ns() < http->read_deadline_ns);
}

static void on_open(struct client *client)
{
    expect_request(http_of(client));
}

static void on_close(struct client *client)
{
    struct http *http = http_of(client);

    if (http->ends_at_close && http->reply == REPLY_WHOLE && !http->is_cut &&
        output_size(&client->output) == 0)
        transport_reset_at_close(&client->transport, false);
    handler->release(http);
    head_release(&http->head);
    buf_release(&http->reply_headers);
}

void http_open(struct ev_loop *loop, int listener, const struct http_handler *server)
{
    static struct protocol protocol = {0, 0, on_open, on_receive, on_sent, on_close};

    handler = server;
    protocol.size = handler->size;
    protocol.files = handler->files;
    clients_open(loop, listener, &protocol);
}

struct http *http_next(const struct http *previous)
{
    return http_of(clients_next(previous != NULL ? &previous->client : NULL));
}

void http_drain(void)
{
    draining = true;
    clients_stop_accepting();
}

bool http_is_draining(void)
{
    return draining;
}

static bool is_idle(const struct http *http)
{
    const int64_t grace_ns =
        http->has_served && http->head_bytes == 0 ? NEXT_REQUEST_GRACE_NS : BEGUN_REQUEST_GRACE_NS;

    if (http->request != REQUEST_HEAD)
        return http->request == REQUEST_LINGERING;
    return !http->client.is_ready && clients_now_ns() - http->expected_ns >= grace_ns;
}

bool http_is_idle(void)
{
    for (const struct http *each = http_next(NULL); each != NULL; each = http_next(each))
        if (!is_idle(each))
            return false;
    return true;
}
