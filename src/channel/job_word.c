/* job_word.c: the word that shows whether a job may have started. It is in the memory of the
 * service that keeps the job, so that it can be read when the router has gone. */
#include "channel/layout.h"

#define CLOSED UINT64_C(0)
#define UNSTARTED UINT64_MAX

static _Atomic uint64_t *word_at(struct channel *service, unsigned word)
{
    return &service->shared->job_words[word % JOB_WORDS];
}

static uint64_t naming(unsigned slot, uint64_t attempt)
{
    return attempt * OFFER_SLOTS + slot % OFFER_SLOTS;
}

static bool change(struct channel *service, unsigned word, uint64_t from, uint64_t to)
{
    return atomic_compare_exchange_strong(word_at(service, word), &from, to);
}

void job_word_open(struct channel *service, unsigned word)
{
    atomic_store(word_at(service, word), UNSTARTED);
}

bool job_word_offer(struct channel *service, unsigned word, unsigned slot, uint64_t attempt)
{
    return change(service, word, UNSTARTED, naming(slot, attempt));
}

void job_word_revoke(struct channel *service, unsigned word, unsigned slot, uint64_t attempt)
{
    (void)change(service, word, naming(slot, attempt), UNSTARTED);
}

bool job_word_close(struct channel *service, unsigned word)
{
    return atomic_exchange(word_at(service, word), CLOSED) == UNSTARTED;
}

/* The jobs of a batch share one offer, which can be revoked only once. */
static void revoke_from(struct channel *service, unsigned first, unsigned slot, uint64_t attempt)
{
    for (unsigned word = first; word < JOB_WORDS; word++)
        if (atomic_load(word_at(service, word)) == naming(slot, attempt))
            job_word_revoke(service, word, slot, attempt);
}

/* No two workers were offered the same attempt, so the word need not say which it was. */
void job_words_recall(struct channel *service, struct channel *const *workers, size_t count)
{
    for (unsigned word = 0; word < JOB_WORDS; word++) {
        const uint64_t offer = atomic_load(word_at(service, word));
        const unsigned slot = offer % OFFER_SLOTS;
        const uint64_t attempt = offer / OFFER_SLOTS;

        for (size_t i = 0; i < count && offer != CLOSED && offer != UNSTARTED; i++)
            if (offer_revoke(workers[i], slot, attempt))
                revoke_from(service, word, slot, attempt);
    }
}
