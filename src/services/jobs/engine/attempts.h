/* attempts.h: one try at a job, from the driver's claim until its outcome is stored. */
#ifndef MW_SERVICES_JOBS_ENGINE_ATTEMPTS_H
#define MW_SERVICES_JOBS_ENGINE_ATTEMPTS_H

#include <mwpool/worker.h>

#include "services/jobs/engine/reservations.h"
#include "services/jobs/engine/verdict.h"

/* The driver owns it, as a zeroed member of its own claim. */
struct attempt {
    char id[JOB_ID_MAX + 1];
    int64_t number;
    struct reservation reservation; /* which the driver makes, and the answer releases */
    struct job_event ending;        /* a JOB_LOSS until there is an answer */
    struct buf progress;
    bool has_new_progress;

    bool is_in_hand; /* attempt_find finds it */
    bool is_calling;
    bool was_sent_ahead; /* with no reservation */
    bool is_awaited;     /* it is expected back at once */
    uint64_t call;
    int64_t sent_ns;
    struct mw_answer *answer;
    struct buf space;
    UT_hash_handle hh;
};

/* Stores nothing: makes a queued job running, if it is due and no earlier attempt is in the way; or
 * fails it, if it must not run again. Returns whether it has changed the job. */
bool attempt_start(const struct attempt *attempt, struct job *job);

/* For a job that is running: one that the driver has claimed, or one that another has lost. */
void attempt_init(struct attempt *attempt, const struct job *job);

/* Once the claim is stored. Each ends in the driver's end_attempt, perhaps at once. */
void attempt_send(struct attempt *attempt, const struct job *job);
void attempt_refuse(struct attempt *attempt, enum mw_code code);

/* Returns whether its ending has changed the job, which then points into the attempt. */
bool attempt_judge(struct attempt *attempt, struct job *job);
void attempt_release(struct attempt *attempt);

/* The job's latest attempt that has been sent from here, and not yet released; or NULL. */
struct attempt *attempt_find(const char *id);
void attempt_cancel(const struct attempt *attempt);

void attempts_note_progress(void *context, const struct mw_event *event);

/* The job's latest, stored or not. It lasts until the loop's next turn. */
struct span attempts_progress(const struct job *job);

/* Whether some are a moment from their answers, or from their workers. */
bool attempts_end_shortly(void);
bool attempts_are_answered(void);

#endif
