/* exchange.c: carry one request's call to the router, and make its reply. Runs in the gateway. Owns
 * the client's connection in the router; to close that is to cancel. */
#include "services/gateway/exchange.h"

#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "worker/door.h"

enum {
    META_VALUE_MAX = 1024,
};

/* It outlives an exchange that gives up, since its callback always runs. */
struct own_call {
    struct exchange *exchange;
    uint64_t number;
};

static unsigned status_of(enum mw_code code)
{
    static const unsigned statuses[] = {
        [MW_BAD_REQUEST] = 400, [MW_DENIED] = 403,       [MW_NOT_FOUND] = 404,
        [MW_TOO_LARGE] = 413,   [MW_CANCELLED] = 499,    [MW_CRASHED] = 502,
        [MW_WORKER_LOST] = 502, [MW_DISCONNECTED] = 502, [MW_OVERLOADED] = 503,
        [MW_UNAVAILABLE] = 503, [MW_QUARANTINED] = 503,  [MW_DEADLOCK] = 503,
        [MW_TIMEOUT] = 504,     [MW_WEDGED] = 504,
    };

    return code < COUNT_OF(statuses) && statuses[code] != 0 ? statuses[code] : 500;
}

/* Of our types, the first that Accept weighs most. One that it does not name comes in only for want
 * of a better: the request's own type, unless that is bytes, and then the other. */
static enum body_format choose_reply_format(const char *accept, enum body_format own)
{
    const enum body_format usual = own == BODY_MSGPACK ? BODY_MSGPACK : BODY_JSON;
    const enum body_format other = own == BODY_MSGPACK ? BODY_JSON : BODY_MSGPACK;
    enum body_format best = usual, format;
    double best_weight = 0, unnamed_weight = 0;
    bool named[BODY_BYTES + 1] = {0};
    struct span item;

    for (struct span list = span_of(accept ? accept : ""); head_next_item(&list, ',', &item);) {
        const struct span q = head_parameter(item, "q");
        const double weight = q.size > 0 ? strtod(q.data, NULL) : 1;

        if (body_format_named(item.data, &format)) {
            named[format] = true;
            best = weight > best_weight ? format : best;
            best_weight = MAX(weight, best_weight);
        } else if (item.data[0] == '*' || strncasecmp(item.data, "application/*", 13) == 0) {
            unnamed_weight = weight;
        }
    }
    if ((best_weight > 0 && best_weight >= unnamed_weight) || (named[usual] && named[other]))
        return best;
    return named[usual] ? other : usual;
}

static bool is_meta_value(const char *text)
{
    size_t size = 0;

    while (text[size] >= ' ' && text[size] <= '~')
        size++;
    return text[size] == '\0' && size <= META_VALUE_MAX;
}

/* It counts from now, so the time that the body takes is part of it. */
static bool read_timeout(struct exchange *exchange, const char *text)
{
    int64_t timeout_ns = 0;
    const char *fault = body_read_timeout(text, &timeout_ns);

    if (fault != NULL)
        return exchange_refuse_as(exchange, 0, MW_BAD_REQUEST, fault);
    exchange->deadline_ns = clients_now_ns() + timeout_ns;
    http_set_alarm(&exchange->http, timeout_ns);
    return true;
}

bool exchange_begin(struct exchange *exchange)
{
    const char **headers = exchange->http.head.headers;

    exchange->caller.size = 0;
    exchange->deadline_ns = NEVER;
    exchange->payload.format = BODY_JSON;
    exchange->payload.limit = settings.max_message;
    if (headers[HEADER_CONTENT_TYPE] != NULL)
        body_format_named(headers[HEADER_CONTENT_TYPE], &exchange->payload.format);
    exchange->reply_format = choose_reply_format(headers[HEADER_ACCEPT], exchange->payload.format);

    for (int i = HEADER_REQUEST_ID; i < HEADER_COUNT; i++) {
        if (headers[i] != NULL && !is_meta_value(headers[i]))
            return exchange_refuse(exchange, MW_BAD_REQUEST,
                                   "the header %s must be at most %d characters of printable ASCII",
                                   header_names[i].data, META_VALUE_MAX);
        if (headers[i] != NULL && i == HEADER_REQUEST_ID)
            http_add_header(&exchange->http, "X-Request-Id", headers[i]);
    }
    return headers[HEADER_TIMEOUT] == NULL || read_timeout(exchange, headers[HEADER_TIMEOUT]);
}

static void disconnect(struct exchange *exchange)
{
    mw_connection_close(exchange->connection);
    exchange->connection = NULL;
}

/* All but a connection on which nothing is open, since the next request can use that. */
static void let_go(struct exchange *exchange)
{
    if (exchange->own_call != NULL) {
        exchange->own_call->exchange = NULL;
        mw_call_cancel(exchange->own_call->number);
        exchange->own_call = NULL;
    }
    if (exchange->on_answer != NULL || exchange->on_event != NULL)
        disconnect(exchange);
    exchange->on_answer = NULL;
    exchange->on_event = NULL;
    exchange->status = 0;
    body_reader_release(&exchange->payload);
    body_release(&exchange->body);
    feed_release(&exchange->feed);
    client_hold(&exchange->http.client, 0);
}

void exchange_release(struct exchange *exchange)
{
    let_go(exchange);
    disconnect(exchange);
}

/* ---- Replies ---- */

void exchange_reply(struct exchange *exchange, unsigned status, const char *media_type,
                    struct buf *body)
{
    http_reply(&exchange->http, status, media_type, body);
    let_go(exchange);
}

void exchange_continue(struct exchange *exchange)
{
    struct body *body = &exchange->body;

    if (exchange->status == 0)
        return;
    if (body_write(body)) {
        const bool has_turned_error = body->is_error && exchange->status < HTTP_STATUS_BAD_REQUEST;

        exchange_reply(exchange, has_turned_error ? status_of(MW_HANDLER) : exchange->status,
                       body_media_type(body->format), &body->bytes);
        return;
    }
    client_hold(&exchange->http.client, body->source.size + body->bytes.size);
    client_wake(&exchange->http.client);
}

void exchange_reply_as(struct exchange *exchange, unsigned status, const struct message *answer)
{
    body_start(&exchange->body, exchange->reply_format, answer);
    exchange->status = status;
    http_set_alarm(&exchange->http, NEVER);
    exchange_continue(exchange);
}

/* Only a request that never ran is safe for any client to send again. */
static void advise(struct exchange *exchange, unsigned status, enum mw_code code, bool started)
{
    if (status == HTTP_STATUS_SERVICE_UNAVAILABLE && !started)
        http_add_header(&exchange->http, "Retry-After", code == MW_QUARANTINED ? "60" : "1");
    if (status == HTTP_STATUS_UNAUTHORIZED)
        http_add_header(&exchange->http, "WWW-Authenticate", "Bearer");
}

void exchange_reply_answer(struct exchange *exchange, const struct message *answer)
{
    enum mw_code code = MW_HANDLER;

    if (answer->error.size == 0) {
        exchange_reply_as(exchange, HTTP_STATUS_OK, answer);
        return;
    }
    error_code_named(member_text(answer->error, "code"), &code);
    advise(exchange, status_of(code), code, member_is_true(answer->error, "started"));
    exchange_reply_as(exchange, status_of(code), answer);
}

void exchange_fail(struct exchange *exchange, unsigned status, const struct wire_error *error)
{
    if (exchange->http.reply == REPLY_STREAMING) {
        http_end_stream(&exchange->http);
        let_go(exchange);
        return;
    }
    exchange->status = status != 0 ? status : status_of(error->code);
    advise(exchange, exchange->status, error->code, error->started);
    body_of_error(&exchange->body, exchange->reply_format, error);
    exchange_continue(exchange);
}

bool exchange_refuse_as(struct exchange *exchange, unsigned status, enum mw_code code,
                        const char *message)
{
    exchange_fail(exchange, status, &(struct wire_error){code, false, span_of(message)});
    return false;
}

bool exchange_refuse(struct exchange *exchange, enum mw_code code, const char *format, ...)
{
    struct buf message = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&message, format, args);
    va_end(args);
    exchange_refuse_as(exchange, 0, code, buf_text(&message));
    buf_release(&message);
    return false;
}

/* ---- Calls ---- */

static void take_answer(struct exchange *exchange, const struct message *answer)
{
    answer_handler *handler = exchange->on_answer;

    exchange->on_answer = NULL;
    handler(exchange, answer);
}

static void on_receive(void *context, const struct message *message, uint64_t shared)
{
    struct exchange *exchange = context;

    if (message->kind == MESSAGE_ANSWER && exchange->on_answer != NULL)
        take_answer(exchange, message);
    else if (message->kind == MESSAGE_NOTIFICATION && exchange->on_event != NULL)
        exchange->on_event(exchange, message, shared);
}

static void on_lost(void *context, const struct wire_error *error)
{
    struct exchange *exchange = context;

    if (exchange->on_answer != NULL || exchange->on_event != NULL)
        exchange_fail(exchange, 0, error);
    disconnect(exchange);
}

static void pack_meta(struct buf *meta, const char *const *headers)
{
    size_t count = 0;

    for (int i = HEADER_REQUEST_ID; i < HEADER_COUNT; i++)
        count += headers[i] != NULL;
    if (count > 0)
        pack_map(meta, count);
    for (int i = HEADER_REQUEST_ID; i < HEADER_COUNT; i++)
        if (headers[i] != NULL)
            pack_key_text(meta, header_names[i].data, headers[i]);
}

/* One call is open at a time, and giving up on it closes the connection; so any msgid will do. */
void exchange_call(struct exchange *exchange, const char *method, struct buf *params, bool composed,
                   answer_handler *handler)
{
    static const struct mw_connection_ops ops = {on_receive, on_lost};
    const struct mw_sender sender = {{exchange->caller.name, exchange->caller.size}, composed};
    struct message call = {MESSAGE_REQUEST, 0, span_of(method), buf_span(params)};
    struct buf meta = {0};
    enum mw_code code = MW_OK;

    pack_meta(&meta, exchange->http.head.headers);
    call.meta = buf_span(&meta);
    if (exchange->deadline_ns != NEVER)
        call.timeout_ns = exchange->deadline_ns - clients_now_ns();
    if (exchange->connection == NULL)
        exchange->connection = mw_connection_open(&ops, exchange);

    if (exchange->deadline_ns != NEVER && call.timeout_ns <= 0)
        exchange_refuse(exchange, MW_TIMEOUT, BODY_IS_LATE);
    else if (exchange->connection == NULL || params->failed || meta.failed)
        exchange_refuse(exchange, MW_OVERLOADED, "the gateway has no room for this call");
    else if ((code = mw_connection_send(exchange->connection, &sender, &call)) != MW_OK)
        exchange_refuse(exchange, code, "%s", mw_last_error());
    else
        exchange->on_answer = handler;
    buf_release(&meta);
    buf_release(params);
    body_reader_release(&exchange->payload);
    client_hold(&exchange->http.client, 0);
}

static void on_own_answer(void *context, const struct mw_answer *answer)
{
    struct exchange *exchange = ((struct own_call *)context)->exchange;
    struct message message = {MESSAGE_ANSWER};

    free(context);
    if (exchange == NULL)
        return;
    exchange->own_call = NULL;
    message.error.data = mw_answer_error_bytes(answer, &message.error.size);
    message.result.data = mw_answer_result_bytes(answer, &message.result.size);
    take_answer(exchange, &message);
}

void exchange_ask(struct exchange *exchange, const char *method, int64_t timeout_ms,
                  answer_handler *handler)
{
    const struct mw_call_options options = {sizeof(options), timeout_ms};
    struct own_call *call = xmalloc(sizeof(*call));
    const enum mw_code code =
        mw_call_start(NULL, method, mw_nil(), &options, on_own_answer, call, &call->number);

    if (code != MW_OK) {
        free(call);
        exchange_refuse(exchange, code, "%s", mw_last_error());
        return;
    }
    call->exchange = exchange;
    exchange->own_call = call;
    exchange->on_answer = handler;
    http_set_alarm(&exchange->http, ROUTER_PATIENCE_NS + timeout_ms * MILLISECOND);
}
