/* index.h: the jobs in the order of their submits, which the bucket cannot keep, since each change
 * moves a record to its end. An entry counts only if the job's record names its place. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_INDEX_H
#define MW_SERVICES_JOBS_JETSTREAM_INDEX_H

#include "services/jobs/engine/job.h"
#include "services/jobs/jetstream/jetstream.h"

struct index_entry {
    int64_t place;           /* 0 if there is no such entry */
    char id[JOB_ID_MAX + 1]; /* empty if this version cannot read it */
    int64_t submitted;
};

/* With `trouble`, `entry` is NULL. It is only lent. */
typedef void index_callback(void *context, const struct index_entry *entry, const char *trouble);

void index_add(const struct job *job, response_callback *callback, void *context);

/* Each reads the nearest entry on that side of `place`. The last of all is before NEVER. */
void index_after(int64_t place, index_callback *done, void *context);
void index_before(int64_t place, index_callback *done, void *context);

/* If this fails, a later sweep will do it. */
void index_remove(int64_t place, bool is_oldest);

#endif
