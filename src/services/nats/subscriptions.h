/* subscriptions.h: what one of the bridge's connections is subscribed to. */
#ifndef MW_SERVICES_NATS_SUBSCRIPTIONS_H
#define MW_SERVICES_NATS_SUBSCRIPTIONS_H

#include <nats/nats.h>

#include "base/buf.h"

struct session {
    natsConnection *connection;         /* or NULL */
    struct subscription *subscriptions; /* a table */
};

/* Makes these, as link_join takes them, its subjects in the queue group. */
void subscriptions_join(struct session *session, struct span subjects);

/* Adds those of link_listen. */
void subscriptions_listen(struct session *session);

/* With `drain`, returns once all that was on its way has been delivered. */
void subscriptions_end(struct session *session, bool drain);

#endif
