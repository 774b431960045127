/* caller.c: name a request's caller by its token or its address, and keep web pages out. Runs in
 * the gateway. */
#include "services/gateway/caller.h"

#include <strings.h>

#include "services/gateway/forwarded.h"

/* A page can point a name of its own at 127.0.0.1, and then read replies as if they were its own
 * site's. It cannot do that with `localhost` or with an address. No browser leaves Host out. */
static bool is_local_host(const char *host)
{
    const size_t size = strlen("localhost");
    struct address address;

    return host == NULL ||
           (strncasecmp(host, "localhost", size) == 0 && strchr(":", host[size]) != NULL) ||
           address_read(span_of(host), &address);
}

const char *caller_check_origin(const struct head *head)
{
    const char *site = head->headers[HEADER_FETCH_SITE];

    /* "none" is an address that the user typed. */
    if (head->headers[HEADER_ORIGIN] != NULL || (site != NULL && strcmp(site, "none") != 0))
        return "the gateway serves no web page, and this request has a page's Origin or "
               "Sec-Fetch-Site header";
    if (settings.token_count == 0 && settings.loopback &&
        !is_local_host(head->headers[HEADER_HOST]))
        return "on a loopback listener with no token, the Host header must be localhost or an "
               "address";
    return NULL;
}

/* One machine may use any address of its /64. */
void caller_name_address(struct caller *caller, const struct address *address)
{
    caller->size =
        IN6_IS_ADDR_V4MAPPED(&address->ip) ? sizeof(address->ip) : sizeof(address->ip) / 2;
    memcpy(caller->name, &address->ip, caller->size);
}

bool caller_identify(struct caller *caller, const struct http *http)
{
    if (settings.token_count == 0) {
        const struct forwarded from = forwarded_read(&http->head, &http->client.peer);

        caller_name_address(caller, &from.client);
        return true;
    }

    const char *scheme = "Bearer ", *token = http->head.headers[HEADER_AUTHORIZATION];
    if (token == NULL || strncasecmp(token, scheme, strlen(scheme)) != 0)
        return false;
    token += strlen(scheme);
    token += strspn(token, " ");
    caller->size = sizeof(caller->name);
    return SHA256((const void *)token, strlen(token), (void *)caller->name) != NULL &&
           caller_is_welcome(caller);
}

/* Digests are compared, so the time that it takes says nothing of a token. */
bool caller_is_welcome(const struct caller *caller)
{
    for (size_t i = 0; i < settings.token_count; i++)
        if (caller->size == sizeof(caller->name) &&
            memcmp(caller->name, settings.token_digests[i], caller->size) == 0)
            return true;
    return settings.token_count == 0;
}
