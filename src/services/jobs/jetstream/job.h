/* job.h: a job's record, as the bucket holds it. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_JOB_H
#define MW_SERVICES_JOBS_JETSTREAM_JOB_H

#include <mwpool/service.h>

#define JOB_ID_MAX 255

/* Of records, tickets and entries. A server leaves alone what has another. */
#define JOB_FORMAT_VERSION 1

/* Of a record with kwargs or typed values, which a server that knows neither would run wrongly. */
#define JOB_TYPED_VERSION 2

enum job_state {
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_DONE, /* this and those below have ended */
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_STATE_COUNT,
};

/* Times are milliseconds since 1970, or 0. */
struct job {
    int64_t revision;   /* its place in the bucket's stream; 0 if there is no such job */
    msgpack_zone *zone; /* holds what was read, and has room for more */
    enum job_state state;
    msgpack_object id, method, pool, params, kwargs, meta;
    msgpack_object progress, result, error;
    int64_t submitted, due, started, ended;
    int64_t retries, backoff_ms;
    int64_t attempts, failures, losses;
    int64_t entry;        /* its place in the index */
    int64_t round;        /* random, and new with each job.retry; another round's ticket is void */
    int64_t ticket;       /* the place in the work queue of the ticket on which it runs */
    msgpack_object owner; /* the token of the run that has it */
    int64_t doubted;      /* when its ticket came again; its owner, if alive, clears this */
};

const char *job_state_name(enum job_state state);
int64_t job_new_round(void);

/* A copy of the `id` of a ticket or an entry; NULL if no job could have it. */
char *job_id_of(msgpack_object map);

void job_encode(const struct job *job, msgpack_sbuffer *out);
bool job_decode(msgpack_object record, struct job *job);

/* As job.get shows it or, if `brief`, job.list. The value points into `view`. */
struct job_view {
    msgpack_object_kv members[11];
};
msgpack_object job_show(const struct job *job, bool brief, struct job_view *view);

/* Ends it with an error of ours, which points into `space`. */
struct job_error {
    msgpack_object_kv members[3];
};
void job_end_with(struct job *job, enum mw_code code, const char *message, struct job_error *space);

#endif
