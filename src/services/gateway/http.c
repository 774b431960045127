/* http.c: take each connection through its requests and replies, as RFC 9112 frames them. Runs in
 * the gateway. llhttp parses, and is paused at the end of each head and of each request. */
#include "services/gateway/http.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

#include "services/gateway/settings.h"

#define HEAD_BYTES_MAX (16 * KIB)
#define DISCARDED_BYTES_MAX MIB /* of a refused body; a larger one costs the connection */
#define COPIED_BYTES_MAX (16 * KIB)
#define COPIED_CHUNK_BYTES_MAX (128 * KIB)
#define BODY_NS_PER_BYTE (SECOND / 16384) /* what a body earns, beyond send_timeout */

/* A client that closes its sending half after its request still gets a prompt answer. */
#define HANG_UP_GRACE_NS (100 * MILLISECOND)

uint64_t http_replies[STATUS_LIMIT];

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
static const char *in_decimal(size_t number)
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
    if (draining || http->request == REQUEST_ABANDONED)
        http->keeps_alive = false;
}

/* Queues the head, with one more header unless `name` is NULL, and then a short body. */
static void send_head(struct http *http, unsigned status, const char *media_type, const char *name,
                      const char *value, struct span body)
{
    static struct buf text;

    settle_connection(http);
    buf_clear(&text);
    append_text(&text, "HTTP/1.1 ");
    append_text(&text, status_line(status));
    append_text(&text, "\r\n");
    append_header(&text, "Date", date_now());
    append_header(&text, "Content-Type", media_type);
    if (!http->keeps_alive || !http->is_version_1_1)
        append_header(&text, "Connection", http->keeps_alive ? "keep-alive" : "close");
    if (name != NULL)
        append_header(&text, name, value);
    buf_append(&text, http->reply_headers.data, http->reply_headers.size);
    append_text(&text, "\r\n");
    buf_append(&text, body.data, body.size);

    output_append(&http->client.output, buf_span(&text));
    http->client.output.tail.failed |= text.failed || http->reply_headers.failed;
    buf_release(&http->reply_headers);
    http->alarm_ns = NEVER;
    http_replies[status]++;
    client_wake(&http->client);
}

void http_reply(struct http *http, unsigned status, const char *media_type, struct buf *body)
{
    const bool is_sent = http->method != HTTP_HEAD, is_short = body->size <= COPIED_BYTES_MAX;

    send_head(http, status, media_type, "Content-Length", in_decimal(body->size),
              is_sent && is_short ? buf_span(body) : (struct span){0});
    http->client.output.tail.failed |= body->failed;
    http->reply = REPLY_WHOLE;
    if (is_sent && !is_short)
        output_take(&http->client.output, body);
    buf_release(body);
}

/* HTTP/1.0 has no chunks, so there the end of the connection is the end of the reply. */
void http_start_stream(struct http *http, unsigned status, const char *media_type)
{
    http->keeps_alive &= http->is_version_1_1;
    send_head(http, status, media_type, http->is_version_1_1 ? "Transfer-Encoding" : NULL,
              "chunked", (struct span){0});
    http->reply = http->method == HTTP_HEAD ? REPLY_WHOLE : REPLY_STREAMING;
}

/* False if nothing is to be written. A chunk of no bytes would end the reply. */
static bool begin_chunk(struct http *http, const struct buf *bytes)
{
    char size[sizeof("ffffffffffffffff\r\n")];

    if (http->reply != REPLY_STREAMING)
        return false;
    http->client.output.tail.failed |= bytes->failed;
    client_wake(&http->client);
    if (bytes->size > 0 && http->is_version_1_1 &&
        snprintf(size, sizeof(size), "%zx\r\n", bytes->size) > 0)
        output_append(&http->client.output, span_of(size));
    return bytes->size > 0;
}

static void end_chunk(struct http *http)
{
    if (http->is_version_1_1)
        output_append(&http->client.output, span_of("\r\n"));
}

/* It is copied up to a larger size than a whole reply, since each piece of the output costs a
 * system call. */
void http_write_stream(struct http *http, struct buf *bytes)
{
    if (begin_chunk(http, bytes)) {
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
    if (!begin_chunk(http, &block->bytes))
        return;
    output_share(&http->client.output, block);
    end_chunk(http);
}

void http_end_stream(struct http *http)
{
    if (http->reply != REPLY_STREAMING)
        return;
    if (http->is_version_1_1)
        output_append(&http->client.output, span_of("0\r\n\r\n"));
    http->reply = REPLY_WHOLE;
    client_wake(&http->client);
}

/* ---- Requests ---- */

/* For what is not a request that any handler could serve. */
static void refuse(struct http *http, unsigned status, const char *why)
{
    struct buf body = {0};

    http->request = REQUEST_ABANDONED;
    http->keeps_alive = false;
    if (http->reply != REPLY_NONE)
        return;
    handler->release(http);
    buf_printf(&body, "cannot read this HTTP request: %s\n", why);
    http_reply(http, status, "text/plain; charset=utf-8", &body);
}

/* Trailers come the same way, and are left out. */
static int on_text(llhttp_t *parser, const char *data, size_t size)
{
    struct http *http = CONTAINER_OF(parser, struct http, parser);

    if (http->request == REQUEST_HEAD)
        buf_append(&http->head.text, data, size);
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
    http->unchecked = data + size;
    http->last_byte = '\0';
    http->read_deadline_ns += (int64_t)size * BODY_NS_PER_BYTE;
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

static void expect_request(struct http *http)
{
    llhttp_init(&http->parser, HTTP_REQUEST, &callbacks);
    head_clear(&http->head);
    http->method = HTTP_GET;
    http->request = REQUEST_HEAD;
    http->reply = REPLY_NONE;
    http->head_bytes = 0;
    http->has_target = false;
    http->alarm_ns = NEVER;
    http->read_deadline_ns = clients_now_ns() + settings.send_timeout_ns;
    http->client.wake_ns = http->read_deadline_ns;
    client_set_expendable(&http->client, true);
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
    else if (coding != NULL && (!http->is_version_1_1 || (parser->flags & F_CHUNKED) == 0))
        refuse(http, 400, "its Transfer-Encoding does not say where the body ends");
    else if (coding != NULL && strcasecmp(coding, "chunked") != 0)
        refuse(http, 501, "the only Transfer-Encoding is chunked");
    return http->reply == REPLY_NONE;
}

static void take_head(struct http *http)
{
    http->method = http->parser.method;
    http->content_length = http->parser.content_length;
    http->is_version_1_1 = http->parser.http_minor > 0;
    http->keeps_alive = llhttp_should_keep_alive(&http->parser);
    if (!check_head(http))
        return;

    const char *expected = http->head.headers[HEADER_EXPECT];
    http->awaits_continue =
        http->is_version_1_1 && expected != NULL && strcasecmp(expected, "100-continue") == 0;
    http->request = REQUEST_BODY;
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
    size_t plain = 0;

    for (; size > 0 && http->head.text.size > 0 && !isascii(input->data[0]); size--) {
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
    size_t size = in_head ? MIN(input->size, HEAD_BYTES_MAX - http->head_bytes) : input->size;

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
    else if (!paused && in_head && http->head_bytes == HEAD_BYTES_MAX)
        refuse(http, http->has_target ? 431 : 414, "its head is longer than 16K");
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

    for (bool more = input->size > 0; more && is_reading(http);)
        more = parse(http, input);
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

    if (http->request != REQUEST_HEAD && http->reply != REPLY_WHOLE)
        handler->turn(http);
    if (http->reply == REPLY_WHOLE && output_size(&client->output) == 0)
        finish_reply(http);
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

    handler->release(http);
    head_release(&http->head);
    buf_release(&http->reply_headers);
}

void http_open(struct ev_loop *loop, int listener, const struct http_handler *server)
{
    static struct protocol protocol = {0, on_open, on_receive, on_sent, on_close};

    handler = server;
    protocol.size = handler->size;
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

bool http_is_idle(void)
{
    for (const struct http *each = http_next(NULL); each != NULL; each = http_next(each))
        if (each->request != REQUEST_HEAD && each->request != REQUEST_LINGERING)
            return false;
    return true;
}
