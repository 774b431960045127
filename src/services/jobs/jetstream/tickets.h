/* tickets.h: the work queue. A ticket names a job, and stays in the queue until that has ended. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_TICKETS_H
#define MW_SERVICES_JOBS_JETSTREAM_TICKETS_H

#include "services/jobs/jetstream/jetstream.h"
#include "services/jobs/jetstream/job.h"
#include "services/nats/catalog.h"

/* One delivery of one. */
struct ticket {
    char *id;
    int64_t round;
    struct pool *pool;
    int64_t place; /* in the queue */
    int64_t deliveries;
    char *receipt; /* the subject that acknowledges it */
};

/* Before link_open. `receiver` takes over the ticket's memory. */
void tickets_open(void (*receiver)(struct ticket ticket));

/* Issuing the same round's again is harmless. */
void tickets_issue(const struct job *job, response_callback *callback, void *context);

/* Asks for as many as each pool has room for. */
void tickets_pull(void);

/* Requests for tickets do not outlive the connection. */
void tickets_forget_pulls(void);

void ticket_keep_alive(const struct ticket *ticket);

/* Each of these frees it. */
void ticket_finish(struct ticket *ticket);
void ticket_give_back(struct ticket *ticket, int64_t delay_ms);
void ticket_pass_on(struct ticket *ticket); /* for a newer version to take */
void ticket_release(struct ticket *ticket);

#endif
