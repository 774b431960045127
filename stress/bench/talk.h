/* talk.h: one connection of the load generator. Every protocol gets the same treatment: requests
 * are gathered and written together, and every message that comes back is parsed. */
#ifndef MW_BENCH_TALK_H
#define MW_BENCH_TALK_H

#include <stdint.h>

#include "base/buf.h"

enum protocol {
    PROTOCOL_STREAM, /* MessagePack-RPC over TCP */
    PROTOCOL_ZEROMQ, /* the same messages from a DEALER, with a REQ's envelope */
    PROTOCOL_NATS,
    PROTOCOL_NATS_BYTES, /* requests have the header that tells the bridge that they are bytes */
};

struct talk {
    const char *headers; /* of each NATS message; "" for none */
    enum protocol protocol;
    int fd;
    void *socket;
    struct buf in;
    struct buf out;
};

/* The payload of an answer or an event. */
typedef void talk_handler(void *context, struct talk *talk, struct span payload);

/* Each of these ends the program if it fails: a benchmark has no use for a partial result. */
void talk_open(struct talk *talk, enum protocol protocol, int port);
void talk_request(struct talk *talk, const char *method, struct span payload);
void talk_publish(struct talk *talk, struct span payload);

/* Returns once the server has taken the subscription. */
void talk_subscribe(struct talk *talk);
void talk_flush(struct talk *talk);

/* Waits up to `timeout_ms` for input, and hands over all that has come. */
void talk_receive(struct talk *talk, int timeout_ms, talk_handler *handler, void *context);

#endif
