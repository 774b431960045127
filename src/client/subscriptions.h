/* subscriptions.h: keep a client's subscriptions in force, and hold their events until taken. */
#ifndef MW_CLIENT_SUBSCRIPTIONS_H
#define MW_CLIENT_SUBSCRIPTIONS_H

#include "client/calls.h"

struct delivery {
    TAILQ_ENTRY(delivery) link;
    struct subscription *subscription;
    struct mw_event *event;
    size_t size;
};

TAILQ_HEAD(delivery_list, delivery);

struct subscription {
    LIST_ENTRY(subscription) link;
    struct subscriptions *all;
    uint32_t id;
    uint32_t call; /* the event.subscribe that is under way, or 0 */
    bool active;
    bool interrupted;
    struct mw_answer *refusal;
    mw_event_callback *callback;
    void *context;
    struct delivery_list waiting; /* unused with a callback */
    size_t held_size;
    uint64_t missed; /* and not yet reported */
    char glob[];
};

struct subscriptions {
    struct calls *calls;
    LIST_HEAD(, subscription) list;
    struct delivery_list due; /* for callbacks, in order of arrival */
    size_t held_count;
    int64_t retry_ns;
};

void subscriptions_init(struct subscriptions *all, struct calls *calls);

/* NULL if memory ran out. */
struct subscription *subscriptions_add(struct subscriptions *all, const char *glob, int64_t now_ns);
struct subscription *subscriptions_find(struct subscriptions *all, uint32_t id);
void subscriptions_remove(struct subscription *subscription, int64_t now_ns);

/* Takes an `event` or `event.missed` notification; ignores others. */
void subscriptions_receive(struct subscriptions *all, const struct message *notification);

/* Takes a delivery off its list, frees it and returns its event. */
struct mw_event *subscriptions_take(struct delivery *delivery);

void subscriptions_disconnect(struct subscriptions *all, int64_t now_ns);

/* Asks again for those that are not in force; due at `retry_ns`. */
void subscriptions_retry(struct subscriptions *all, int64_t now_ns);

#endif
