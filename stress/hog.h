/* hog.h: a caller that sends too much, or stalls, until the server closes its connection. */
#ifndef MW_STRESS_HOG_H
#define MW_STRESS_HOG_H

#include <ev.h>

#include "connection.h"

enum hog_kind {
    HOG_OVERSIZED,  /* one endless message of large parts */
    HOG_SPLINTERED, /* one endless message of empty parts */
    HOG_STALLED,    /* most of a large message, and then nothing */
    HOG_DEAF,       /* calls with large answers, which it never reads */
    HOG_SUBSCRIBER, /* large events for itself, which it never reads */
    HOG_KIND_COUNT,
};

/* The server must take messages of this size, and its pool must have the `test` module. */
#define HOG_MESSAGE_BYTES (8 * MIB)

struct hog {
    enum hog_kind kind;
    const struct target *target;
    bool is_connected;
    int64_t began_ns, ended_ns;
    int64_t lost_ns; /* run.lost_ns when it began */

    ev_io watcher;
    size_t awaited_bytes; /* of the server's ZeroMQ handshake */
    struct span unsent;
    size_t sent_bytes;
};

const char *hog_name(enum hog_kind kind);

/* Its `kind` and `target` must be set. It stays unconnected if that fails. */
void hog_connect(struct hog *hog);

/* Closes it too if the server has. */
bool hog_was_cut_off(struct hog *hog);
void hog_close(struct hog *hog);

#endif
