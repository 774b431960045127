/* catalog.h: the server's methods, and how much room each has for jobs. */
#ifndef MW_SERVICES_JOBS_CATALOG_H
#define MW_SERVICES_JOBS_CATALOG_H

#include <mwpool/worker.h>
#include <uthash.h>

/* How long the catalog is believed. A reload is announced; a change of scale is not. */
#define CATALOG_LIFE_MS 1000

struct lane;

/* It lasts until the store closes, even if a reload removes the method. */
struct method {
    bool served;     /* by a user's pool */
    bool is_servers; /* built in, or a service's */
    bool idempotent;
    int64_t retries;
    int64_t slots;
    struct lane *lane; /* the slots that it shares with others of its pool */

    int64_t in_flight;
    bool quick;        /* its last job came back at once */
    int64_t resume_us; /* after its pool has refused a job */

    int64_t oldest;              /* feeder.c: its first queued job, or 0 */
    struct method *next_waiting; /* feeder.c */
    UT_hash_handle hh;
    char name[];
};

/* Asks the router if the catalog is too old. False if it is so still. */
bool catalog_refresh(void);
void catalog_expire(void);

/* NULL if it has never been heard of. */
struct method *catalog_find(const char *name);

/* Never NULL. The jobs of a method that has gone are sent too, for the router to refuse. */
struct method *catalog_get(const char *name);

/* Whether it is max_in_flight that holds it back, rather than its pool. */
bool catalog_is_at_own_limit(const struct method *method);

/* A method that is quick and idempotent has more room than there are slots. */
bool catalog_has_room(const struct method *method);

/* Returns the lane, which is the one to give the slot back to. */
struct lane *catalog_take_slot(struct method *method);
void catalog_return_slot(struct method *method, struct lane *lane);

#endif
