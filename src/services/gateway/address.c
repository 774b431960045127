/* address.c: read, write and compare addresses. Runs in the gateway. */
#include "services/gateway/address.h"

#include <arpa/inet.h>
#include <limits.h>

struct network {
    unsigned char bytes[sizeof(struct in6_addr)];
    unsigned char prefix;
};

static const struct in6_addr mapped = {.s6_addr = {[10] = 0xff, 0xff}};

struct address address_of(const union socket_address *socket)
{
    if (socket->any.sa_family == AF_INET6)
        return (struct address){socket->six.sin6_addr, ntohs(socket->six.sin6_port)};
    if (socket->any.sa_family != AF_INET)
        return (struct address){.is_unix = true};

    struct address address = {mapped, ntohs(socket->four.sin_port)};
    address.ip.s6_addr32[3] = socket->four.sin_addr.s_addr;
    return address;
}

bool address_read(struct span text, struct address *address)
{
    char copy[sizeof("\"[]:65535\"") + INET6_ADDRSTRLEN], *start = copy;

    if (text.size == 0 || text.size >= sizeof(copy))
        return false;
    *(char *)mempcpy(copy, text.data, text.size) = '\0';
    start += strspn(start, "\"[");
    start[strcspn(start, "]\"")] = '\0';
    *address = (struct address){mapped};
    if (inet_pton(AF_INET6, start, &address->ip) == 1)
        return true;
    start[strcspn(start, ":")] = '\0';
    return inet_pton(AF_INET, start, &address->ip.s6_addr32[3]) == 1;
}

/* There is room for any address, so neither call can fail. */
struct address_text address_text(const struct address *address)
{
    struct address_text out = {""};

    if (IN6_IS_ADDR_V4MAPPED(&address->ip))
        (void)inet_ntop(AF_INET, &address->ip.s6_addr32[3], out.text, sizeof(out.text));
    else if (!address->is_unix)
        (void)inet_ntop(AF_INET6, &address->ip, out.text, sizeof(out.text));
    return out;
}

static bool has(const struct network *network, const unsigned char *bytes)
{
    const unsigned whole = network->prefix / CHAR_BIT, rest = network->prefix % CHAR_BIT;

    return memcmp(network->bytes, bytes, whole) == 0 &&
           (rest == 0 || (network->bytes[whole] ^ bytes[whole]) >> (CHAR_BIT - rest) == 0);
}

bool address_is_in(const struct address *address, struct span networks, unsigned shortest_prefix)
{
    const struct network *all = (const void *)networks.data;

    for (size_t i = 0; i < networks.size / sizeof(*all); i++)
        if (all[i].prefix >= shortest_prefix && has(&all[i], address->ip.s6_addr))
            return true;
    return false;
}

struct span address_loopback_networks(void)
{
    static const struct network networks[] = {
        {{[10] = 0xff, 0xff, IN_LOOPBACKNET}, 104},
        {{[15] = 1}, 128},
    };

    return (struct span){(const char *)networks, sizeof(networks)};
}
