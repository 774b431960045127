/* endpoint.c: read, write and resolve endpoints. Runs in every process, and in libmwpool. */
#include "wire/endpoint.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/un.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

static const char *const schemes[] = {
    [ENDPOINT_UNIX] = "unix:",         [ENDPOINT_TCP] = "tcp://",
    [ENDPOINT_ZMQ_IPC] = "zmq+ipc://", [ENDPOINT_ZMQ_TCP] = "zmq+tcp://",
    [ENDPOINT_HTTP] = "http://",       [ENDPOINT_NATS] = "nats://",
    [ENDPOINT_SYSTEMD] = "systemd:",   [ENDPOINT_FD] = "fd://",
};

/* Adds to the sentence. False, so that a parser can return it. */
PRINTF_LIKE(2, 3) static bool refuse(struct endpoint_text *why, const char *format, ...)
{
    size_t used = strlen(why->text);
    va_list args;

    va_start(args, format);
    (void)vsnprintf(why->text + used, sizeof(why->text) - used, format, args);
    va_end(args);
    return false;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static bool parse_path(const char *path, const char *directory, struct endpoint *endpoint,
                       struct endpoint_text *why)
{
    if (starts_with(path, "///"))
        path += 2; /* unix:///run/app.sock, as other programs spell it */
    if (*path == '\0')
        return refuse(why, "the socket's path is missing");
    if (*path == '@')
        return refuse(why, "abstract sockets have no permissions and are not supported; "
                           "name a file");

    bool anchored = directory != NULL && *directory != '\0' && *path != '/';
    const char *slash = anchored && directory[strlen(directory) - 1] != '/' ? "/" : "";
    int length = snprintf(endpoint->path, sizeof(endpoint->path), "%s%s%s",
                          anchored ? directory : "", slash, path);
    if (length < 0 || length > ENDPOINT_PATH_MAX)
        return refuse(why, "the socket's path is too long: %d bytes%s, and Linux allows %d", length,
                      anchored ? " with its folder" : "", ENDPOINT_PATH_MAX);
    return true;
}

static bool parse_ipv6(const char *host, struct in6_addr *address)
{
    char bare[INET6_ADDRSTRLEN] = "";
    size_t size = strcspn(host, "%"); /* a zone may follow */

    if (size >= sizeof(bare))
        return false;
    memcpy(bare, host, size);
    return inet_pton(AF_INET6, bare, address) == 1;
}

static bool check_host(const char *host, bool bracketed, struct endpoint_text *why)
{
    struct in6_addr address;

    if (bracketed)
        return parse_ipv6(host, &address) || refuse(why, "the brackets hold no IPv6 address");
    if (strchr(host, ':') != NULL)
        return refuse(why, "an IPv6 address goes in brackets, as in [::1]:7411");
    if (host[strspn(host, NAME_CHARACTERS)] != '\0')
        return refuse(why, "the host is neither a name nor an address");
    if (host[strspn(host, DIGITS ".")] == '\0' && inet_pton(AF_INET, host, &address) != 1)
        return refuse(why, "an IPv4 address is four numbers from 0 to 255");
    return true;
}

static bool parse_port(struct span text, uint16_t *port, struct endpoint_text *why)
{
    bool digits = text.size > 0 && text.size <= 5 && strspn(text.data, DIGITS) == text.size;
    unsigned long value = digits ? strtoul(text.data, NULL, 10) : 0;

    if (!digits || value > UINT16_MAX)
        return refuse(why, "the port must be a number up to 65535");
    *port = (uint16_t)value;
    return true;
}

static bool parse_authority(struct span text, struct endpoint *endpoint, struct endpoint_text *why)
{
    const char *end = text.data + text.size;
    const char *colon = memrchr(text.data, ':', text.size);

    if (colon == NULL || end[-1] == ']')
        return refuse(why, "the port is missing; write HOST:PORT");

    struct span host = {text.data, (size_t)(colon - text.data)};
    bool bracketed = host.size >= 2 && host.data[0] == '[' && colon[-1] == ']';
    if (bracketed)
        host = (struct span){host.data + 1, host.size - 2};
    else if (span_is(host, "*"))
        host = span_of("0.0.0.0");
    if (host.size == 0)
        return refuse(why, "the host is missing; 127.0.0.1 is this machine alone");
    if (host.size > ENDPOINT_HOST_MAX)
        return refuse(why, "the host is longer than %d bytes", ENDPOINT_HOST_MAX);
    memcpy(endpoint->host, host.data, host.size);
    return check_host(endpoint->host, bracketed, why) &&
           parse_port((struct span){colon + 1, (size_t)(end - colon - 1)}, &endpoint->port, why);
}

static bool parse_name(const char *name, const char *what, struct endpoint *endpoint,
                       struct endpoint_text *why)
{
    size_t size = strlen(name);

    if (size == 0)
        return refuse(why, "the %s is missing", what);
    if (size > ENDPOINT_PATH_MAX)
        return refuse(why, "the %s is longer than %d bytes", what, ENDPOINT_PATH_MAX);
    if (strspn(name, endpoint->kind == ENDPOINT_NATS ? NAME_CHARACTERS : NAME_CHARACTERS "@") !=
        size)
        return refuse(why, "the %s may hold letters, digits, '.', '-' and '_'", what);
    if (name[0] == '.' || name[size - 1] == '.' || strstr(name, "..") != NULL)
        return refuse(why, "the %s needs a word on each side of a '.'", what);
    memcpy(endpoint->path, name, size);
    return true;
}

static bool parse_descriptor(const char *text, struct endpoint *endpoint, struct endpoint_text *why)
{
    size_t size = strlen(text);

    if (size == 0 || size > 7 || strspn(text, DIGITS) != size)
        return refuse(why, "expected the number of an inherited socket, as in fd://3");
    (void)snprintf(endpoint->path, sizeof(endpoint->path), "%lu", strtoul(text, NULL, 10));
    return true;
}

static bool parse_network(const char *text, struct endpoint *endpoint, struct endpoint_text *why)
{
    struct span authority = {text, strcspn(text, "/")};
    const char *tail = text + authority.size + (text[authority.size] == '/');

    if (!parse_authority(authority, endpoint, why))
        return false;
    if (endpoint->kind == ENDPOINT_NATS)
        return parse_name(tail, "subject prefix after the port", endpoint, why);
    return *tail == '\0' || refuse(why, "nothing may follow the port");
}

static bool refuse_scheme(const char *text, struct endpoint_text *why)
{
    if (starts_with(text, "ipc://"))
        return refuse(why, "a ZeroMQ socket file is written zmq+ipc://PATH");
    if (*text == '/' || *text == '.')
        return refuse(why, "a socket file is written unix:PATH");
    return refuse(why, "expected unix:PATH, tcp://HOST:PORT, zmq+ipc://PATH, zmq+tcp://HOST:PORT, "
                       "http://HOST:PORT, nats://HOST:PORT/PREFIX, fd://NUMBER or systemd:NAME");
}

bool endpoint_parse(const char *text, const char *directory, struct endpoint *endpoint,
                    struct endpoint_text *why)
{
    size_t kind = 0;

    memset(endpoint, 0, sizeof(*endpoint));
    (void)snprintf(why->text, sizeof(why->text), "bad endpoint \"%.200s\": ", text);
    while (kind < COUNT_OF(schemes) && !starts_with(text, schemes[kind]))
        kind++;
    if (kind == COUNT_OF(schemes))
        return refuse_scheme(text, why);

    const char *rest = text + strlen(schemes[kind]);
    endpoint->kind = (enum endpoint_kind)kind;
    if (endpoint_is_file(endpoint))
        return parse_path(rest, directory, endpoint, why);
    if (kind == ENDPOINT_SYSTEMD)
        return parse_name(rest, "socket's name", endpoint, why);
    if (kind == ENDPOINT_FD)
        return parse_descriptor(rest, endpoint, why);
    return parse_network(rest, endpoint, why);
}

static struct endpoint_text format_with(const char *scheme, const struct endpoint *endpoint)
{
    struct endpoint_text out;
    bool ipv6 = strchr(endpoint->host, ':') != NULL;

    if (endpoint->host[0] == '\0')
        (void)snprintf(out.text, sizeof(out.text), "%s%s", scheme, endpoint->path);
    else
        (void)snprintf(out.text, sizeof(out.text), "%s%s%s%s:%u%s%s", scheme, ipv6 ? "[" : "",
                       endpoint->host, ipv6 ? "]" : "", endpoint->port,
                       endpoint->path[0] != '\0' ? "/" : "", endpoint->path);
    return out;
}

struct endpoint_text endpoint_format(const struct endpoint *endpoint)
{
    return format_with(schemes[endpoint->kind], endpoint);
}

struct endpoint_text endpoint_format_zmq(const struct endpoint *endpoint)
{
    return format_with(endpoint_is_file(endpoint) ? "ipc://" : "tcp://", endpoint);
}

bool endpoint_is_zmq(const struct endpoint *endpoint)
{
    return endpoint->kind == ENDPOINT_ZMQ_IPC || endpoint->kind == ENDPOINT_ZMQ_TCP;
}

bool endpoint_is_file(const struct endpoint *endpoint)
{
    return endpoint->kind == ENDPOINT_UNIX || endpoint->kind == ENDPOINT_ZMQ_IPC;
}

bool endpoint_is_inherited(const struct endpoint *endpoint)
{
    return endpoint->kind == ENDPOINT_SYSTEMD || endpoint->kind == ENDPOINT_FD;
}

int endpoint_descriptor(const struct endpoint *endpoint)
{
    return (int)strtol(endpoint->path, NULL, 10);
}

bool endpoint_of_http_socket(int fd, struct endpoint *endpoint)
{
    union {
        struct sockaddr any;
        struct sockaddr_un file;
        struct sockaddr_in6 ipv6; /* its port is where an IPv4 address has one */
    } address;
    socklen_t size = sizeof(address);

    memset(&address, 0, sizeof(address));
    memset(endpoint, 0, sizeof(*endpoint));
    if (getsockname(fd, &address.any, &size) != 0)
        return false;
    if (address.any.sa_family == AF_UNIX) {
        endpoint->kind = ENDPOINT_UNIX;
        memcpy(endpoint->path, address.file.sun_path, ENDPOINT_PATH_MAX);
        return endpoint->path[0] != '\0';
    }
    endpoint->kind = ENDPOINT_HTTP;
    endpoint->port = ntohs(address.ipv6.sin6_port);
    return getnameinfo(&address.any, size, endpoint->host, sizeof(endpoint->host), NULL, 0,
                       NI_NUMERICHOST) == 0;
}

bool endpoint_needs_lookup(const struct endpoint *endpoint)
{
    struct in6_addr address;

    return endpoint->host[0] != '\0' && strcasecmp(endpoint->host, "localhost") != 0 &&
           inet_pton(AF_INET, endpoint->host, &address) != 1 &&
           !parse_ipv6(endpoint->host, &address);
}

bool endpoint_address_is_loopback(const struct endpoint_address *address)
{
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;

    switch (address->storage.ss_family) {
    case AF_INET:
        memcpy(&ipv4, &address->storage, sizeof(ipv4));
        return ntohl(ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    case AF_INET6:
        memcpy(&ipv6, &address->storage, sizeof(ipv6));
        return IN6_IS_ADDR_LOOPBACK(&ipv6.sin6_addr) ||
               (IN6_IS_ADDR_V4MAPPED(&ipv6.sin6_addr) &&
                ipv6.sin6_addr.s6_addr[12] == IN_LOOPBACKNET);
    default:
        return address->storage.ss_family == AF_UNIX;
    }
}

bool endpoint_is_loopback(const struct endpoint *endpoint)
{
    struct endpoint_addresses addresses;
    struct endpoint_text why;

    return !endpoint_needs_lookup(endpoint) && endpoint_resolve(endpoint, &addresses, &why) &&
           endpoint_address_is_loopback(&addresses.items[0]);
}

static void add_address(struct endpoint_addresses *addresses, const void *address, socklen_t size)
{
    if (addresses->count == ENDPOINT_ADDRESSES_MAX || size > sizeof(struct sockaddr_storage))
        return;

    struct endpoint_address *item = &addresses->items[addresses->count++];
    memcpy(&item->storage, address, size);
    item->size = size;
}

static bool add_host(struct endpoint_addresses *addresses, const char *host, uint16_t port,
                     struct endpoint_text *why)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    char service[sizeof("65535")];

    (void)snprintf(service, sizeof(service), "%u", port);
    int status = getaddrinfo(host, service, &hints, &found);
    if (status != 0)
        return refuse(why, "cannot resolve \"%s\": %s", host,
                      status == EAI_SYSTEM ? strerror(errno) : gai_strerror(status));
    for (const struct addrinfo *one = found; one != NULL; one = one->ai_next)
        add_address(addresses, one->ai_addr, one->ai_addrlen);
    freeaddrinfo(found);
    return true;
}

bool endpoint_resolve(const struct endpoint *endpoint, struct endpoint_addresses *addresses,
                      struct endpoint_text *why)
{
    memset(addresses, 0, sizeof(*addresses));
    why->text[0] = '\0';
    if (endpoint_is_inherited(endpoint))
        return refuse(why, "%s%s names an activated socket, not an address",
                      schemes[endpoint->kind], endpoint->path);
    if (endpoint_is_file(endpoint)) {
        struct sockaddr_un file = {.sun_family = AF_UNIX};

        memcpy(file.sun_path, endpoint->path, sizeof(endpoint->path));
        add_address(addresses, &file, sizeof(file));
        return true;
    }
    /* It counts as loopback, so no hosts file may make it anything else. */
    if (strcasecmp(endpoint->host, "localhost") == 0)
        return add_host(addresses, "127.0.0.1", endpoint->port, why) &&
               add_host(addresses, "::1", endpoint->port, why);
    return add_host(addresses, endpoint->host, endpoint->port, why);
}
