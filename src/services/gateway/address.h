/* address.h: the address at one end of a connection. */
#ifndef MW_SERVICES_GATEWAY_ADDRESS_H
#define MW_SERVICES_GATEWAY_ADDRESS_H

#include <netinet/in.h>

#include "base/buf.h"

struct address {
    struct in6_addr ip; /* IPv4 is mapped */
    uint16_t port;      /* 0 if it is not known */
    bool is_unix;       /* the others are then zero */
};

union socket_address {
    struct sockaddr_in6 six;
    struct sockaddr_in four;
    struct sockaddr any;
};

struct address_text {
    char text[INET6_ADDRSTRLEN];
};

struct address address_of(const union socket_address *socket);

/* With or without quotes, brackets and a port. The port is left out. */
bool address_read(struct span text, struct address *address);

/* Without the port, and empty for a Unix socket. */
struct address_text address_text(const struct address *address);

/* `networks` has 16 bytes of address for each, and one of prefix length. */
bool address_is_in(const struct address *address, struct span networks, unsigned shortest_prefix);
struct span address_loopback_networks(void);

#endif
