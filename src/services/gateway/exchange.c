/* exchange.c: carry one request's call to the router, and make its reply. Runs in the gateway. Owns
 * the client's connection in the router; to close that is to cancel. */
#include "services/gateway/exchange.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "services/gateway/meta.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "worker/door.h"

/* It outlives an exchange that gives up, since its callback always runs. */
struct own_call {
    struct exchange *exchange;
    uint64_t number;
};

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
    exchange->accepted = accept_read(headers[HEADER_ACCEPT], exchange->payload.format);

    for (int i = HEADER_REQUEST_ID; i < HEADER_COUNT; i++) {
        if (headers[i] != NULL && !meta_is_value(headers[i]))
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

static void drop_writer(struct exchange *exchange)
{
    const struct reply_writer *writer = exchange->writer;

    exchange->writer = NULL;
    if (writer != NULL)
        writer->release(exchange);
}

/* All but a connection on which nothing is open, since the next request can use that. */
static void let_go(struct exchange *exchange)
{
    if (exchange->own_call != NULL) {
        exchange->own_call->exchange = NULL;
        mw_call_cancel(exchange->own_call->number);
        exchange->own_call = NULL;
    }
    if (exchange->on_answer != NULL || exchange->on_notification != NULL)
        disconnect(exchange);
    exchange->on_answer = NULL;
    exchange->on_notification = NULL;
    exchange->status = 0;
    body_reader_release(&exchange->payload);
    body_release(&exchange->body);
    drop_writer(exchange);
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

void exchange_end_stream(struct exchange *exchange)
{
    http_end_stream(&exchange->http);
    http_set_alarm(&exchange->http, NEVER);
    let_go(exchange);
}

/* It takes the place of whatever a writer was making. */
static void write_body(struct exchange *exchange)
{
    struct body *body = &exchange->body;

    drop_writer(exchange);
    if (body_write(body)) {
        const bool has_turned_error = body->is_error && exchange->status < HTTP_STATUS_BAD_REQUEST;

        exchange_reply(exchange, has_turned_error ? status_of(MW_HANDLER) : exchange->status,
                       body_media_type(body->format), &body->bytes);
        return;
    }
    client_hold(&exchange->http.client, body->source.size + body->bytes.size);
    client_wake(&exchange->http.client);
}

void exchange_continue(struct exchange *exchange)
{
    if (exchange->writer != NULL)
        exchange->writer->turn(exchange);
    else if (exchange->status != 0)
        write_body(exchange);
}

void exchange_reply_as(struct exchange *exchange, unsigned status, const struct message *answer)
{
    body_start(&exchange->body, exchange->accepted.body, answer);
    exchange->status = status;
    http_set_alarm(&exchange->http, NEVER);
    write_body(exchange);
}

static void advise(struct exchange *exchange, unsigned status, enum mw_code code, bool started)
{
    const char *delay = status_retry_after(status, code, started);

    if (delay != NULL)
        http_add_header(&exchange->http, "Retry-After", delay);
    if (status == HTTP_STATUS_UNAUTHORIZED)
        http_add_header(&exchange->http, "WWW-Authenticate", "Bearer");
}

/* With the header that HTTP demands of it, if there is one. 0 if the handler chose none. */
static unsigned take_chosen_status(struct exchange *exchange, struct span error)
{
    const uint64_t status = member_uint(error, "status");

    if (status == HTTP_STATUS_METHOD_NOT_ALLOWED)
        http_add_header(&exchange->http, "Allow", "POST");
    if (status == HTTP_STATUS_PROXY_AUTHENTICATION_REQUIRED)
        http_add_header(&exchange->http, "Proxy-Authenticate", "Bearer");
    return error_status_is_valid(status) ? (unsigned)status : 0;
}

void exchange_reply_answer(struct exchange *exchange, const struct message *answer)
{
    enum mw_code code = MW_HANDLER;

    if (answer->error.size == 0) {
        exchange_reply_as(exchange, HTTP_STATUS_OK, answer);
        return;
    }
    error_code_named(member_text(answer->error, "code"), &code);

    const unsigned chosen = take_chosen_status(exchange, answer->error);
    const unsigned status = chosen != 0 ? chosen : status_of(code);
    advise(exchange, status, code, member_is_true(answer->error, "started"));
    exchange_reply_as(exchange, status, answer);
}

void exchange_fail(struct exchange *exchange, unsigned status, const struct wire_error *error)
{
    if (exchange->http.reply == REPLY_STREAMING) {
        if (exchange->writer->cut != NULL)
            exchange->writer->cut(exchange, error);
        exchange_end_stream(exchange);
        return;
    }
    exchange->status = status != 0 ? status : status_of(error->code);
    advise(exchange, exchange->status, error->code, error->started);
    body_of_error(&exchange->body, exchange->accepted.body, error);
    write_body(exchange);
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
    else if (message->kind == MESSAGE_NOTIFICATION && exchange->on_notification != NULL)
        exchange->on_notification(exchange, message, shared);
}

/* A stream's items that have come are still written, so its error must wait behind them. */
static void on_lost(void *context, const struct wire_error *error)
{
    struct exchange *exchange = context;
    struct buf encoded = {0};

    error_pack(&encoded, error);
    if (exchange->on_answer != NULL && exchange->on_notification != NULL && !encoded.failed)
        take_answer(exchange, &(struct message){MESSAGE_ANSWER, .error = buf_span(&encoded)});
    else if (exchange->on_answer != NULL || exchange->on_notification != NULL)
        exchange_fail(exchange, 0, error);
    buf_release(&encoded);
    disconnect(exchange);
}

static void await(struct exchange *exchange, answer_handler *handler, notification_handler *on_item)
{
    exchange->on_answer = handler;
    exchange->on_notification = on_item;
}

/* One call is open at a time, and giving up on it closes the connection; so any msgid will do. */
static void send_call(struct exchange *exchange, const char *method, struct buf *params,
                      bool composed, answer_handler *handler, notification_handler *on_item)
{
    static const struct mw_connection_ops ops = {on_receive, on_lost};
    const struct mw_sender sender = {{exchange->caller.name, exchange->caller.size}, composed};
    struct message call = {MESSAGE_REQUEST, 0, span_of(method), buf_span(params),
                           .stream = on_item != NULL};
    struct buf meta = {0};
    enum mw_code code = MW_OK;

    meta_pack(&meta, &exchange->http.head, 0);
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
        await(exchange, handler, on_item);
    buf_release(&meta);
    buf_release(params);
    body_reader_release(&exchange->payload);
    client_hold(&exchange->http.client, 0);
}

void exchange_call(struct exchange *exchange, const char *method, struct buf *params, bool composed,
                   answer_handler *handler)
{
    send_call(exchange, method, params, composed, handler, NULL);
}

void exchange_stream(struct exchange *exchange, const char *method, struct buf *params,
                     notification_handler *on_item, answer_handler *on_answer)
{
    send_call(exchange, method, params, false, on_answer, on_item);
}

void exchange_query(struct exchange *exchange, const char *method, answer_handler *handler)
{
    struct buf params = {0};

    pack_array(&params, 1);
    pack_bool(&params, true);
    http_set_alarm(&exchange->http, ROUTER_PATIENCE_NS);
    exchange_call(exchange, method, &params, true, handler);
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
