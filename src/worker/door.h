/* door.h: how a service that serves a listener gives the router its callers. It opens a connection
 * in the router for each of its own, and the two exchange MessagePack-RPC on it, as a stream's
 * client would. So the router checks the listener's `allow` and max_message, gives each caller its
 * turn, cancels, and answers every request once. Main thread only. */
#ifndef MW_WORKER_DOOR_H
#define MW_WORKER_DOOR_H

#include <mwpool/error.h>

#include "wire/message.h"

struct mw_connection;

/* Both run from the loop, never inside one of the functions below, and may call any of them. */
struct mw_connection_ops {
    /* An answer, a stream's item or ack, or the notification "event" or "event.missed". Its bytes
     * are borrowed. An event crosses the ring once for all connections: `shared` is the same for
     * each of them, so that the service too can convert it once. For any other message it is 0. */
    void (*receive)(void *context, const struct message *message, uint64_t shared);

    /* The router has gone, or this worker closes; or, with MW_OVERLOADED, an item could not be
     * passed, and only this connection is lost. The service answers what is open on it with this
     * error, and closes it. */
    void (*lost)(void *context, const struct wire_error *error);
};

/* Who stands behind a request. */
struct mw_sender {
    /* Requests with one name share one turn in the queues, whatever their connections. Up to
     * CALLER_NAME_MAX bytes, which are never shown. */
    struct span caller;

    /* The service chose the method, not the caller. Only then may it be one that acts on the
     * connection, such as event.subscribe; `allow` admits an admin method like any other;
     * and pool.methods, which lists what a caller may call, needs no `allow`. */
    bool composed;
};

/* NULL past DOOR_CONNECTIONS_MAX. It costs the router nothing until the first request. */
MW_PUBLIC struct mw_connection *mw_connection_open(const struct mw_connection_ops *ops,
                                                   void *context);

/* Sends a request or a notification. The router checks all of it, and answers a faulty one with the
 * usual error. Any code but MW_OK means that it was not sent, and mw_last_error says why. */
MW_PUBLIC enum mw_code mw_connection_send(struct mw_connection *connection,
                                          const struct mw_sender *sender,
                                          const struct message *call);

/* Says how much the service holds for this connection that its reader has not taken. While that is
 * a lot, its queued requests do not start and it misses events; no other connection notices. Cheap
 * enough to call after every write. */
MW_PUBLIC void mw_connection_set_unsent(struct mw_connection *connection, size_t bytes);

/* Cancels its requests and ends its subscriptions. No callback follows. Accepts NULL. */
MW_PUBLIC void mw_connection_close(struct mw_connection *connection);

#endif
