/* relay.h: what the parts of mwpool-nats share. It has one lock, which each entry point takes. */
#ifndef MW_SERVICES_NATS_RELAY_H
#define MW_SERVICES_NATS_RELAY_H

#include <nats/nats.h>

#include "wire/message.h"

struct relay {
    natsConnection *connection;
    const char *prefix;
    char *inbox; /* a reply's subject starts with this, a dot and the msgid */
};

extern struct relay relay;

/* relay.c: these write to the command. One of `error` and `result` is empty. */
void relay_answer(int64_t msgid, struct span error, struct span result);
void relay_fail(int64_t msgid, enum mw_code code, bool started, const char *message);

/* relay_calls.c */
void relay_call(const struct message *call);
void relay_forget(int64_t msgid);
void relay_take_reply(natsMsg *message);
void relay_tick(void);

#endif
