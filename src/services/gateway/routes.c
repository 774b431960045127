/* routes.c: find what a request asks for, read its body, and serve the probes. Runs in the
 * gateway. */
#include "services/gateway/routes.h"

#include <strings.h>

#include "services/gateway/calls.h"
#include "services/gateway/events.h"
#include "services/gateway/jobs.h"
#include "services/gateway/live.h"
#include "services/gateway/metrics.h"
#include "services/gateway/openapi.h"
#include "wire/read.h"

struct route {
    llhttp_method_t method;
    const char *path; /* a star stands for the exchange's `name` */
    void (*serve)(struct exchange *exchange);
    bool is_probe; /* anyone may ask */
};

static void reply_alive(struct exchange *exchange, const struct message *answer)
{
    const struct message yes = {.result = span_of("\xc3")}; /* true */
    const struct wire_error no = {MW_UNAVAILABLE, false, member_text(answer->error, "message")};

    if (answer->error.size == 0)
        exchange_reply_answer(exchange, &yes);
    else
        exchange_fail(exchange, 0, &no);
}

static void reply_ready(struct exchange *exchange, const struct message *answer)
{
    const struct span state = member_text(answer->result, "state");
    struct span obstacles = member_value(answer->result, "obstacles"), pool, why;
    uint32_t count;

    if (answer->error.size > 0 || member_is_true(answer->result, "ready"))
        reply_alive(exchange, answer);
    else if (read_map(&obstacles, &count) && read_str(&obstacles, &pool) &&
             read_str(&obstacles, &why))
        exchange_refuse(exchange, MW_UNAVAILABLE, "pool \"%.*s\" cannot serve: %.*s",
                        (int)pool.size, pool.data, (int)why.size, why.data);
    else
        exchange_refuse(exchange, MW_UNAVAILABLE, "the server is %.*s", (int)state.size,
                        state.data);
}

static void serve_alive(struct exchange *exchange)
{
    exchange_ask(exchange, "pool.health", 0, reply_alive);
}

static void serve_ready(struct exchange *exchange)
{
    exchange_ask(exchange, "pool.health", 0, reply_ready);
}

static const struct route routes[] = {
    {HTTP_POST, "/call/*", calls_serve},
    {HTTP_POST, "/jobs", jobs_serve_submit},
    {HTTP_GET, "/jobs", jobs_serve_list},
    {HTTP_GET, "/jobs/*", jobs_serve_get},
    {HTTP_GET, "/jobs/*/wait", jobs_serve_verb},
    {HTTP_POST, "/jobs/*/cancel", jobs_serve_verb},
    {HTTP_POST, "/jobs/*/retry", jobs_serve_verb},
    {HTTP_GET, "/events", events_serve},
    {HTTP_GET, "/metrics", metrics_serve},
    {HTTP_GET, "/healthz", serve_alive, .is_probe = true},
    {HTTP_GET, "/readyz", serve_ready, .is_probe = true},
    {HTTP_GET, "/openapi.json", openapi_serve},
};

/* A star takes one segment, which goes to `name`. */
static bool matches(const char *pattern, const char *path, struct span *name)
{
    while (*pattern == *path && *pattern != '*' && *pattern != '\0')
        pattern++, path++;
    *name = (struct span){path, *pattern == '*' ? strcspn(path, "/") : 0};
    if (*pattern != '*')
        return *pattern == *path;
    return name->size > 0 && strcmp(pattern + 1, path + name->size) == 0;
}

/* False if it has refused the request. */
static bool find_route(struct exchange *exchange, struct span *name)
{
    struct http *http = &exchange->http;
    const llhttp_method_t wanted = http->method == HTTP_HEAD ? HTTP_GET : http->method;
    bool gets = false, posts = false;

    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (!matches(route->path, http->head.path, name))
            continue;
        exchange->route = route;
        if (route->method == wanted)
            return true;
        *(route->method == HTTP_GET ? &gets : &posts) = true;
    }
    if (!gets && !posts)
        return exchange_refuse(exchange, MW_NOT_FOUND,
                               "there is no such path; a call is POST /call/METHOD, and "
                               "/openapi.json lists the rest");

    const char *reading = posts ? "GET, HEAD, POST" : "GET, HEAD";
    http_add_header(http, "Allow", gets ? reading : "POST");
    return exchange_refuse_as(exchange, HTTP_STATUS_METHOD_NOT_ALLOWED, MW_BAD_REQUEST,
                              gets ? "this path takes another HTTP method"
                                   : "this path takes POST");
}

static bool check_caller(struct exchange *exchange)
{
    const char *sign = caller_check_origin(&exchange->http.head);

    if (sign != NULL)
        return exchange_refuse_as(exchange, 0, MW_DENIED, sign);
    if (!caller_identify(&exchange->caller, &exchange->http))
        return exchange_refuse_as(exchange, HTTP_STATUS_UNAUTHORIZED, MW_DENIED,
                                  "this listener needs the header \"Authorization: Bearer TOKEN\", "
                                  "with one of its tokens");
    exchange->http.client.caller = (struct span){exchange->caller.name, exchange->caller.size};
    return true;
}

static bool check_size(struct exchange *exchange, uint64_t size)
{
    return size <= settings.max_body ||
           exchange_refuse(exchange, MW_TOO_LARGE, "the body is larger than max_body, %zu bytes",
                           (size_t)settings.max_body);
}

/* A form is what a web page can post anywhere without asking. */
static bool check_media_type(struct exchange *exchange, bool has_body)
{
    const char *type = exchange->http.head.headers[HEADER_CONTENT_TYPE];

    if (type != NULL ? body_format_named(type, &exchange->payload.format) : !has_body)
        return true;
    return exchange_refuse_as(exchange, HTTP_STATUS_UNSUPPORTED_MEDIA_TYPE, MW_BAD_REQUEST,
                              MEDIA_TYPE_REFUSAL);
}

static bool check_encoding(struct exchange *exchange)
{
    const char *coding = exchange->http.head.headers[HEADER_CONTENT_ENCODING];

    if (coding == NULL || coding[0] == '\0' || strcasecmp(coding, "identity") == 0)
        return true;
    http_add_header(&exchange->http, "Accept-Encoding", "identity");
    return exchange_refuse_as(exchange, HTTP_STATUS_UNSUPPORTED_MEDIA_TYPE, MW_BAD_REQUEST,
                              "the body must have no Content-Encoding; send it uncompressed");
}

static void on_head(struct http *http)
{
    struct exchange *exchange = exchange_of(http);
    struct span name;

    if (!exchange_begin(exchange) || !find_route(exchange, &name) ||
        (!exchange->route->is_probe && !check_caller(exchange)))
        return;
    if (!head_decode(name, exchange->name, sizeof(exchange->name)))
        exchange_refuse(exchange, MW_BAD_REQUEST,
                        "the name in the path must be at most %d bytes of UTF-8, with no NUL",
                        NAME_BYTES_MAX);
    else if (check_size(exchange, http->content_length) && http->method == HTTP_POST &&
             check_encoding(exchange))
        check_media_type(exchange, http->content_length > 0);
}

static bool check_payload(struct exchange *exchange, enum mw_code code)
{
    return code == MW_OK || exchange_refuse_as(exchange, 0, code, buf_text(&exchange->payload.why));
}

static void on_body(struct http *http, struct span piece)
{
    struct exchange *exchange = exchange_of(http);
    struct body_reader *payload = &exchange->payload;

    if (!check_size(exchange, payload->size + piece.size))
        return;
    if (http->method != HTTP_POST)
        payload->size += piece.size; /* it means nothing, but has the same limit */
    else if ((http->content_length > 0 || check_media_type(exchange, true)) &&
             check_payload(exchange, body_read(payload, piece)))
        client_hold(&http->client, payload->size);
}

/* From here on, the router keeps the caller's deadline. */
static void on_end(struct http *http)
{
    struct exchange *exchange = exchange_of(http);

    http_set_alarm(http, NEVER);
    if (http->method != HTTP_POST || check_payload(exchange, body_read_end(&exchange->payload)))
        exchange->route->serve(exchange);
}

static void on_turn(struct http *http)
{
    exchange_continue(exchange_of(http));
}

static void on_alarm(struct http *http)
{
    if (http->reply == REPLY_STREAMING)
        live_keep_alive(http);
    else if (http->request == REQUEST_BODY)
        exchange_refuse(exchange_of(http), MW_TIMEOUT, BODY_IS_LATE);
    else
        exchange_refuse(exchange_of(http), MW_UNAVAILABLE, "the router does not answer");
}

static void on_hang_up(struct http *http)
{
    exchange_fail(exchange_of(http), 0,
                  &(struct wire_error){MW_CANCELLED, true, span_of("the client hung up")});
}

static void on_release(struct http *http)
{
    exchange_release(exchange_of(http));
}

static void on_unreadable(struct http *http, unsigned status, const char *why)
{
    struct buf body = {0};

    on_release(http);
    buf_printf(&body, "cannot read this HTTP request: %s\n", why);
    http_reply(http, status, "text/plain; charset=utf-8", &body);
}

const struct http_handler routes_handler = {
    .size = sizeof(struct exchange),
    .head = on_head,
    .body = on_body,
    .end = on_end,
    .turn = on_turn,
    .alarm = on_alarm,
    .hang_up = on_hang_up,
    .unreadable = on_unreadable,
    .release = on_release,
};

void routes_check_callers(void)
{
    const struct span why =
        span_of("since a reload, this request has none of the listener's tokens");

    for (struct http *http = http_next(NULL); http != NULL; http = http_next(http)) {
        struct exchange *exchange = exchange_of(http);

        if (http->request != REQUEST_HEAD && http->reply != REPLY_WHOLE &&
            !exchange->route->is_probe && !caller_is_welcome(&exchange->caller))
            exchange_fail(exchange, HTTP_STATUS_UNAUTHORIZED,
                          &(struct wire_error){MW_DENIED, http->request == REQUEST_WHOLE, why});
    }
}
