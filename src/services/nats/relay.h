/* relay.h: what the parts of mwpool-nats share. It has one lock, which each entry point takes. */
#ifndef MW_SERVICES_NATS_RELAY_H
#define MW_SERVICES_NATS_RELAY_H

#include <nats/nats.h>
#include <pthread.h>

#include "wire/message.h"

struct relay {
    pthread_mutex_t lock;
    natsConnection *connection;
    const char *prefix;
    char *inbox; /* a reply's subject starts with this, a dot, the msgid and a step */
};

extern struct relay relay;

/* relay.c: these write to the command. One of `error` and `result` is empty. */
void relay_answer(int64_t msgid, struct span error, struct span result);
void relay_fail(int64_t msgid, enum mw_code code, bool started, const char *message);
void relay_give_item(int64_t msgid, struct span item);
void relay_take_event(natsMsg *message);

/* relay_link.c: the first two are called without the lock. The first returns NULL, or why not. */
const char *relay_connect(struct span url);
void relay_tend_connection(void);
natsStatus relay_hear_events(void);

/* relay_calls.c */
void relay_call(const struct message *call);
void relay_ack(int64_t msgid, uint64_t taken);
void relay_forget(int64_t msgid);
void relay_take_reply(natsMsg *message);
void relay_tick(void);
void relay_blame_last_call(void); /* NATS has closed the connection, for a message over its limit */

#endif
