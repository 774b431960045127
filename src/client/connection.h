/* connection.h: get a connected transport, again and again: look the name up, try each address,
 * back off. It knows nothing of calls. */
#ifndef MW_CLIENT_CONNECTION_H
#define MW_CLIENT_CONNECTION_H

#include "client/transport.h"

/* What to poll. Descriptor numbers are reused, so `serial` tells one socket from the next. */
struct watch {
    struct pollfd fds[TRANSPORT_FDS];
    unsigned serial;
};

struct connection {
    const struct client_settings *settings;
    struct lookup *lookup;       /* while resolving */
    struct transport *transport; /* while connecting or connected */
    struct endpoint_addresses addresses;
    size_t next_address;
    int64_t give_up_ns; /* on the address being tried */
    int64_t retry_ns;
    int64_t back_off_ns;
    unsigned serial;
    int epoll_fd;                            /* the owner's; -1 until it has one */
    struct pollfd registered[TRANSPORT_FDS]; /* what is in it */
    struct endpoint_text why;                /* there is no connection */
};

void connection_init(struct connection *connection, const struct client_settings *settings);

/* The transport if it is connected, else NULL. */
static inline struct transport *connection_transport(const struct connection *connection)
{
    struct transport *transport = connection->transport;

    return transport != NULL && transport->connected ? transport : NULL;
}

/* Goes on connecting; starts only if `wanted`. False when an attempt has just failed. */
bool connection_advance(struct connection *connection, bool wanted, int64_t now_ns);

/* When connection_advance has work even though nothing polled is ready. */
int64_t connection_due_ns(const struct connection *connection, bool wanted);

/* Closes whatever is open, and backs off. */
void connection_drop(struct connection *connection, int64_t now_ns);

struct watch connection_watch(const struct connection *connection);

/* Brings `epoll_fd` in line with connection_watch. */
bool connection_register(struct connection *connection);

#endif
