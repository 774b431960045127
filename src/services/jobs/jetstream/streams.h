/* streams.h: what shared jobs need in JetStream, made by whichever server comes first: a work queue
 * of tickets, with a consumer for each pool, a key-value bucket of records, and an index. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_STREAMS_H
#define MW_SERVICES_JOBS_JETSTREAM_STREAMS_H

#include "services/jobs/jetstream/jetstream.h"

struct stream_names {
    char *queue;         /* the work queue's stream */
    char *bucket;        /* the bucket's stream */
    char *index;         /* the index's stream */
    char *entries;       /* its subject */
    char *key_prefix;    /* of a record's subject */
    char *ticket_prefix; /* of a ticket's subject; the pool follows */
    char *notices;       /* the subject on which servers say that a job has changed */
};

extern struct stream_names streams;

/* `on_progress` runs whenever something has been found or made. */
void streams_open(void (*on_progress)(void));

/* Finds or makes the next thing that is in doubt, if it is time to try. */
void streams_prepare(void);

/* They may have gone, as with a NATS server that has lost its files. */
void streams_doubt(void);

/* Notes a response that says so. */
void streams_observe(const struct response *response);

/* Why there can be no jobs now, or NULL. Only a recent refusal counts: without one, a call finds
 * out for itself. */
const char *streams_trouble(void);

#endif
