/* lane.h: one connection to the server. Streams and ZeroMQ are spoken directly, since a client
 * library would hide a repeated answer; one lane goes through libmwpool, to check what it reports.
 */
#ifndef MW_STRESS_LANE_H
#define MW_STRESS_LANE_H

#include <ev.h>

#include "ledger.h"
#include "wire/endpoint.h"
#include "wire/scan.h"

struct transport {
    const char *name;
    bool (*open)(struct lane *lane); /* false with errno */
    void (*send)(struct lane *lane, struct entry *entry);
    void (*cancel)(struct lane *lane, const struct entry *entry);
    void (*flush)(struct lane *lane); /* after sending, and after `deaf` or `ending` has changed */
    void (*close)(struct lane *lane);
};

struct target {
    struct endpoint endpoint;
    struct endpoint_address address;
};

struct lane {
    const struct transport *transport;
    const struct target *target;
    TAILQ_HEAD(, entry) open;
    uint32_t open_count;
    bool connected;
    int64_t proven_ns;  /* the connection is known to have had a live router since then */
    int64_t heard_ns;   /* its first answer, which shows that it has been accepted; or NEVER */
    int64_t reading_ns; /* when it was last made to read again */

    /* A scenario may change these, and must then call traffic_wake. */
    uint32_t window; /* how many requests to keep in flight */
    bool deaf;       /* it reads nothing */
    bool ending;     /* a stream half-closes once its output has gone */

    TAILQ_ENTRY(lane) link; /* among those that are awake */
    bool awake;

    ev_io reader, writer;
    struct buf input, output;
    struct scanner scanner;
    void *socket;
    struct mw_client *client;
};

extern const struct transport transport_stream, transport_zeromq, transport_library;

/* For the transports that speak the wire themselves: append to `output`. */
void lane_pack_request(struct lane *lane, struct entry *entry);
void lane_pack_cancel(struct lane *lane, const struct entry *entry);

#endif
