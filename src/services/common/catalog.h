/* catalog.h: a service's copy of pool.methods: users' methods, and the pools that serve them. */
#ifndef MW_SERVICES_COMMON_CATALOG_H
#define MW_SERVICES_COMMON_CATALOG_H

#include <stdint.h>
#include <uthash.h>

#include "base/buf.h"

/* A pool's whole capacity, in the unit of a method's `weight`. */
#define POOL_FULL ((int64_t)1 << 32)

/* From the best to the worst. Bridges tell each other these numbers. */
enum pool_load {
    LOAD_LIGHT,
    LOAD_CROWDED, /* it has a backlog, or a full queue; but the next caller would get a turn */
    LOAD_BUSY,    /* all its workers are held */
    LOAD_STUCK,   /* and that is not expected to pass, or it has none */
};

/* Pools are never freed, so that work in hand may point to one. */
struct pool {
    char *name;
    int64_t slots[2]; /* for blocking methods and for deferred ones; 0 if it has none of the kind */
    int64_t heaviest; /* the greatest weight among its methods; 0 if it has none left */

    /* The bridge keeps these. */
    int64_t call_load; /* the weight of the calls that came long ago */
    bool has_backlog;  /* some of them have waited too long for a worker */
    enum pool_load load;
    int64_t relieved_until_ns; /* another server is known to take its calls */
    int64_t probes_since_ns;   /* the answers to earlier probes do not count */
    bool has_left;             /* the queue group */

    UT_hash_handle hh;
};

/* It lasts until the next update. */
struct method {
    char *name;
    struct pool *pool;
    int64_t slots;   /* fewer than its pool's if it has a max_in_flight; more, with batches */
    int64_t batch;   /* how many of its requests share one of its pool's slots */
    int64_t weight;  /* the share of its pool that one request takes */
    int64_t retries; /* its pool's */
    bool idempotent, deferred;
    UT_hash_handle hh;
};

struct catalog {
    struct pool *pools;
    struct method *methods;
    uint64_t version; /* 0 until the first update; it grows with each that changes something */
};

extern struct catalog catalog;

/* From the encoded result of pool.methods, which lists only what its caller may call. */
void catalog_update(struct span result);

/* NULL unless it is a user's. */
const struct method *catalog_method(const char *name);

/* Whether it is built in, or a service's. */
bool catalog_is_servers_own(const char *name);

#endif
