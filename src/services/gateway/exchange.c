/* exchange.c: carry one request's call to the pool, and make its reply. Runs in the gateway. */
#include "services/gateway/exchange.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "services/gateway/connection.h"
#include "services/gateway/events.h"
#include "services/gateway/offload.h"

#define TIMEOUT_MAX_MS INT64_C(31536000000)

enum {
    META_VALUE_MAX = 1024,
    MESSAGE_SIZE = 1024,
};

/* It outlives an exchange that gives up, since a call's callback always runs. */
struct errand {
    struct exchange *exchange;
    answer_handler *handler;
    uint64_t call;
};

uint64_t exchange_replies[STATUS_LIMIT];

static const char *const header_names[HEADER_COUNT] = {
    [HEADER_HOST] = "host",
    [HEADER_CONTENT_TYPE] = "content-type",
    [HEADER_CONTENT_LENGTH] = "content-length",
    [HEADER_ACCEPT] = "accept",
    [HEADER_AUTHORIZATION] = "authorization",
    [HEADER_EXPECT] = "expect",
    [HEADER_ORIGIN] = "origin",
    [HEADER_FETCH_SITE] = "sec-fetch-site",
    [HEADER_TIMEOUT] = "x-timeout-ms",
    [HEADER_REQUEST_ID] = "x-request-id",
    [HEADER_TRACEPARENT] = "traceparent",
    [HEADER_TRACESTATE] = "tracestate",
};

static unsigned status_of(enum mw_code code)
{
    switch (code) {
    case MW_OK:
        return MHD_HTTP_OK;
    case MW_BAD_REQUEST:
        return MHD_HTTP_BAD_REQUEST;
    case MW_DENIED:
        return MHD_HTTP_FORBIDDEN;
    case MW_NOT_FOUND:
        return MHD_HTTP_NOT_FOUND;
    case MW_TOO_LARGE:
        return MHD_HTTP_CONTENT_TOO_LARGE;
    case MW_CANCELLED:
        return STATUS_CLIENT_CLOSED;
    case MW_CRASHED:
    case MW_WORKER_LOST:
    case MW_DISCONNECTED:
        return MHD_HTTP_BAD_GATEWAY;
    case MW_OVERLOADED:
    case MW_UNAVAILABLE:
    case MW_QUARANTINED:
    case MW_DEADLOCK:
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    case MW_TIMEOUT:
    case MW_WEDGED:
        return MHD_HTTP_GATEWAY_TIMEOUT;
    case MW_HANDLER:
        break;
    }
    return MHD_HTTP_INTERNAL_SERVER_ERROR;
}

static enum MHD_Result note_header(void *context, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    struct exchange *exchange = context;

    (void)kind;
    for (int i = 0; i < HEADER_COUNT; i++) {
        if ((name[0] | 0x20) == header_names[i][0] && strcasecmp(name, header_names[i]) == 0) {
            exchange->headers[i] = value;
            break;
        }
    }
    return MHD_YES;
}

/* The first of our types that Accept names; otherwise the request's own, unless that is bytes. */
static enum body_format choose_reply_format(const struct exchange *exchange)
{
    enum body_format format;

    for (const char *item = exchange->headers[HEADER_ACCEPT]; item != NULL;
         item = strchr(item, ',')) {
        item += *item == ',';
        if (body_format_named(item, &format))
            return format;
    }
    return exchange->format == BODY_MSGPACK ? BODY_MSGPACK : BODY_JSON;
}

static bool is_meta_value(const char *text)
{
    size_t size = 0;

    while (text[size] >= ' ' && text[size] <= '~')
        size++;
    return text[size] == '\0' && size <= META_VALUE_MAX;
}

static bool read_timeout(struct exchange *exchange, const char *text)
{
    char *end = NULL;

    exchange->timeout_ms = strtoll(text, &end, 10);
    if (isdigit((unsigned char)text[0]) && end[strspn(end, " \t")] == '\0' &&
        exchange->timeout_ms > 0 && exchange->timeout_ms <= TIMEOUT_MAX_MS)
        return true;
    return exchange_refuse(exchange, MW_BAD_REQUEST,
                           "X-Timeout-Ms must be a whole number of milliseconds, from 1 to a year");
}

bool exchange_read_headers(struct exchange *exchange)
{
    const char **headers = exchange->headers;

    MHD_get_connection_values(exchange->http, MHD_HEADER_KIND, note_header, exchange);
    if (headers[HEADER_CONTENT_TYPE] != NULL)
        body_format_named(headers[HEADER_CONTENT_TYPE], &exchange->format);
    exchange->reply_format = choose_reply_format(exchange);

    for (int i = HEADER_REQUEST_ID; i < HEADER_COUNT; i++) {
        if (headers[i] != NULL && !is_meta_value(headers[i])) {
            headers[i] = NULL;
            return exchange_refuse(exchange, MW_BAD_REQUEST,
                                   "the header %s must be at most %d characters of printable ASCII",
                                   header_names[i], META_VALUE_MAX);
        }
    }
    return headers[HEADER_TIMEOUT] == NULL || read_timeout(exchange, headers[HEADER_TIMEOUT]);
}

static void drop_request_bytes(struct exchange *exchange)
{
    free(msgpack_sbuffer_release(&exchange->payload));
    free(exchange->params.data);
    exchange->params = (struct body){0};
    connection_hold(exchange->connection, 0);
}

static void forget_errand(struct exchange *exchange)
{
    exchange_cancel(exchange);
    if (exchange->errand != NULL)
        exchange->errand->exchange = NULL;
    exchange->errand = NULL;
}

void exchange_release(struct exchange *exchange)
{
    forget_errand(exchange);
    events_release(exchange);
    drop_request_bytes(exchange);
    mw_answer_free(exchange->kept);
    if (exchange->response != NULL)
        MHD_destroy_response(exchange->response);
    *exchange = (struct exchange){.connection = exchange->connection, .http = exchange->http};
}

bool exchange_decode(const char *escaped, size_t size, char *text, size_t capacity)
{
    char *copy = strndup(escaped, size);
    size_t length = copy != NULL ? MHD_http_unescape(copy) : capacity;
    bool valid = length < capacity && strlen(copy) == length && mw_is_utf8(copy, length);

    if (valid)
        memcpy(text, copy, length + 1);
    free(copy);
    return valid;
}

void exchange_add_header(struct exchange *exchange, const char *name, const char *value)
{
    if (exchange->response != NULL)
        MHD_add_response_header(exchange->response, name, value);
}

void exchange_reply(struct exchange *exchange, unsigned status, struct MHD_Response *response,
                    const char *media_type)
{
    drop_request_bytes(exchange);
    exchange->status = status;
    exchange->response = response;
    exchange_replies[status]++;
    exchange_add_header(exchange, MHD_HTTP_HEADER_CONTENT_TYPE, media_type);
    if (exchange->headers[HEADER_REQUEST_ID] != NULL)
        exchange_add_header(exchange, "X-Request-Id", exchange->headers[HEADER_REQUEST_ID]);
    connection_resume(exchange->connection);
}

void exchange_reply_body(struct exchange *exchange, unsigned status, struct body body)
{
    struct MHD_Response *response =
        body.data != NULL
            ? MHD_create_response_from_buffer(body.size, body.data, MHD_RESPMEM_MUST_FREE)
            : NULL;

    if (response == NULL)
        free(body.data);
    exchange_reply(exchange, status, response, body_media_type(body.format));
    connection_hold(exchange->connection, body.size);
}

/* Only a request that never ran is safe for any client to send again. */
static void advise_retry(struct exchange *exchange, enum mw_code code, bool started)
{
    if (!started && exchange->status == MHD_HTTP_SERVICE_UNAVAILABLE)
        exchange_add_header(exchange, MHD_HTTP_HEADER_RETRY_AFTER,
                            code == MW_QUARANTINED ? "60" : "1");
}

static void send_answer(struct exchange *exchange, const struct mw_answer *answer, struct body body)
{
    enum mw_code code = mw_answer_code(answer);

    exchange_reply_body(exchange, status_of(code), body);
    advise_retry(exchange, code, mw_answer_started(answer));
}

static void convert_kept(struct exchange *exchange, struct conversion *conversion)
{
    conversion->body = body_of_answer(exchange->reply_format, exchange->kept);
}

static void send_kept(struct exchange *exchange, struct conversion *conversion)
{
    send_answer(exchange, exchange->kept, conversion->body);
    mw_answer_free(exchange->kept);
    exchange->kept = NULL;
}

void exchange_reply_answer(struct exchange *exchange, const struct mw_answer *answer)
{
    size_t size;

    if (mw_answer_result_bytes(answer, &size) == NULL)
        mw_answer_error_bytes(answer, &size);
    if (size < OFFLOAD_BYTES || exchange->reply_format == BODY_MSGPACK) {
        send_answer(exchange, answer, body_of_answer(exchange->reply_format, answer));
        return;
    }
    exchange->kept = mw_answer_copy(answer);
    connection_hold(exchange->connection, size);
    offload(exchange, convert_kept, send_kept);
}

bool exchange_refuse_as(struct exchange *exchange, unsigned status, enum mw_code code,
                        const char *message)
{
    exchange_reply_body(exchange, status,
                        body_of_error(exchange->reply_format, code, false, message));
    advise_retry(exchange, code, false);
    return false;
}

bool exchange_refuse(struct exchange *exchange, enum mw_code code, const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    return exchange_refuse_as(exchange, status_of(code), code, message);
}

static void on_answer(void *context, const struct mw_answer *answer)
{
    struct errand errand = *(struct errand *)context;

    free(context);
    if (errand.exchange == NULL)
        return;
    errand.exchange->errand = NULL;
    errand.handler(errand.exchange, answer);
}

void exchange_call(struct exchange *exchange, const char *method, msgpack_object params,
                   answer_handler *handler)
{
    struct mw_call_options options = {sizeof(options), exchange->timeout_ms};
    msgpack_object_kv meta[HEADER_COUNT - HEADER_REQUEST_ID];
    struct errand *errand = malloc(sizeof(*errand));
    size_t count = 0;

    if (errand == NULL) {
        exchange_refuse(exchange, MW_OVERLOADED, "the gateway is out of memory");
        return;
    }
    for (int i = HEADER_REQUEST_ID; i < HEADER_COUNT; i++)
        if (exchange->headers[i] != NULL)
            meta[count++] =
                (msgpack_object_kv){mw_text(header_names[i]), mw_text(exchange->headers[i])};
    options.meta = count > 0 ? mw_map(meta, count) : mw_nil();
    *errand = (struct errand){exchange, handler};

    enum mw_code code =
        mw_call_start(NULL, method, params, &options, on_answer, errand, &errand->call);
    if (code != MW_OK) {
        free(errand);
        exchange_refuse(exchange, code, "%s", mw_last_error());
        return;
    }
    exchange->errand = errand;
    drop_request_bytes(exchange);
}

void exchange_cancel(struct exchange *exchange)
{
    if (exchange->errand != NULL)
        mw_call_cancel(exchange->errand->call);
}

void exchange_give_up(struct exchange *exchange)
{
    if (exchange->errand == NULL)
        return;
    forget_errand(exchange);
    exchange_refuse(exchange, MW_UNAVAILABLE, "the router does not answer");
}
