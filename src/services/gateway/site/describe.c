/* describe.c: choose what an application is told of a request. Runs in the gateway. */
#include "services/gateway/site/describe.h"

#include <inttypes.h>
#include <mwpool/worker.h>
#include <sys/un.h>

#include "base/alloc.h"
#include "services/gateway/websocket_handshake.h"

enum {
    STRANGERS_MAX = 8,
};

/* A socket that cannot say has no name. */
static void name_ends(struct site_request *request)
{
    const struct client *client = &request->http.client;
    union {
        struct sockaddr_storage room; /* which leaves a NUL after any path */
        union socket_address inet;
        struct sockaddr_un local;
    } own = {0};

    (void)getsockname(client->transport.fd, &own.inet.any, &(socklen_t){sizeof(own)});

    const struct address address = address_of(&own.inet);
    const struct address_text text = address_text(&address);
    request->server_name = xstrdup(address.is_unix ? own.local.sun_path : text.text);
    request->server_port = address.port;
    request->peer_name = address_text(&client->peer);
}

/* Once for each of the first few, so that a scanner does not use up the load balancer's line. */
static void report_stranger(const struct site_request *request, struct span header)
{
    static struct in6_addr reported[STRANGERS_MAX];
    static size_t count;
    const struct in6_addr *ip = &request->http.client.peer.ip;

    for (size_t i = 0; i < count; i++)
        if (IN6_ARE_ADDR_EQUAL(&reported[i], ip))
            return;
    if (count == STRANGERS_MAX)
        return;
    reported[count++] = *ip;
    mw_log(NULL, MW_LOG_WARNING,
           "%s sent the header %.64s, which the application does not get, since any client could "
           "forge it. If that is your proxy or load balancer, trust it: --forwarded-allow-ips %s, "
           "or the listener's forwarded_allow_ips",
           request->peer_name.text, header.data, request->peer_name.text);
}

/* Applications believe a proxy's headers whoever sent them, as Django's SECURE_PROXY_SSL_HEADER and
 * Werkzeug's ProxyFix do. And in an environ X_User is the same as X-User, which a proxy may have
 * removed or set. */
static bool is_passed(const struct site_request *request, struct span name)
{
    if (!request->from.is_trusted && forwarded_is_header(name)) {
        report_stranger(request, name);
        return false;
    }
    return memchr(name.data, '_', name.size) == NULL && !span_is(name, "host") &&
           !span_is(name, "transfer-encoding");
}

static void append_text(struct buf *out, const char *text)
{
    buf_append(out, text, strlen(text) + 1);
}

static void append_field(struct buf *out, const struct site_request *request, struct span name,
                         struct span value)
{
    const size_t size = name.size + 1 + value.size + 1;
    char *copy = buf_reserve(out, size);

    if (copy == NULL)
        return;
    memcpy(copy, name.data, size);
    for (size_t i = 0; i < name.size; i++)
        if (copy[i] >= 'A' && copy[i] <= 'Z')
            copy[i] |= ' ';
    if (is_passed(request, (struct span){copy, name.size}))
        buf_commit(out, size);
}

/* The host may be the target's. */
static void write_fields(struct buf *out, const struct site_request *request)
{
    const struct head *head = &request->http.head;
    struct span rest = head->fields, name, value;

    if (head->headers[HEADER_HOST] != NULL) {
        append_text(out, "host");
        append_text(out, head->headers[HEADER_HOST]);
    }
    while (web_next_field(&rest, &name, &value))
        append_field(out, request, name, value);
    if (head->headers[HEADER_TRANSFER_ENCODING] != NULL) {
        append_text(out, "content-length");
        buf_printf(out, "%" PRIu64 "%c", request->upload.size, '\0');
    }
}

/* It starts the application's links, so it must not be able to name another host. */
static bool is_mount_point(const char *text)
{
    return text[0] == '\0' ||
           (text[0] == '/' && text[1] != '/' && strpbrk(text, "\\\t ?#") == NULL);
}

static struct span find_script_name(const struct site_request *request)
{
    const char *said = request->http.head.headers[HEADER_SCRIPT_NAME];
    const bool counts = said != NULL && request->from.is_trusted && is_mount_point(said);
    struct span name = span_of(counts ? said : settings.site.script_name);

    while (name.size > 0 && name.data[name.size - 1] == '/')
        name.size--;
    return name;
}

static uint32_t find_flags(const struct site_request *request)
{
    const struct http *http = &request->http;
    const bool is_secure =
        forwarded_is_secure(&request->from, &http->head, http->client.transport.tls != NULL);

    return (is_secure ? WEB_SECURE : 0) | (http->is_version_1_1 ? 0 : WEB_HTTP_1_0) |
           (http->has_body ? WEB_HAS_BODY : 0) | (websocket_is_asked(http) ? WEB_WEBSOCKET : 0);
}

bool describe_request(struct site_request *request, struct web_request *described)
{
    static struct address_text forwarded_name;
    static struct buf fields;
    const struct upload *upload = &request->upload;
    const struct http *http = &request->http;

    if (request->server_name == NULL)
        name_ends(request);
    if (request->from.names_client)
        forwarded_name = address_text(&request->from.client);
    buf_clear(&fields);
    write_fields(&fields, request);
    *described = (struct web_request){
        .flags = find_flags(request),
        .client_port = request->from.client.port,
        .server_port = request->server_port,
        .body_size = upload->size,
        .parts[WEB_METHOD] = span_of(llhttp_method_name(http->method)),
        .parts[WEB_PATH] = span_of(http->head.path),
        .parts[WEB_QUERY] = span_of(http->head.query),
        .parts[WEB_SCRIPT_NAME] = find_script_name(request),
        .parts[WEB_CLIENT] =
            span_of(request->from.names_client ? forwarded_name.text : request->peer_name.text),
        .parts[WEB_SERVER] = span_of(request->server_name),
        .parts[WEB_FIELDS] = buf_span(&fields),
        .parts[WEB_BODY_FILE] = span_of(upload->file.path != NULL ? upload->file.path : ""),
        .body = buf_span(&upload->bytes),
    };
    return !fields.failed;
}
