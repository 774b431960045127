/* rpc.h: what the listeners' doors share: listeners, and the way between messages and calls. */
#ifndef MW_ROUTER_DOORS_RPC_H
#define MW_ROUTER_DOORS_RPC_H

#include "router/doors/front.h"
#include "wire/scan.h"

/* What a listener's clients may do and how they are answered. */
struct listener {
    struct listener_spec spec;
    struct access access;
    struct span client_keys;
    struct span error_reply;
    char *body; /* holds the three above */
};

/* A message, or as much of one as has come. */
struct arrival {
    struct connection *connection;
    const struct listener *listener;
    struct span envelope;
    struct span bytes;
    bool is_last; /* the rest of its stream will be dropped */
    enum sender sender;
    struct span caller; /* as in a call */
};

void listener_init(struct listener *listener, const struct listener_spec *spec, struct span body);
void listener_release(struct listener *listener);

static inline bool listener_is_opaque(const struct listener *listener)
{
    return listener->spec.opaque_method[0] != '\0';
}

/* Takes a message that has been scanned. */
void rpc_take(const struct arrival *arrival);

/* Whether a message that has been scanned can cost the router far more than its size. */
bool rpc_is_costly(struct span bytes);

/* Takes one that its door has framed, and nobody has looked at. */
void rpc_take_framed(const struct arrival *arrival);
void rpc_refuse(const struct arrival *arrival, enum mw_code code, const char *why);
void rpc_refuse_unscanned(const struct arrival *arrival, enum scan_result result);

/* Appends the start of an answer, and leaves in `result` the bytes that follow it, so that a large
 * one is copied once. False if the listener sends nothing for it. */
bool rpc_pack_answer(struct buf *out, const struct listener *listener, const struct reply_to *to,
                     const struct wire_error *error, struct span *result);

#endif
