/* io_thread.h: what the bridge's loop and the threads that use libnats share. */
#ifndef MW_SERVICES_NATS_IO_THREAD_H
#define MW_SERVICES_NATS_IO_THREAD_H

#include <ev.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "services/nats/link.h"

enum {
    LISTENS_MAX = 8
};

/* A message on its way out. Its texts follow it in memory. */
struct outgoing {
    STAILQ_ENTRY(outgoing) entry;
    struct publication what;
    struct buf data;
};
STAILQ_HEAD(outgoing_queue, outgoing);

/* A message on its way in. */
struct incoming {
    STAILQ_ENTRY(incoming) entry;
    natsMsg *message;
    const struct listen *listen;
};
STAILQ_HEAD(incoming_queue, incoming);

struct listen {
    char *subject;
    link_receiver *receiver;
};

/* What the I/O thread has yet to see to, apart from messages. */
struct changes {
    bool has_subjects, has_config;
    struct buf subjects; /* as link_join takes them */
    struct buf config;   /* the encoded settings */
    bool has_news;       /* a connection has closed, or is about to */
    bool doubts_limit;   /* something was over max_payload, which may have been raised */
};

struct exchange {
    /* Fixed before the I/O thread starts. */
    struct listen calls, listens[LISTENS_MAX];
    size_t listen_count;
    struct ev_loop *loop;
    ev_async wake_loop;

    atomic_bool up;
    atomic_uint transitions; /* of `up` and `trouble` */
    atomic_size_t max_payload;
    atomic_size_t dropped;

    pthread_mutex_t lock; /* never held across a call into libnats */
    pthread_cond_t wake_io_thread, has_room;
    struct outgoing_queue outgoing;
    size_t outgoing_bytes;
    struct outgoing_queue too_large; /* on their way back to the loop */
    struct endpoint_text trouble;    /* why it is not up */
    struct incoming_queue incoming;
    size_t incoming_bytes;
    int members; /* our subscriptions in the queue group, until each has delivered its last call */
    struct changes changes;
    bool closing; /* from now on the loop is not to be touched */
};

extern struct exchange exchange;

void *io_thread_main(void *unused);

/* Copies the publication's texts, and empties `data`. */
struct outgoing *outgoing_create(const struct publication *what, struct buf *data);
void outgoing_destroy(struct outgoing *outgoing);

/* These lock the exchange. The first is libnats' callback for a subscription, whose closure is a
 * struct listen; it waits while the loop is too far behind. */
void exchange_deliver(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                      void *listen);
void exchange_set_trouble(const char *trouble); /* NULL if it is up */
void exchange_return_too_large(struct outgoing *outgoing);
void exchange_post_news(void);
void exchange_count_members(int change);

#endif
