/* catalog.h: the methods that this server offers over NATS, and how their pools are doing. */
#ifndef MW_SERVICES_NATS_CATALOG_H
#define MW_SERVICES_NATS_CATALOG_H

#include <mwpool/worker.h>
#include <uthash.h>

/* A pool's whole capacity, in the unit of a method's `weight`. */
#define POOL_FULL ((int64_t)1 << 32)

/* Pools are never freed, so that work in hand may point to one. */
struct pool {
    char *name;
    int64_t heaviest;       /* the greatest weight among its methods; 0 if it has none left */
    int64_t call_load;      /* the weight of the calls in hand; see calls_review */
    bool has_backlog;       /* some of them have waited too long for a worker */
    const char *saturation; /* why it should be given no more work, or NULL */

    int64_t job_load; /* the weight of the jobs in hand */
    bool has_consumer;
    int64_t jobs_asked; /* for, and yet to come */
    double asked_until;
    unsigned silent_pulls; /* since its consumer was last heard */

    UT_hash_handle hh;
};

/* It lasts only until the loop's next turn. */
struct method {
    char *name;
    struct pool *pool;
    int64_t weight;  /* the share of its pool that one request takes */
    int64_t retries; /* its pool's */
    bool idempotent;
    UT_hash_handle hh;
};

struct catalog {
    struct pool *pools;
    struct method *methods; /* users' methods that `allow` admits */
    bool is_known;
};

extern struct catalog catalog;

/* From the result of pool.methods. */
void catalog_update(msgpack_object methods);

const struct method *catalog_method(const char *name);
struct pool *catalog_pool(const char *name);

/* Appends the entries of a result of pool.methods that a NATS caller may call. */
void catalog_encode_allowed(msgpack_sbuffer *out, msgpack_object methods);

#endif
