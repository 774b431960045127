/* connection.h: a connection to the server. Most use a bare transport, since a client library would
 * hide a repeated answer; one goes through libmwpool, to check what it reports. */
#ifndef MW_STRESS_CONNECTION_H
#define MW_STRESS_CONNECTION_H

#include <ev.h>

#include "client/transport.h"
#include "requests.h"

struct connection_kind {
    const char *name;
    bool (*open)(struct connection *conn); /* false if it is refused at once */
    void (*send)(struct connection *conn, struct request *request);
    void (*cancel)(struct connection *conn, const struct request *request); /* may be NULL */
    void (*flush)(struct connection *conn); /* after sending, or a change by a scenario */
    void (*close)(struct connection *conn);

    /* A stream's reader has taken all that has come; or will take no more until it says so. */
    void (*acknowledge)(struct connection *conn, const struct request *request);
    void (*rest)(struct connection *conn, const struct request *request); /* may be NULL */
};

struct target {
    struct client_settings settings;
    struct endpoint_address address;
};

struct connection {
    const struct connection_kind *kind;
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

    struct transport *transport;
    ev_io watchers[TRANSPORT_FDS];
    struct mw_client *client;
    struct http_client *http;
};

extern const struct connection_kind connection_stream, connection_zeromq, connection_library;

/* Each request is a job, so it has no deadline and no reader, and is never cancelled. */
extern const struct connection_kind connection_jobs;

/* Its target is a site. Requests beyond the first are pipelined. */
extern const struct connection_kind connection_http;

#endif
