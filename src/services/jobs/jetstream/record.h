/* record.h: a job as the bucket holds it, with what servers need to agree on who runs it. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_RECORD_H
#define MW_SERVICES_JOBS_JETSTREAM_RECORD_H

#include "services/jobs/engine/job.h"

/* Of records, and of the entries of the queue and the index. A server leaves alone what has
 * another. */
#define FORMAT_VERSION 1

/* Of a record with kwargs or typed values, which a server that knows neither would run wrongly. */
#define TYPED_VERSION 2

enum {
    REPEATABLE_UNKNOWN, /* as from a release that does not say */
    REPEATABLE_NO,
    REPEATABLE_YES,
};

struct record {
    struct job job;
    int64_t revision;    /* its place in the bucket's stream; 0 if there is no such job */
    struct span pool;    /* the name of its method's, when it was submitted */
    int64_t index_place; /* of its entry there */
    int64_t round; /* random, and new with each job.retry; another round's queue entry is void */

    int64_t queue_place; /* of the entry on which it runs */
    struct span owner;   /* the unique name of the claim that has it, or had it last */
    int64_t lingers;     /* 1 from a cancel until the owner's handler has let go */
    int64_t doubted;     /* since when another waits for the owner; which, if alive, clears this */

    /* For servers that lack its method. */
    int64_t repeatable; /* whether that was idempotent where the job last started */
    int64_t asked;      /* when one of them last doubted the owner */
};

int64_t record_new_round(void);

void record_encode(const struct record *record, struct buf *out);

/* The record points into `bytes`. False if this version cannot read them. */
bool record_decode(struct span bytes, struct record *record);

size_t record_size(const struct record *record);

/* Whether it could be stored, with `spare` bytes left. */
bool record_fits(const struct record *record, size_t spare);

/* An entry of the queue or of the index names a job, and has one number. */
void entry_encode(struct buf *out, const char *id, const char *key, int64_t number);

size_t entry_size(const char *id); /* at most */

/* Returns its version. `id` is left empty if no job could have it. */
uint64_t entry_decode(struct span bytes, char id[JOB_ID_MAX + 1], const char *key, int64_t *number);

#endif
