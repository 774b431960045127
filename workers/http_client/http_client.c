/* http_client.c: the method http.query, as far as its arguments. Runs in workers. */
#include <mwpool/worker.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/util.h"
#include "engine.h"
#include "headers.h"
#include "query.h"

#define DEFAULT_BODY_BYTES_MAX (16 * MIB)
#define URL_BYTES_MAX (64 * KIB)
#define METHOD_BYTES_MAX 32
#define ANSWER_MARGIN_MAX_S 0.05

MW_PRINTF(2) static bool refuse(struct mw_request *request, const char *format, ...)
{
    char message[256];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    MW_FAIL(request, .code = MW_BAD_REQUEST, .not_started = true, .message = message);
    return false;
}

/* A little short of the request's deadline, so that the answer can say what was late. */
static double seconds_left(struct mw_request *request)
{
    double left_s = clock_seconds(mw_info(request)->deadline_ns - clock_now_ns());

    return MAX(0, left_s - MIN(left_s / 10, ANSWER_MARGIN_MAX_S));
}

static bool check_spec(struct mw_request *request, const struct query_spec *spec)
{
    size_t method_size = strlen(spec->method);
    msgpack_object_str name;
    const char *problem = headers_check(spec->headers, &name);

    if (problem != NULL && name.size > 0)
        return refuse(request, "header \"%.*s\" cannot be sent: %s", (int)MIN(name.size, 64),
                      name.ptr, problem);
    if (problem != NULL)
        return refuse(request, "the headers cannot be sent: %s", problem);
    if (strlen(spec->url) > URL_BYTES_MAX)
        return refuse(request, "argument \"url\" is longer than 64K");
    if (method_size > METHOD_BYTES_MAX || !headers_is_token(spec->method, method_size))
        return refuse(request, "argument \"method\" must be one word, such as GET");
    if (strcmp(spec->method, "HEAD") == 0 && spec->body.ptr != NULL)
        return refuse(request, "a HEAD request has no body");
    if (!(spec->timeout_s >= 0))
        return refuse(request, "argument \"timeout\" must be 0 or more seconds");
    return true;
}

/* Servers know methods only in capitals, and people type them either way. */
static const char *spell_method(const char *method, bool has_body)
{
    static const char *const known[] = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"};

    if (method == NULL)
        return has_body ? "POST" : "GET";
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strcasecmp(method, known[i]) == 0)
            return known[i];
    }
    return method;
}

static void http_query(struct mw_request *request)
{
    const char *url, *method = NULL, *username = "", *password = "";
    msgpack_object_map headers = {0};
    msgpack_object_bin body = {.size = UINT32_MAX}; /* no message can carry one of that size */
    uint64_t max_size = DEFAULT_BODY_BYTES_MAX;
    double timeout = 0;

    if (!MW_ARGS(request, MW_ARG(url), MW_OPTIONAL(method), MW_OPTIONAL(headers), MW_OPTIONAL(body),
                 MW_OPTIONAL(username), MW_OPTIONAL(password), MW_OPTIONAL(timeout),
                 MW_OPTIONAL(max_size)))
        return;

    bool has_body = body.size != UINT32_MAX;
    uint64_t max_message = mw_setting("max_message").via.u64;
    struct query_spec spec = {.url = url,
                              .method = spell_method(method, has_body),
                              .headers = headers,
                              .body_bytes_max = MIN(max_size, max_message),
                              .timeout_s = timeout};
    if (has_body)
        spec.body = (msgpack_object_bin){body.size, body.size > 0 ? body.ptr : ""};
    if (username[0] != '\0' && password[0] != '\0') {
        spec.username = username;
        spec.password = password;
    }
    if (!check_spec(request, &spec))
        return;

    double left_s = seconds_left(request);
    spec.timeout_s = timeout > 0 ? MIN(timeout, left_s) : left_s;
    query_start(request, &spec);
}

static void *open_engine(void *context UNUSED)
{
    return engine_open(query_on_transfer);
}

MW_MODULE(.methods = MW_METHODS({"http.query", http_query,
                                 "Makes an HTTP request; answers its status, headers and body.",
                                 .deferred = true}),
          .resources = MW_RESOURCES({"libcurl", open_engine, engine_close}));
