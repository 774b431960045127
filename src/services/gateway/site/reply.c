/* reply.c: make an HTTP reply of an application's pieces. Runs in the gateway, which alone frames
 * the reply, and believes nothing that a worker sends. */
#include "services/gateway/site/reply.h"

#include <mwpool/worker.h>

#include "services/gateway/site/tunnel.h"
#include "services/gateway/websocket_handshake.h"
#include "wire/web.h"
#include "worker/door.h"

#define KEPT_BYTES_MAX (64 * KIB)
#define SHORT_REPLY_BYTES (64 * KIB) /* that the kernel may hold, unseen by send_timeout */

/* Once all of a body is there, as it is at once for HEAD, the application may go on for so long.
 * It is usually about to end; but the connection's next request waits for it. */
#define SURPLUS_NS SECOND
#define SURPLUS_BYTES_MAX MIB

/* ---- Endings ---- */

void reply_refuse(struct site_request *request, unsigned status, const char *why)
{
    struct http *http = &request->http;
    struct buf page = {0};

    if (status >= HTTP_STATUS_BAD_REQUEST)
        buf_printf(&page, "%s\n", status_line(status));
    if (why != NULL)
        buf_printf(&page, "%s\n", why);
    request->reply.status = status;
    request->reply.size = http->method != HTTP_HEAD ? page.size : 0;
    http_reply(http, status, "text/plain; charset=utf-8", &page);
    request_finish(request);
}

/* Ends it if it can; if not, tells the router and the budget how things stand. */
static void settle(struct site_request *request)
{
    struct site_reply *reply = &request->reply;
    struct http *http = &request->http;

    if (reply->ending == ENDING_NONE || !backlog_is_empty(&reply->backlog)) {
        client_hold(&http->client, http->head.text.size + reply->backlog.overflow.size);
        if (request->is_calling)
            mw_connection_set_unsent(request->connection, backlog_pressure(&reply->backlog, http));
        return;
    }
    if (reply->ending == ENDING_CUT)
        http_cut(http);
    else
        http_end_stream(http);
    request_finish(request);
}

static void end(struct site_request *request, enum site_ending ending)
{
    request->reply.ending = ending;
    request_drop_call(request);
    settle(request);
}

void reply_give_up(struct site_request *request, unsigned status)
{
    const struct site_reply *reply = &request->reply;

    if (reply->status == 0)
        reply_refuse(request, status, NULL);
    else if (reply->ending == ENDING_NONE)
        end(request, reply->size == reply->length ? ENDING_WHOLE : ENDING_CUT);
}

void reply_unavailable(struct site_request *request, enum mw_code code, bool started)
{
    const char *delay = status_retry_after(HTTP_STATUS_SERVICE_UNAVAILABLE, code, started);

    if (delay != NULL && request->reply.status == 0)
        http_add_header(&request->http, "Retry-After", delay);
    reply_give_up(request, HTTP_STATUS_SERVICE_UNAVAILABLE);
}

void reply_abandon(struct site_request *request)
{
    http_cut(&request->http);
    request_finish(request);
}

void reply_continue(struct site_request *request)
{
    if (request->reply.status == 0)
        return;
    if (backlog_feed(&request->reply.backlog, &request->http, &request->caller))
        settle(request);
    else
        reply_abandon(request);
}

/* ---- The head ---- */

/* False unless it is a number, and the same as any before it. */
static bool read_length(struct span value, uint64_t *length)
{
    struct span digits;
    const int64_t number = head_next_item(&value, '\0', &digits) ? web_number(digits) : -1;

    if (number < 0)
        return false;
    if (*length == HTTP_LENGTH_UNKNOWN)
        *length = (uint64_t)number;
    return *length == (uint64_t)number;
}

static bool asks_to_close(struct span value)
{
    for (struct span item; head_next_item(&value, ',', &item);)
        if (web_word_is(item, "close"))
            return true;
    return false;
}

/* Those are about the connection, which is the gateway's. A 426 must name what it demands. */
static bool is_hop_by_hop(struct span name, unsigned status)
{
    return web_word_is(name, "connection") || web_word_is(name, "keep-alive") ||
           web_word_is(name, "proxy-connection") || web_word_is(name, "te") ||
           web_word_is(name, "trailer") || web_word_is(name, "transfer-encoding") ||
           (web_word_is(name, "upgrade") && status != HTTP_STATUS_UPGRADE_REQUIRED);
}

static bool is_gateways_own(struct span name, unsigned status)
{
    return is_hop_by_hop(name, status) ||
           (status == WEB_ACCEPTED && (web_word_is(name, "sec-websocket-accept") ||
                                       web_word_is(name, "sec-websocket-extensions")));
}

static void append_line(struct buf *lines, struct span name, struct span value)
{
    buf_append(lines, name.data, name.size);
    buf_append(lines, ": ", 2);
    buf_append(lines, value.data, value.size);
    buf_append(lines, "\r\n", 2);
}

/* Returns NULL, or what is wrong. The lines last until the next call. */
static const char *read_fields(struct http *http, struct span fields, struct http_start *start)
{
    static struct buf lines;

    if (lines.size > KEPT_BYTES_MAX)
        buf_release(&lines);
    buf_clear(&lines);
    for (struct span name, value; web_next_field(&fields, &name, &value);) {
        if (!web_name_is_valid(name) || !web_value_is_valid(value))
            return "has a header with a character that HTTP forbids";
        if (web_word_is(name, "content-length")) {
            if (!read_length(value, &start->length))
                return "has a Content-Length that is not one number";
        } else if (!is_gateways_own(name, start->status)) {
            start->has_date |= web_word_is(name, "date");
            append_line(&lines, name, value);
        } else if (web_word_is(name, "connection") && asks_to_close(value)) {
            http->keeps_alive = false;
        }
    }
    start->lines = buf_span(&lines);
    if (fields.size > 0)
        return "has a header with no value";
    return lines.failed ? "has more headers than there is memory for" : NULL;
}

/* An empty body for HEAD says nothing of the one that GET would have. */
static void choose_length(struct http_start *start, bool is_head, const struct span *whole_body)
{
    const bool is_empty =
        start->status == HTTP_STATUS_NO_CONTENT || start->status == HTTP_STATUS_NOT_MODIFIED;

    start->has_no_body = is_empty || is_head;
    if (start->status == HTTP_STATUS_NO_CONTENT)
        start->length = HTTP_LENGTH_UNKNOWN;
    else if (start->length == HTTP_LENGTH_UNKNOWN && whole_body != NULL && !is_empty &&
             (whole_body->size > 0 || !is_head))
        start->length = whole_body->size;
}

/* Returns as read_fields. */
static const char *start_reply(struct site_request *request, const struct web_piece *head,
                               bool is_last)
{
    struct http_start start = {head->number, head->reason, .length = HTTP_LENGTH_UNKNOWN};
    struct site_reply *reply = &request->reply;
    struct http *http = &request->http;
    const bool accepts = start.status == WEB_ACCEPTED && websocket_is_asked(http);

    if (!accepts && (start.status < HTTP_STATUS_OK || start.status >= STATUS_LIMIT))
        return "has a status that is not from 200 to 999";
    if (!web_value_is_valid(start.reason))
        return "has a status with a character that HTTP forbids";

    const char *fault = read_fields(http, head->fields, &start);
    if (fault != NULL)
        return fault;
    if (accepts) {
        tunnel_open(request, start.lines, is_last);
        return NULL;
    }
    choose_length(&start, http->method == HTTP_HEAD, is_last ? &head->body : NULL);
    http_start_reply(http, &start);
    reply->status = start.status;
    reply->has_no_body = start.has_no_body;
    reply->length = start.has_no_body ? 0 : start.length;
    if (reply->length == 0 && !is_last)
        http_set_alarm(http, SURPLUS_NS);
    return NULL;
}

/* ---- The body ---- */

static void complain(const struct site_request *request, const char *fault, const char *remedy)
{
    mw_log(NULL, MW_LOG_ERROR, "the application's reply to %s %s; %s", request_title(request).data,
           fault, remedy);
}

static void add_body(struct site_request *request, struct span bytes, bool is_last)
{
    struct site_reply *reply = &request->reply;
    const size_t size = MIN(bytes.size, reply->length - reply->size);

    if (size < bytes.size && reply->surplus == 0 && !reply->has_no_body)
        complain(request, "is longer than its Content-Length", "the rest is left out");
    reply->size += size;
    reply->surplus += bytes.size - size;
    if (reply->size > SHORT_REPLY_BYTES)
        transport_limit_unsent(&request->http.client.transport);
    backlog_add(&reply->backlog, &request->http, &request->caller, (struct span){bytes.data, size});
    if (size > 0 && reply->size == reply->length && !is_last)
        http_set_alarm(&request->http, SURPLUS_NS);
}

/* Returns as read_fields. */
static const char *take_piece(struct site_request *request, struct span encoded, bool is_last)
{
    const struct site_reply *reply = &request->reply;
    struct web_piece piece;

    if (!web_read_piece(encoded, &piece))
        return "is malformed";
    if (reply->status == 0) {
        const char *fault =
            piece.kind == WEB_PIECE_HEAD ? start_reply(request, &piece, is_last) : "has no status";

        if (fault != NULL || request->tunnel != NULL)
            return fault;
    } else if (piece.kind != WEB_PIECE_BYTES && piece.kind != WEB_PIECE_NONE) {
        return "is malformed";
    }
    add_body(request, piece.body, is_last);
    if (is_last && reply->length != HTTP_LENGTH_UNKNOWN && reply->size < reply->length)
        return "is shorter than its Content-Length";
    return NULL;
}

void reply_take(struct site_request *request, struct span encoded, bool is_last)
{
    const char *fault = take_piece(request, encoded, is_last);

    if (request->tunnel != NULL)
        return;
    if (fault != NULL) {
        complain(request, fault,
                 request->reply.status == 0 ? "the client gets 500" : "its connection is cut");
        reply_give_up(request, HTTP_STATUS_INTERNAL_SERVER_ERROR);
    } else if (is_last || request->reply.surplus > SURPLUS_BYTES_MAX) {
        end(request, ENDING_WHOLE);
    } else {
        settle(request);
    }
}
