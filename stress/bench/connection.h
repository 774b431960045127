/* connection.h: one connection of the load generator. Every protocol gets the same treatment:
 * requests are gathered and written together, and every message that comes back is parsed. */
#ifndef MW_BENCH_CONNECTION_H
#define MW_BENCH_CONNECTION_H

#include <stdint.h>

#include "base/buf.h"

enum protocol {
    PROTOCOL_STREAM, /* MessagePack-RPC over TCP */
    PROTOCOL_ZEROMQ, /* the same messages from a DEALER, with a REQ's envelope */
    PROTOCOL_NATS,
    PROTOCOL_NATS_BYTES, /* requests have the header that tells the bridge that they are bytes */
};

struct connection {
    const char *headers; /* of each NATS message; "" for none */
    enum protocol protocol;
    int fd;
    void *socket;
    struct buf in;
    struct buf out;
};

/* The payload of an answer or an event. */
typedef void connection_handler(void *context, struct connection *conn, struct span payload);

/* Each of these ends the program if it fails: a benchmark has no use for a partial result. */
void connection_open(struct connection *conn, enum protocol protocol, int port);
void connection_request(struct connection *conn, const char *method, struct span payload);
void connection_publish(struct connection *conn, struct span payload);

/* Returns once the server has taken the subscription. */
void connection_subscribe(struct connection *conn);
void connection_flush(struct connection *conn);

/* Waits up to `timeout_ms` for input, and hands over all that has come. */
void connection_receive(struct connection *conn, int timeout_ms, connection_handler *handler,
                        void *context);

#endif
