/* attempts.h: the jobs that have been sent to a pool and not yet heard of. */
#ifndef MW_SERVICES_JOBS_ATTEMPTS_H
#define MW_SERVICES_JOBS_ATTEMPTS_H

#include <sys/queue.h>

#include "catalog.h"
#include "schema.h"

/* The feeder makes one, this file sends it, and outcomes.c writes down how it ended. */
struct attempt {
    int64_t seq;
    struct method *method;
    struct lane *lane; /* while it holds a slot */
    int64_t number;    /* from 1 */

    uint64_t call;
    int64_t sent_us;
    bool awaited; /* it is expected back at once */
    msgpack_sbuffer progress;

    /* With neither of these, it was lost along with a server, a router or a store. */
    struct mw_answer *answer;
    enum mw_code refusal; /* why it could not be sent */
    enum job_state verdict;

    STAILQ_ENTRY(attempt) entry;
    UT_hash_handle hh;
    char id[];
};

STAILQ_HEAD(attempt_list, attempt);

struct attempt *attempt_create(int64_t seq, const char *id, struct method *method);
void attempt_destroy(struct attempt *attempt);

/* Takes it over, within a session. Sent or not, it ends in outcomes_add. */
void attempt_send(struct attempt *attempt);

/* NULL unless the job is in flight. */
struct attempt *attempt_find(const char *id);
void attempt_cancel(const struct attempt *attempt);

void attempts_note_progress(void *context, const struct mw_event *event);
bool attempts_end_shortly(void);
bool attempts_are_over(void);

#endif
