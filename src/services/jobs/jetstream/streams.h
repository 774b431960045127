/* streams.h: what shared jobs need in JetStream, made by whichever server comes first: a work queue
 * with a consumer for each pool, a key-value bucket of records, and an index. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_STREAMS_H
#define MW_SERVICES_JOBS_JETSTREAM_STREAMS_H

#include "services/common/catalog.h"
#include "services/jobs/jetstream/jetstream.h"

/* Of one pool's entries in the queue. It is never freed, so that work in hand may point to it. */
struct consumer {
    char *name;  /* the pool's, as a word of a subject */
    bool is_own; /* this server has that pool */
    /* That one, or the one that has adopted it; NULL if it is not pulled. */
    const struct pool *pool;
    bool exists;

    int64_t asked; /* entries that have been asked for, and are yet to come */
    int64_t asked_until_ns;
    int64_t unread;          /* those that have come, and whose job has yet to start */
    unsigned silent_pulls;   /* since it was last heard */
    int64_t passed_until_ns; /* about when the last entry that we have passed on comes again */
    int64_t passes;          /* since we last saw one to its end */
    int64_t last_delivery;   /* its number among all that the consumer has made, to any server */
    int64_t rests_until_ns;  /* it is not pulled before then */

    bool has_entries;   /* at the last survey */
    int64_t surveyed;   /* the place up to which that has read */
    int64_t last_found; /* the place of the last job of ours that it has met */
    UT_hash_handle hh;
};

enum stream_role {
    STREAM_BUCKET,
    STREAM_INDEX,
    STREAM_QUEUE,
    STREAM_COUNT,
};

struct streams {
    char *queue;                /* the work queue's stream */
    char *bucket;               /* the bucket's stream */
    char *index;                /* the index's stream */
    char *entries;              /* its subject */
    char *key_prefix;           /* of a record's subject */
    char *queue_prefix;         /* of a queue entry's subject; the pool follows */
    char *notices;              /* the subject on which servers say that a job has changed */
    struct consumer *consumers; /* a table */
};

extern struct streams streams;

const char *streams_name(enum stream_role role);

struct consumer *consumer_find(const char *name); /* or NULL */
struct consumer *consumer_get(const char *name);

/* `on_progress` runs whenever something has been found or made. */
void streams_open(void (*on_progress)(void));

/* Finds or makes the next thing that is in doubt, if it is time to try. */
void streams_prepare(void);

/* Whether none of the three is in doubt. */
bool streams_are_there(void);

/* They may have gone, as with a NATS server that has lost its files. */
void streams_doubt(void);

/* Notes a response that says so. */
void streams_observe(const struct response *response);

/* Why there can be no jobs now, or NULL. Only a recent refusal counts: without one, a call finds
 * out for itself. */
const char *streams_trouble(void);

/* The last failure to find or make them, however old; or NULL. Having no JetStream at all is no
 * failure, since calls need none. */
const char *streams_failure(void);

#endif
