/* errand.h: one call of a job.* method, with its own copy of what it was sent. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_ERRAND_H
#define MW_SERVICES_JOBS_JETSTREAM_ERRAND_H

#include "services/jobs/jetstream/job.h"
#include "services/nats/calls.h"

struct errand {
    struct call *call;
    msgpack_zone *zone;
    msgpack_object params, meta;
    char *id;
};

/* Of `size` bytes, which start with the errand. */
void *errand_create(size_t size, struct call *call, struct body params, msgpack_object meta);

/* Each of these ends the call and frees the errand. `started` is as in an error. */
void errand_return(struct errand *errand, msgpack_object result);
void errand_fail(struct errand *errand, enum mw_code code, bool started, const char *format, ...)
    MW_PRINTF(4);
void errand_show(struct errand *errand, const struct job *job);

/* The functions below return false once they have ended the call. */

/* Reads a list or a map of values by the `names`, which end in NULL. One that is missing is nil. */
bool errand_read(struct errand *errand, msgpack_object from, const char *const *names,
                 msgpack_object *values);

/* Nil leaves `*number` as it is. */
bool errand_number(struct errand *errand, const char *name, msgpack_object value, int64_t most,
                   int64_t *number);

bool errand_take_id(struct errand *errand, msgpack_object id);

/* Takes what a ledger_callback was given. */
bool errand_found(struct errand *errand, const struct job *job, const char *trouble, bool writes);

#endif
