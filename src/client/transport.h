/* transport.h: carry whole messages over one socket, from connecting until its end. A transport
 * never blocks and never reconnects, so it is always known which connection a message went to. */
#ifndef MW_CLIENT_TRANSPORT_H
#define MW_CLIENT_TRANSPORT_H

#include <poll.h>

#include "client/settings.h"

enum {
    TRANSPORT_FDS = 2,
    /* TCP keepalive finds a host that has vanished under an idle subscriber. */
    KEEPALIVE_IDLE_S = 30,
    KEEPALIVE_INTERVAL_S = 10,
    KEEPALIVE_PROBES = 3,
};

/* `message` has been scanned, and is valid only during the call. */
typedef void transport_handler(void *owner, struct span message);

struct transport {
    const struct transport_kind *kind;
    struct pollfd watch[TRANSPORT_FDS]; /* an unused entry's fd is -1 */
    struct buf out;                     /* messages that the socket has yet to take */
    uint64_t written;                   /* bytes that it has taken */
    bool had_envelope; /* a message came with frames before it, which were skipped */
    bool connected;
    bool busy; /* there may be more to do now, even if `watch` stays silent */
    bool ended;
    char why[160]; /* it ended */
    int error;     /* the same as an errno, or 0 if none says it; EBADMSG if it was unreadable */
};

struct transport_kind {
    size_t size; /* of the struct that starts with a struct transport */
    void (*open)(struct transport *, const struct client_settings *,
                 const struct endpoint_address *);
    void (*check_connect)(struct transport *);
    void (*write)(struct transport *);
    void (*read)(struct transport *, transport_handler *, void *owner); /* a bounded amount */
    void (*close)(struct transport *);                                  /* after any open */
};

extern const struct transport_kind stream_transport;
extern const struct transport_kind zeromq_transport;

/* Begins to connect, and may have ended already. NULL if memory ran out. */
struct transport *transport_open(const struct client_settings *settings,
                                 const struct endpoint_address *address);
void transport_close(struct transport **transportp);

/* Only the first reason is kept. */
void transport_end(struct transport *transport, int error, const char *why);
void transport_end_errno(struct transport *transport, int error);

/* Ends a transport whose peer sent something that scan_next refused with `result`. */
void transport_end_unreadable(struct transport *transport, int result);

/* Gives back the memory of an empty buffer that one large message has stretched. */
void transport_trim(struct buf *buf);

/* The bytes written so far and those that wait: the place of the last message's end. */
static inline uint64_t transport_position(const struct transport *transport)
{
    return transport->written + transport->out.size;
}

#endif
