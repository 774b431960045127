/* routes.c: find what a request asks for, and serve calls and probes. Runs in the gateway. */
#include "services/gateway/routes.h"

#include <stdio.h>
#include <stdlib.h>

#include "services/gateway/connection.h"
#include "services/gateway/events.h"
#include "services/gateway/gateway.h"
#include "services/gateway/guard.h"
#include "services/gateway/jobs.h"
#include "services/gateway/metrics.h"
#include "services/gateway/offload.h"

static bool is_callable(msgpack_object method)
{
    msgpack_object_str name = mw_member(method, "name").via.str;
    char text[NAME_BYTES_MAX + 1];

    (void)snprintf(text, sizeof(text), "%.*s", (int)name.size, name.ptr);
    return guard_permits(text);
}

/* The router lists what the gateway may call, which is everything. */
static void reply_methods(struct exchange *exchange, const struct mw_answer *answer)
{
    const msgpack_object *all = mw_answer_result(answer);
    msgpack_sbuffer encoded = {0};
    msgpack_packer packer;
    size_t count = 0;

    if (mw_answer_code(answer) != MW_OK) {
        exchange_reply_answer(exchange, answer);
        return;
    }
    for (size_t i = 0; all != NULL && i < all->via.array.size; i++)
        count += is_callable(all->via.array.ptr[i]);
    msgpack_packer_init(&packer, &encoded, msgpack_sbuffer_write);

    bool packed = all != NULL && msgpack_pack_array(&packer, count) == 0;
    for (size_t i = 0; packed && i < all->via.array.size; i++)
        if (is_callable(all->via.array.ptr[i]))
            packed = msgpack_pack_object(&packer, all->via.array.ptr[i]) == 0;
    if (packed)
        exchange_reply_body(exchange, MHD_HTTP_OK,
                            body_of_result(exchange->reply_format, encoded.data, encoded.size));
    else
        exchange_refuse(exchange, MW_OVERLOADED, "the gateway is out of memory");
    msgpack_sbuffer_destroy(&encoded);
}

static void serve_call(struct exchange *exchange)
{
    const char *method = exchange->name;

    if (strcmp(method, "job.submit") == 0 && !jobs_check_submission(exchange))
        return;
    exchange_call(exchange, method, mw_encoded(exchange->params.data, exchange->params.size),
                  strcmp(method, "pool.methods") == 0 ? reply_methods : exchange_reply_answer);
}

static void reply_alive(struct exchange *exchange, const struct mw_answer *answer)
{
    if (mw_answer_code(answer) == MW_OK)
        exchange_reply_body(exchange, MHD_HTTP_OK,
                            body_of_result(exchange->reply_format, "\xc3", 1));
    else
        exchange_refuse(exchange, MW_UNAVAILABLE, "%s", mw_answer_message(answer));
}

static void reply_ready(struct exchange *exchange, const struct mw_answer *answer)
{
    const msgpack_object *health = mw_answer_result(answer);

    if (health == NULL || mw_member(*health, "ready").via.boolean) {
        reply_alive(exchange, answer);
        return;
    }

    msgpack_object_str state = mw_member(*health, "state").via.str;
    msgpack_object_map obstacles = mw_member(*health, "obstacles").via.map;
    if (obstacles.size == 0) {
        exchange_refuse(exchange, MW_UNAVAILABLE, "the server is %.*s", (int)state.size, state.ptr);
        return;
    }
    msgpack_object_str pool = obstacles.ptr[0].key.via.str, why = obstacles.ptr[0].val.via.str;
    exchange_refuse(exchange, MW_UNAVAILABLE, "pool \"%.*s\" cannot serve: %.*s", (int)pool.size,
                    pool.ptr, (int)why.size, why.ptr);
}

static void ask_health(struct exchange *exchange, answer_handler *handler)
{
    connection_set_patience(exchange->connection, ROUTER_PATIENCE_SECONDS);
    exchange_call(exchange, "pool.health", mw_nil(), handler);
}

static void serve_alive(struct exchange *exchange)
{
    ask_health(exchange, reply_alive);
}

static void serve_ready(struct exchange *exchange)
{
    ask_health(exchange, reply_ready);
}

static void serve_openapi(struct exchange *exchange)
{
    exchange_reply(exchange, MHD_HTTP_OK,
                   MHD_create_response_from_buffer(gateway_openapi_size, (void *)gateway_openapi,
                                                   MHD_RESPMEM_PERSISTENT),
                   body_media_type(BODY_JSON));
}

static const struct route routes[] = {
    {"POST", "/call/*", NULL, serve_call},
    {"POST", "/jobs", "job.submit", jobs_serve_submit},
    {"GET", "/jobs", "job.list", jobs_serve_list},
    {"GET", "/jobs/*", "job.get", jobs_serve_one},
    {"GET", "/jobs/*/wait", "job.wait", jobs_serve_one},
    {"POST", "/jobs/*/cancel", "job.cancel", jobs_serve_one},
    {"POST", "/jobs/*/retry", "job.retry", jobs_serve_one},
    {"GET", "/events", "event.subscribe", events_serve},
    {"GET", "/metrics", "pool.status", metrics_serve},
    {"GET", "/healthz", NULL, serve_alive, .is_probe = true},
    {"GET", "/readyz", NULL, serve_ready, .is_probe = true},
    {"GET", "/openapi.json", NULL, serve_openapi},
    {NULL},
};

/* A star takes one segment, whose size goes to `name_size`. */
static bool matches(const char *pattern, const char *path, size_t *name_size)
{
    size_t plain = strcspn(pattern, "*");

    *name_size = 0;
    if (pattern[plain] == '\0' || strncmp(pattern, path, plain) != 0)
        return strcmp(pattern, path) == 0;
    *name_size = strcspn(path + plain, "/");
    return *name_size > 0 && strcmp(pattern + plain + 1, path + plain + *name_size) == 0;
}

static bool refuse_path(struct exchange *exchange, const char *path)
{
    bool gets = false, posts = false;
    size_t name_size;

    for (const struct route *route = routes; route->verb != NULL; route++)
        if (matches(route->path, path, &name_size))
            *(strcmp(route->verb, "GET") == 0 ? &gets : &posts) = true;
    if (!gets && !posts)
        return exchange_refuse(exchange, MW_NOT_FOUND,
                               "there is no such path; a call is POST /call/METHOD, and "
                               "/openapi.json lists the rest");

    const char *reading = posts ? "GET, HEAD, POST" : "GET, HEAD";
    exchange_refuse_as(exchange, MHD_HTTP_METHOD_NOT_ALLOWED, MW_BAD_REQUEST,
                       gets ? "this path takes another HTTP method" : "this path takes POST");
    exchange_add_header(exchange, MHD_HTTP_HEADER_ALLOW, gets ? reading : "POST");
    return false;
}

/* A form is what a web page can post anywhere without asking. */
static bool check_media_type(struct exchange *exchange, bool has_body)
{
    const char *type = exchange->headers[HEADER_CONTENT_TYPE];

    if (type != NULL ? body_format_named(type, &exchange->format) : !has_body)
        return true;
    return exchange_refuse_as(exchange, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, MW_BAD_REQUEST,
                              "the Content-Type must be application/json, application/msgpack or "
                              "application/octet-stream");
}

bool routes_admit(struct exchange *exchange, const char *verb, const char *path)
{
    const char *wanted = strcmp(verb, "HEAD") == 0 ? "GET" : verb;
    const struct route *route = routes;
    size_t name_size = 0;

    while (route->verb != NULL &&
           (strcmp(route->verb, wanted) != 0 || !matches(route->path, path, &name_size)))
        route++;
    if (route->verb == NULL)
        return refuse_path(exchange, path);
    exchange->route = route;
    if (!route->is_probe && !guard_check_caller(exchange))
        return false;
    if (name_size > 0 && !exchange_decode(path + strcspn(route->path, "*"), name_size,
                                          exchange->name, sizeof(exchange->name)))
        return exchange_refuse(
            exchange, MW_BAD_REQUEST,
            "the name in the path must be at most %d bytes of UTF-8, with no NUL", NAME_BYTES_MAX);
    if (route->serve == serve_call)
        return guard_check_call(exchange, exchange->name);
    return route->method == NULL || guard_check_listed(exchange, route->method);
}

static void convert_payload(struct exchange *exchange, struct conversion *conversion)
{
    conversion->code =
        body_read_params(exchange->format, exchange->payload.data, exchange->payload.size,
                         &conversion->body, &conversion->why);
}

static void serve_converted(struct exchange *exchange, struct conversion *conversion)
{
    exchange->params = conversion->body;
    if (conversion->code == MW_OK)
        exchange->route->serve(exchange);
    else
        exchange_refuse(exchange, conversion->code, "%s", conversion->why.message);
}

void routes_serve(struct exchange *exchange)
{
    struct conversion conversion;

    if (strcmp(exchange->route->verb, "POST") != 0) {
        exchange->route->serve(exchange);
        return;
    }
    if (!check_media_type(exchange, exchange->payload.size > 0))
        return;
    if (exchange->format == BODY_JSON && exchange->payload.size >= OFFLOAD_BYTES) {
        offload(exchange, convert_payload, serve_converted);
        return;
    }
    convert_payload(exchange, &conversion);
    serve_converted(exchange, &conversion);
}
