/* connection.h: a connection to the server. Streams and ZeroMQ are spoken directly, since a client
 * library would hide a repeated answer; one goes through libmwpool, to check what it reports. */
#ifndef MW_STRESS_CONNECTION_H
#define MW_STRESS_CONNECTION_H

#include <ev.h>

#include "requests.h"
#include "wire/endpoint.h"
#include "wire/scan.h"

struct transport {
    const char *name;
    bool (*open)(struct connection *conn); /* false with errno */
    void (*send)(struct connection *conn, struct request *request);
    void (*cancel)(struct connection *conn, const struct request *request);
    void (*flush)(struct connection *conn); /* after sending, or a change by a scenario */
    void (*close)(struct connection *conn);
};

struct target {
    struct endpoint endpoint;
    struct endpoint_address address;
};

struct connection {
    const struct transport *transport;
    const struct target *target;
    TAILQ_HEAD(, request) open;
    uint32_t open_count;
    bool connected;
    int64_t proven_ns;  /* the connection is known to have had a live router since then */
    int64_t heard_ns;   /* its first answer, which shows that it has been accepted; or NEVER */
    int64_t reading_ns; /* when it was last made to read again */

    /* A scenario may change these, and must then call traffic_wake. */
    uint32_t window;   /* how many requests to keep in flight */
    bool paused;       /* it reads nothing */
    bool half_closing; /* a stream half-closes once its output has gone */

    TAILQ_ENTRY(connection) link; /* among those that are awake */
    bool awake;

    ev_io reader, writer;
    struct buf input, output;
    struct scanner scanner;
    void *socket;
    struct mw_client *client;
};

extern const struct transport transport_stream, transport_zeromq, transport_library;

/* A non-blocking socket that has begun to connect, or -1 with errno. */
int transport_stream_connect(const struct endpoint_address *address);

/* For the transports that speak the wire themselves: append to `output`. */
void connection_pack_request(struct connection *conn, struct request *request);
void connection_pack_cancel(struct connection *conn, const struct request *request);

#endif
