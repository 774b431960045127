/* offer.c: the word that decides whether an offered request starts or is revoked. It holds the
 * attempt's id while the offer is open. Ids are never reused, so a stale offer whose slot has
 * been given to another cannot start. */
#include "channel/layout.h"

#define STARTED (UINT64_C(1) << 63)
#define REVOKED UINT64_C(0)

void offer_open(struct channel *channel, unsigned slot, uint64_t attempt)
{
    /* The record that names the slot is published afterwards, with a release. */
    atomic_store_explicit(&channel->shared->offers[slot % OFFER_SLOTS].word, attempt,
                          memory_order_relaxed);
}

bool offer_start(struct channel *channel, unsigned slot, uint64_t attempt, int64_t now_ns)
{
    struct shared_offer *offer = &channel->shared->offers[slot % OFFER_SLOTS];

    if (atomic_load_explicit(&offer->word, memory_order_relaxed) != attempt)
        return false;
    atomic_store_explicit(&offer->started_ns, now_ns, memory_order_relaxed);
    return atomic_compare_exchange_strong(&offer->word, &attempt, attempt | STARTED);
}

bool offer_revoke(struct channel *channel, unsigned slot, uint64_t attempt)
{
    struct shared_offer *offer = &channel->shared->offers[slot % OFFER_SLOTS];

    return atomic_compare_exchange_strong(&offer->word, &attempt, REVOKED);
}

enum offer_status offer_status(const struct channel *channel, unsigned slot, uint64_t attempt,
                               int64_t *started_ns)
{
    const struct shared_offer *offer = &channel->shared->offers[slot % OFFER_SLOTS];
    uint64_t word = atomic_load_explicit(&offer->word, memory_order_acquire);

    *started_ns = atomic_load_explicit(&offer->started_ns, memory_order_relaxed);
    if (word == attempt)
        return OFFER_OPEN;
    return word == (attempt | STARTED) ? OFFER_STARTED : OFFER_GARBLED;
}
