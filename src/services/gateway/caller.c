/* caller.c: name a request's caller by its token or its address, and keep web pages out. Runs in
 * the gateway. */
#include "services/gateway/caller.h"

#include <arpa/inet.h>
#include <strings.h>

/* With or without quotes, brackets and a port. */
static bool read_address(struct span text, struct in6_addr *address)
{
    char copy[sizeof("\"[]:65535\"") + INET6_ADDRSTRLEN], *start = copy;

    if (text.size == 0 || text.size >= sizeof(copy))
        return false;
    *(char *)mempcpy(copy, text.data, text.size) = '\0';
    start += strspn(start, "\"[");
    start[strcspn(start, "]\"")] = '\0';
    if (inet_pton(AF_INET6, start, address) == 1)
        return true;
    start[strcspn(start, ":")] = '\0';
    *address = (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff}};
    return inet_pton(AF_INET, start, &address->s6_addr32[3]) == 1;
}

/* A page can point a name of its own at 127.0.0.1, and then read replies as if they were its own
 * site's. It cannot do that with `localhost` or with an address. No browser leaves Host out. */
static bool is_local_host(const char *host)
{
    const size_t size = strlen("localhost");
    struct in6_addr address;

    return host == NULL ||
           (strncasecmp(host, "localhost", size) == 0 && strchr(":", host[size]) != NULL) ||
           read_address(span_of(host), &address);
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

static bool is_loopback(const struct in6_addr *address)
{
    return IN6_IS_ADDR_LOOPBACK(address) ||
           (IN6_IS_ADDR_V4MAPPED(address) && address->s6_addr[12] == IN_LOOPBACKNET);
}

/* Only proxies on this machine are trusted, and each adds its peer to the end of the list. So the
 * caller is the last entry that is not one of them; what stands before that is its own invention.
 */
static struct in6_addr find_address(const struct http *http)
{
    const char *plain = http->head.headers[HEADER_FORWARDED_FOR];
    const char *forwarded = plain != NULL ? plain : http->head.headers[HEADER_FORWARDED];
    struct in6_addr found = http->client.address, each;
    struct span item;

    if (forwarded == NULL || !is_loopback(&found))
        return found;
    for (struct span list = span_of(forwarded); head_next_item(&list, ',', &item);) {
        if (!read_address(plain != NULL ? item : head_parameter(item, "for"), &each))
            found = http->client.address;
        else if (!is_loopback(&each))
            found = each;
    }
    return found;
}

bool caller_identify(struct caller *caller, const struct http *http)
{
    if (settings.token_count == 0) {
        const struct in6_addr address = find_address(http);

        /* One machine may use any address of its /64. */
        caller->size = IN6_IS_ADDR_V4MAPPED(&address) ? sizeof(address) : sizeof(address) / 2;
        memcpy(caller->name, &address, caller->size);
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
