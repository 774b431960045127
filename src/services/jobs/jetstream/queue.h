/* queue.h: the work queue. An entry names a job, and stays in the queue until that has ended. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_QUEUE_H
#define MW_SERVICES_JOBS_JETSTREAM_QUEUE_H

#include "services/jobs/jetstream/record.h"
#include "services/jobs/jetstream/streams.h"

/* One delivery of one. */
struct queue_entry {
    char id[JOB_ID_MAX + 1];
    int64_t round;
    struct consumer *consumer;
    int64_t place; /* in the queue */
    int64_t deliveries;
    int64_t taken_by_others; /* the deliveries between our last and this one */
    char *receipt;           /* the subject that acknowledges it */
};

/* Before link_open. `receiver` takes over the entry. */
void queue_open(void (*receiver)(struct queue_entry *entry));

/* Adding the same round's again is harmless. */
void queue_add(const struct record *record, response_callback *callback, void *context);

/* Whether this server takes jobs: its listener allows them, and it is not stopping. */
bool queue_is_served(void);

/* Asks for as many entries as each pool has room for. */
void queue_pull(void);

/* Requests for entries do not outlive the connection. */
void queue_forget_pulls(void);

void queue_keep_alive(const struct queue_entry *entry);

/* Each of these releases the entry. */
void queue_finish(struct queue_entry *entry);
void queue_give_back(struct queue_entry *entry, int64_t delay_ms);
void queue_pass_on(struct queue_entry *entry); /* for a newer version to take */
void queue_let_go(struct queue_entry *entry);  /* and say nothing */

#endif
