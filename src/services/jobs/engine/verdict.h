/* verdict.h: what each event in a job's life does to its record. Nothing else changes a job. */
#ifndef MW_SERVICES_JOBS_ENGINE_VERDICT_H
#define MW_SERVICES_JOBS_ENGINE_VERDICT_H

#include "services/jobs/engine/job.h"

enum {
    LOST_SERVERS_MAX = 5, /* under one idempotent job, which then fails */
};

enum job_event_kind {
    JOB_START,  /* there is room for it */
    JOB_ANSWER, /* an attempt has been answered, or could not be sent */
    JOB_LOSS,   /* an attempt has gone with its server, router, store or bridge */
    JOB_CANCEL,
    JOB_RETRY,
};

struct job_event {
    enum job_event_kind kind;
    bool is_held;   /* START: the handler of an earlier attempt has yet to let go */
    bool has_rival; /* START: another job is running on its last chance */

    /* START, ANSWER and LOSS */
    bool idempotent;
    bool is_unserved; /* no pool has its method, so nothing is known of that */

    /* ANSWER and LOSS */
    int64_t attempt; /* its number */
    int64_t pool_retries;
    bool stopping; /* the server was */

    /* ANSWER */
    enum mw_code code;
    bool started;
    int64_t starts;            /* of its handler; if not `started`, they had no effect */
    bool result_is_lost;       /* the handler returned, and the error is about its result */
    struct span result, error; /* with neither, the call could not be made */

    /* ANSWER, LOSS and CANCEL */
    struct span progress; /* the latest, if there has been any */
    bool (*fits)(const struct job *job);
    const char *size_limit; /* the name of what `fits` goes by */
};

static inline bool job_is_on_last_chance(const struct job *job)
{
    return job->lost_servers == LOST_SERVERS_MAX - 1;
}

/* Returns whether it has changed the job, which may then point into the event and into `space`. */
bool job_verdict(struct job *job, const struct job_event *event, int64_t now_ms, struct buf *space);

/* How long after this event its method should be sent no other job. */
int64_t job_pause_ms(const struct job_event *event);

#endif
