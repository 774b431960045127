/* nodes.h: the NATS servers that can be tried: those that we were given, and then the others of
 * their cluster. */
#ifndef MW_SERVICES_NATS_NODES_H
#define MW_SERVICES_NATS_NODES_H

#include "base/buf.h"
#include "services/nats/dial.h"

enum {
    NODES_MAX = 128,
};

struct nodes {
    struct dial_target items[NODES_MAX];
    size_t count, given_count;
    size_t current; /* the one that was last reached */
};

/* Before the first connection. */
void nodes_give(struct nodes *nodes, struct span url);
void nodes_release(struct nodes *nodes);

/* Takes the cluster's members from the current one's connection, which may have closed. */
void nodes_learn(struct nodes *nodes, natsConnection *connection);

/* Tries each once, in an order that spreads clients over them, and tells `failed` of each that
 * fails. NULL if all do. */
natsConnection *nodes_connect(struct nodes *nodes, const struct dial *dial,
                              void (*failed)(const char *url, const char *why));

#endif
