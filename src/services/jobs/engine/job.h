/* job.h: a job's record, as the engine sees it whatever stores it. */
#ifndef MW_SERVICES_JOBS_ENGINE_JOB_H
#define MW_SERVICES_JOBS_ENGINE_JOB_H

#include "base/clock.h"
#include "services/jobs/engine/calendar.h"
#include "wire/message.h"

#define SECOND_MS INT64_C(1000)
#define YEAR_MS (SECOND_MS * 3600 * 24 * 365)

enum job_state {
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_DONE, /* this and those below have ended */
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_STATE_COUNT,
};

/* Spans are borrowed MessagePack, and empty for none. Times are milliseconds since 1970, or 0. */
struct job {
    char id[JOB_ID_MAX + 1];
    char method[METHOD_NAME_MAX + 1];
    struct span params, kwargs, meta;
    int64_t retries, backoff_ms;

    enum job_state state;
    int64_t submitted, due, started, ended;
    int64_t attempts;
    struct span progress, result, error;

    /* The further chances that it has used since it was submitted, or last retried by hand. */
    int64_t failures;     /* of its own `retries` */
    int64_t lost_workers; /* of its pool's */
    int64_t lost_servers;
};

static inline bool job_has_ended(const struct job *job)
{
    return job->state >= JOB_DONE;
}

const char *job_state_name(enum job_state state);

/* In any case of letters. JOB_STATE_COUNT if there is none such. */
enum job_state job_state_named(struct span name);

/* As job.get shows it or, if `brief`, job.list. */
void job_pack(struct buf *out, const struct job *job, bool brief);

/* A time as the methods show it: seconds since 1970, or nil. */
void job_pack_time(struct buf *out, const char *key, int64_t time_ms);

/* Whether both would make the same call. */
bool job_is_same_call(const struct job *a, const struct job *b);

#endif
