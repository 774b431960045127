/* guard.c: decide what an HTTP client may do. Runs in the gateway. The router lets a service call
 * every method, so these checks are the only ones. */
#include "services/gateway/guard.h"

#include <arpa/inet.h>
#include <strings.h>

#include "services/common/allow.h"
#include "services/common/util.h"
#include "services/gateway/settings.h"

/* The time that this takes says nothing of where the two differ. */
static bool is_token(const char *token, const char *given, size_t given_size)
{
    const size_t size = strlen(token);
    volatile size_t difference = size ^ given_size;

    for (size_t i = 0; i < size; i++)
        difference |= (unsigned char)token[i] ^ (unsigned char)given[i % given_size];
    return difference == 0;
}

static bool has_token(const char *authorization)
{
    const char *scheme = "Bearer ";
    bool found = false;

    if (authorization == NULL || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return false;

    const char *given = authorization + strlen(scheme);
    given += strspn(given, " ");
    size_t size = strlen(given);
    while (size > 0 && (given[size - 1] == ' ' || given[size - 1] == '\t'))
        size--;
    for (char **token = settings.tokens; size > 0 && *token != NULL; token++)
        found |= is_token(*token, given, size);
    return found;
}

/* A page can point a name of its own at 127.0.0.1, and then read replies as if they were its own
 * site's. It cannot do that with `localhost` or with an address. */
static bool is_local_host(const char *host)
{
    char name[INET6_ADDRSTRLEN];
    struct in6_addr address;

    if (host == NULL)
        return true; /* HTTP/1.0, and so no browser */

    const bool bracketed = host[0] == '[';
    size_t size = strcspn(host + bracketed, bracketed ? "]" : ":");
    if (size >= sizeof(name))
        return false;
    memcpy(name, host + bracketed, size);
    name[size] = '\0';
    return strcasecmp(name, "localhost") == 0 ||
           inet_pton(bracketed ? AF_INET6 : AF_INET, name, &address) == 1;
}

bool guard_check_caller(struct exchange *exchange)
{
    const char *site = exchange->headers[HEADER_FETCH_SITE];

    /* "none" is an address that the user typed. */
    if (exchange->headers[HEADER_ORIGIN] != NULL || (site != NULL && strcmp(site, "none") != 0))
        return exchange_refuse(exchange, MW_DENIED,
                               "the gateway serves no web page, and this request has a page's "
                               "Origin or Sec-Fetch-Site header");
    if (settings.tokens[0] == NULL)
        return !settings.loopback || is_local_host(exchange->headers[HEADER_HOST]) ||
               exchange_refuse(exchange, MW_DENIED,
                               "on a loopback listener with no token, the Host header must be "
                               "localhost or an address");
    if (has_token(exchange->headers[HEADER_AUTHORIZATION]))
        return true;
    exchange_refuse_as(exchange, MHD_HTTP_UNAUTHORIZED, MW_DENIED,
                       "this listener needs the header \"Authorization: Bearer TOKEN\", with one "
                       "of its tokens");
    exchange_add_header(exchange, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    return false;
}

bool guard_check_listed(struct exchange *exchange, const char *method)
{
    return allow_lists(settings.allow, method) ||
           exchange_refuse(exchange, MW_DENIED, "this listener's allow list does not name \"%s\"",
                           method);
}

bool guard_permits(const char *method)
{
    return allow_method(settings.allow, method) == ALLOW_YES;
}

bool guard_check_call(struct exchange *exchange, const char *method)
{
    const enum allowance allowance = allow_method(settings.allow, method);

    if (allowance == ALLOW_YES)
        return true;
    if (allowance == ALLOW_NEVER)
        return exchange_refuse(exchange, MW_DENIED,
                               "%s is not served over HTTP: GET /events subscribes, and hanging "
                               "up cancels",
                               method);
    if (allowance == ALLOW_ADMIN)
        return exchange_refuse(exchange, MW_DENIED,
                               "%s is served only on the control socket, or where `allow` names it",
                               method);
    return guard_check_listed(exchange, method);
}

bool guard_check_job(struct exchange *exchange, msgpack_object method)
{
    char name[NAME_BYTES_MAX + 1];
    const msgpack_object_str text = method.via.str;

    if (method.type != MSGPACK_OBJECT_STR || text.size == 0 || text.size > NAME_BYTES_MAX ||
        memchr(text.ptr, '\0', text.size) != NULL || !mw_is_utf8(text.ptr, text.size))
        return exchange_refuse(exchange, MW_BAD_REQUEST,
                               "a job's method must be a string of 1 to %d bytes", NAME_BYTES_MAX);
    memcpy(name, text.ptr, text.size);
    name[text.size] = '\0';

    /* A job that submitted a job would carry any method past this check. */
    if (starts_with(name, "job."))
        return exchange_refuse(exchange, MW_BAD_REQUEST, "%s cannot be run as a job", name);
    return guard_check_call(exchange, name);
}
