/* query.c: carry one HTTP call to its answer. Runs in workers. Redirects are followed here rather
 * than by libcurl, whose rules for methods and credentials are not ours. */
#include "query.h"

#include <ev.h>
#include <stdlib.h>

#include "base/trust.h"
#include "headers.h"
#include "response.h"
#include "target.h"

#define REDIRECTS_MAX 10
/* A redirect's body is read only to keep its connection, which is not worth more than this. */
#define REDIRECT_BODY_BYTES_MAX (64 * KIB)
/* CURLE_TOO_LARGE, which the library that we run with may give though its headers lacked it. */
#define CURL_SAYS_TOO_LARGE 100
/* A request is never sent twice, so a connection must not be reused just as its server gives up
 * on it. Many do after five seconds. */
#define CONNECTION_IDLE_MAX_S 3L

struct query {
    struct mw_request *request;
    struct query_spec spec; /* as the redirects have left it */
    ev_timer timer;
    struct target first;
    struct target redirected;
    const struct target *target; /* one of those two */
    unsigned redirects;
    bool left_server; /* for good: a stranger must not steer credentials, even back home */
    bool dropped_body;

    /* The transfer under way. */
    CURL *easy;
    struct curl_slist *headers;
    struct response response;
    struct target next; /* its `url` is set if the response is a redirect to follow */
    size_t skipped_bytes;
    bool sent;
    char detail[CURL_ERROR_SIZE];
};

static void end_transfer(struct query *query)
{
    if (query->easy != NULL)
        engine_remove(query->easy);
    curl_easy_cleanup(query->easy);
    curl_slist_free_all(query->headers);
    response_clear(&query->response);
    target_release(&query->next);
    query->skipped_bytes = 0;
    query->easy = NULL;
    query->headers = NULL;
    query->sent = false;
}

static void query_destroy(struct query *query)
{
    ev_timer_stop(mw_loop(), &query->timer);
    end_transfer(query);
    target_release(&query->first);
    target_release(&query->redirected);
    free(query);
}

/* Messages name the server alone, since a path or a query string is often a secret. */
static void fail(struct query *query, const char *type, const char *why)
{
    mw_fail(query->request, type, "%s:%s: %s", query->target->host, query->target->port, why);
    query_destroy(query);
}

/* When a reused connection dies with no reply, libcurl sends the request again on a new one,
 * though the server may have acted on it. */
static int forbid_resending(void *context, char *peer UNUSED, char *local UNUSED,
                            int peer_port UNUSED, int local_port UNUSED)
{
    struct query *query = context;
    bool again = query->sent;

    query->sent = true;
    return again ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

static long status_of(const struct query *query)
{
    long status = 0;

    curl_easy_getinfo(query->easy, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static bool method_is(const struct query *query, const char *method)
{
    return strcmp(query->spec.method, method) == 0;
}

static bool keeps_method(long status)
{
    return status == 307 || status == 308;
}

static bool may_follow(const struct query *query, long status)
{
    bool moved = status >= 301 && status <= 303;

    if (query->redirects == REDIRECTS_MAX)
        return false;
    if (method_is(query, "GET") || method_is(query, "HEAD"))
        return moved || keeps_method(status);
    return moved && method_is(query, "POST");
}

/* Decides whether the response is a redirect to follow, or else whether its body can fit. */
static bool end_head(struct query *query)
{
    struct response *response = &query->response;
    const long status = status_of(query);

    response->head_ended = true;
    /* What was asked for over TLS is neither sent nor believed without it. */
    if (may_follow(query, status) &&
        target_resolve(&query->next, query->target, response_field(response, "location")) &&
        (query->next.secure || !query->target->secure))
        return true;
    target_release(&query->next);

    bool has_body = !method_is(query, "HEAD") && status != 204 && status != 304;
    unsigned long long announced =
        strtoull(response_field(response, "content-length").data, NULL, 10);
    response->body_too_large = has_body && announced > response->body_bytes_max;
    return !response->body_too_large;
}

static size_t on_line(char *line, size_t one UNUSED, size_t size, void *context)
{
    struct query *query = context;
    bool ends_head = size > 0 && (line[0] == '\r' || line[0] == '\n') &&
                     !query->response.head_ended && status_of(query) >= 200;

    if (!response_take_line(&query->response, line, size))
        return 0;
    return !ends_head || end_head(query) ? size : 0;
}

static size_t on_body(char *data, size_t one UNUSED, size_t size, void *context)
{
    struct query *query = context;

    if (query->next.url == NULL)
        return response_take_body(&query->response, data, size) ? size : 0;
    query->skipped_bytes += size;
    return query->skipped_bytes <= REDIRECT_BODY_BYTES_MAX ? size : 0;
}

#define SET(option, value) (curl_easy_setopt(query->easy, CURLOPT_##option, value) == CURLE_OK)

static bool set_transport(struct query *query)
{
    const char *system_file = trust_system_file();
    const char *ca_file = system_file != NULL ? system_file : getenv("SSL_CERT_FILE");
    const char *ca_folder = getenv("SSL_CERT_DIR");

#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Abandon a slow name lookup rather than hold the loop until it ends. */
    if (!SET(QUICK_EXIT, 1L))
        return false;
#endif
    /* Under HTTP/2 calls would share a socket, and ending one could not close it. */
    return SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(NOSIGNAL, 1L) &&
           SET(MAXAGE_CONN, CONNECTION_IDLE_MAX_S) && SET(TCP_KEEPALIVE, 1L) &&
           (ca_file == NULL || ca_file[0] == '\0' || SET(CAINFO, ca_file)) &&
           (ca_folder == NULL || ca_folder[0] == '\0' || SET(CAPATH, ca_folder));
}

static bool set_callbacks(struct query *query)
{
    return SET(PRIVATE, query) && SET(ERRORBUFFER, query->detail) &&
           SET(PREREQFUNCTION, forbid_resending) && SET(PREREQDATA, query) &&
           SET(SUPPRESS_CONNECT_HEADERS, 1L) && SET(HEADERFUNCTION, on_line) &&
           SET(HEADERDATA, query) && SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, query);
}

static bool set_method(struct query *query)
{
    msgpack_object_bin body = query->spec.body;

    if (method_is(query, "HEAD"))
        return SET(NOBODY, 1L);
    if (body.ptr == NULL &&
        (method_is(query, "POST") || method_is(query, "PUT") || method_is(query, "PATCH")))
        body.ptr = "";
    if (body.ptr != NULL &&
        !(SET(POSTFIELDSIZE_LARGE, (curl_off_t)body.size) && SET(POSTFIELDS, body.ptr)))
        return false;
    return SET(CUSTOMREQUEST, query->spec.method);
}

static bool set_message(struct query *query)
{
    const struct query_spec *spec = &query->spec;

    query->headers = headers_list(spec->headers, query->left_server, query->dropped_body);
    if (spec->username != NULL && !query->left_server &&
        !(SET(USERNAME, spec->username) && SET(PASSWORD, spec->password)))
        return false;
    return query->headers != NULL && SET(HTTPHEADER, query->headers) &&
           SET(URL, query->target->url) && SET(USERAGENT, "mwpool") && set_method(query);
}

static void begin_transfer(struct query *query)
{
    query->easy = curl_easy_init();
    if (query->easy == NULL || !set_transport(query) || !set_callbacks(query) ||
        !set_message(query) || !engine_add(query->easy))
        fail(query, "connection", "libcurl could not set up the request");
}

/* Turns the query to where the response points. */
static void redirect(struct query *query)
{
    const long status = status_of(query);
    const struct target next = query->next;

    query->next = (struct target){0};
    end_transfer(query);
    if (!target_is_same_server(query->target, &next))
        query->left_server = true;
    target_release(&query->redirected);
    query->redirected = next;
    query->target = &query->redirected;
    query->redirects++;
    if (!keeps_method(status)) {
        query->spec.method = method_is(query, "HEAD") ? "HEAD" : "GET";
        query->spec.body = (msgpack_object_bin){0};
        query->dropped_body = true;
    }
}

static const char *type_of(CURLcode result)
{
    switch (result) {
    case CURLE_URL_MALFORMAT:
        return "bad_url";
    case CURLE_OPERATION_TIMEDOUT:
        return "timeout";
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_SSL_CIPHER:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_SSL_ISSUER_ERROR:
        return "tls";
    default:
        return "connection";
    }
}

static void fail_transfer(struct query *query, CURLcode result)
{
    if (query->response.body_too_large) {
        snprintf(query->detail, sizeof(query->detail), "the body is larger than %zu bytes",
                 query->spec.body_bytes_max);
        fail(query, "too_large", query->detail);
    } else if (query->response.excess != NULL) {
        fail(query, "too_large", query->response.excess);
    } else if (result == CURLE_OUT_OF_MEMORY || (int)result == CURL_SAYS_TOO_LARGE) {
        /* Of an overlong header line, libcurl says the first before 8.6 and the second since. */
        fail(query, "too_large", RESPONSE_NO_ROOM);
    } else if (result == CURLE_ABORTED_BY_CALLBACK) {
        fail(query, "connection", "the server closed the connection with no reply");
    } else {
        fail(query, type_of(result),
             query->detail[0] != '\0' ? query->detail : curl_easy_strerror(result));
    }
}

void query_on_transfer(CURL *easy, CURLcode result)
{
    char *context = NULL;

    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &context);

    struct query *query = (struct query *)context;
    if (query->next.url != NULL) {
        redirect(query); /* whatever became of its body */
        begin_transfer(query);
    } else if (result != CURLE_OK) {
        fail_transfer(query, result);
    } else {
        response_send(&query->response, query->request, status_of(query), query->target->url);
        query_destroy(query);
    }
}

static void on_timeout(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    struct query *query = timer->data;

    snprintf(query->detail, sizeof(query->detail), "%s within %.4g s",
             query->response.head_bytes > 0 ? "the response did not end" : "no response",
             query->spec.timeout_s);
    fail(query, "timeout", query->detail);
}

static void on_cancel(void *context, struct mw_request *request)
{
    query_destroy(context);
    MW_FAIL(request, .code = MW_CANCELLED, .message = "the call was cancelled");
}

void query_start(struct mw_request *request, const struct query_spec *spec)
{
    struct query *query = malloc(sizeof(*query));

    if (query == NULL) {
        mw_fail(request, "connection", "the worker is out of memory");
        return;
    }
    *query = (struct query){.request = request,
                            .spec = *spec,
                            .target = &query->first,
                            .response.body_bytes_max = spec->body_bytes_max};
    ev_timer_init(&query->timer, on_timeout, spec->timeout_s, 0);
    query->timer.data = query;

    const char *problem = target_parse(&query->first, spec->url);
    if (problem != NULL) {
        mw_fail(request, "bad_url", "the URL cannot be used: %s", problem);
        query_destroy(query);
        return;
    }
    if (spec->username == NULL) {
        query->spec.username = query->first.username;
        query->spec.password = query->first.password;
    }
    ev_timer_start(mw_loop(), &query->timer);
    mw_on_cancel(request, on_cancel, query);
    begin_transfer(query);
}
