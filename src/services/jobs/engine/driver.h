/* driver.h: what the engine needs of whatever stores its jobs. A driver stores, lists and claims
 * records. It claims as scheduler.h says, and hands what it has claimed to attempts.h. */
#ifndef MW_SERVICES_JOBS_ENGINE_DRIVER_H
#define MW_SERVICES_JOBS_ENGINE_DRIVER_H

#include "services/jobs/engine/job.h"

struct attempt;
struct listing;

struct job_fault {
    enum mw_code code;
    const char *message;
    bool may_be_stored;
};

/* Changes the job and returns true, or returns false to leave it. After a conflict it runs again,
 * and may then find its own change. What it puts in the job lasts until the job_callback. */
typedef bool job_change(void *context, struct job *job);

/* It runs once, perhaps at once, and only when what it is told is stored. It is lent the job, which
 * is NULL with a fault or if there is none such, and must not call the driver if it runs at
 * once. */
typedef void job_callback(void *context, const struct job *job, const struct job_fault *fault);

struct job_driver {
    const char *const *options; /* those of job.submit that it can keep, up to a NULL */
    const char *size_limit;     /* the name of what `fits` goes by */
    int64_t call_timeout_ms;    /* of a job.* method; 0 leaves it to the pool */
    int64_t wait_limit_ms;      /* of a job.wait with no deadline; 0 if its caller's end is heard */
    int64_t poll_ms;            /* how often a waiter reads its job; 0 if no change goes unheard */

    /* Brings the catalog up to date, and says whether it now is. */
    void (*learn_methods)(void (*done)(void *context, bool learned), void *context);
    bool (*fits)(const struct job *job);
    size_t (*answer_max)(void); /* NULL if max_message is the only limit */

    /* Stores the job, which lasts until `done`; unless its id is taken, and then shows `found` the
     * job that has it, with its params. `done` need be given no job. */
    void (*add)(const struct job *job, job_change *found, job_callback *done, void *context);

    /* Of these two the job need have no params, kwargs or meta. `id` lasts until `done`. */
    void (*read)(const char *id, job_callback *done, void *context);
    void (*edit)(const char *id, job_change *change, job_callback *done, void *context);

    /* Each ends in listing_finish. */
    void (*list)(struct listing *listing);
    void (*count)(struct listing *listing);

    /* Stores what attempt_judge makes of its job, however long that takes, and releases it. */
    void (*end_attempt)(struct attempt *attempt);
};

/* The one that the engine is linked with. */
extern const struct job_driver job_driver;

#endif
