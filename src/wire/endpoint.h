/* endpoint.h: the addresses that servers listen on and clients connect to. Nothing here allocates
 * for the caller or logs, so libmwpool links it. */
#ifndef MW_WIRE_ENDPOINT_H
#define MW_WIRE_ENDPOINT_H

#include <stdint.h>
#include <sys/socket.h>

#include "base/buf.h"

enum {
    ENDPOINT_HOST_MAX = 253,
    ENDPOINT_PATH_MAX = 107, /* what a sockaddr_un holds */
    ENDPOINT_ADDRESSES_MAX = 8,
};

enum endpoint_kind {
    ENDPOINT_UNIX,    /* unix:PATH */
    ENDPOINT_TCP,     /* tcp://HOST:PORT */
    ENDPOINT_ZMQ_IPC, /* zmq+ipc://PATH */
    ENDPOINT_ZMQ_TCP, /* zmq+tcp://HOST:PORT */
    ENDPOINT_HTTP,    /* http://HOST:PORT */
    ENDPOINT_NATS,    /* nats://HOST:PORT/PREFIX */
    ENDPOINT_SYSTEMD, /* systemd:NAME */
    ENDPOINT_FD,      /* fd://NUMBER */
};

/* Plain data: it may be copied, or sent to another process. */
struct endpoint {
    enum endpoint_kind kind;
    uint16_t port;                    /* 0 lets the kernel choose */
    char host[ENDPOINT_HOST_MAX + 1]; /* without brackets; `*` is read as 0.0.0.0 */
    char path[ENDPOINT_PATH_MAX + 1]; /* the socket file, NATS prefix, systemd name or number */
};

/* An endpoint written out, or a sentence that says what is wrong with one and quotes it. */
struct endpoint_text {
    char text[512];
};

struct endpoint_address {
    struct sockaddr_storage storage;
    socklen_t size;
};

struct endpoint_addresses {
    size_t count;
    struct endpoint_address items[ENDPOINT_ADDRESSES_MAX];
};

/* A relative socket path is put under `directory`, unless that is NULL. */
bool endpoint_parse(const char *text, const char *directory, struct endpoint *endpoint,
                    struct endpoint_text *why);

/* As endpoint_parse reads it. */
struct endpoint_text endpoint_format(const struct endpoint *endpoint);

/* A ZeroMQ endpoint as libzmq spells it: ipc://PATH or tcp://HOST:PORT. */
struct endpoint_text endpoint_format_zmq(const struct endpoint *endpoint);

bool endpoint_is_zmq(const struct endpoint *endpoint);
bool endpoint_is_file(const struct endpoint *endpoint);
bool endpoint_is_inherited(const struct endpoint *endpoint); /* systemd: or fd:// */
int endpoint_descriptor(const struct endpoint *endpoint);    /* of fd:// */

/* Where an HTTP client finds this socket: http://HOST:PORT or unix:PATH. False if it is neither. */
bool endpoint_of_http_socket(int fd, struct endpoint *endpoint);

/* Whether only this machine can reach it: a socket file, a loopback address or `localhost`. No
 * name is looked up. An activated socket has no address yet, and so is not. */
bool endpoint_is_loopback(const struct endpoint *endpoint);
bool endpoint_address_is_loopback(const struct endpoint_address *address);

/* At least one address, the best first. `localhost` is always 127.0.0.1, then ::1. Any other
 * host name is looked up, which blocks for as long as the resolver is set to wait. */
bool endpoint_resolve(const struct endpoint *endpoint, struct endpoint_addresses *addresses,
                      struct endpoint_text *why);

/* Whether endpoint_resolve would ask the resolver. */
bool endpoint_needs_lookup(const struct endpoint *endpoint);

#endif
