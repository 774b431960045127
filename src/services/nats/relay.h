/* relay.h: what the parts of mwpool-nats share. It has one lock, which each entry point takes. */
#ifndef MW_SERVICES_NATS_RELAY_H
#define MW_SERVICES_NATS_RELAY_H

#include <mwpool/worker.h>
#include <nats/nats.h>

struct relay {
    natsConnection *connection;
    const char *prefix;
    char *inbox; /* a reply's subject starts with this, a dot and the msgid */
};

extern struct relay relay;

/* relay.c: these write to the command. */
void relay_write(const void *head, size_t head_size, const void *tail, size_t tail_size);
void relay_return(uint64_t msgid, msgpack_object result);
void relay_fail(uint64_t msgid, enum mw_code code, bool started, const char *message);

/* relay_calls.c */
void relay_call(uint64_t msgid, const char *method, msgpack_object params, msgpack_object options);
void relay_forget(uint64_t msgid);
void relay_take_reply(natsMsg *message);
void relay_tick(void);

#endif
