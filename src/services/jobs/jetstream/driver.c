/* driver.c: give the engine the jobs that all servers share. A new job's index entry is stored,
 * then its record, then its queue entry, and all before the answer. Runs in the bridge. */
#include "services/jobs/engine/driver.h"

#include "base/alloc.h"
#include "services/jobs/jetstream/bucket.h"
#include "services/jobs/jetstream/claims.h"
#include "services/jobs/jetstream/index.h"
#include "services/jobs/jetstream/list.h"
#include "services/nats/group.h"

enum {
    ROOM_FOR_OUTCOME = 1024, /* so that the record can always say that it has grown too large */
};

/* One read, edit or add. */
struct operation {
    const char *id;
    job_change *change;
    job_callback *done;
    void *context;
    struct record fresh; /* an add's; an edit has only its round here */
    bool may_be_stored;
};

static void fail(struct operation *operation, enum mw_code code, const char *trouble)
{
    char *message = xasprintf("job \"%s\": %s", operation->id, trouble);

    operation->done(operation->context, NULL,
                    &(struct job_fault){code, message, operation->may_be_stored});
    free(message);
    free(operation);
}

/* NULL if it has failed already. */
static struct operation *begin(const char *id, job_change *change, job_callback *done,
                               void *context)
{
    struct operation *operation = xmalloc(sizeof(*operation));

    *operation = (struct operation){id, change, done, context};
    if (streams_trouble() == NULL)
        return operation;
    fail(operation, MW_UNAVAILABLE, streams_trouble());
    return NULL;
}

static void finish(void *context, const struct record *record, const char *trouble)
{
    struct operation *operation = context;

    if (record == NULL) {
        fail(operation, MW_UNAVAILABLE, trouble);
        return;
    }
    operation->done(operation->context, record->revision != 0 ? &record->job : NULL, NULL);
    free(operation);
}

static void read_job(const char *id, job_callback *done, void *context)
{
    struct operation *operation = begin(id, NULL, done, context);

    if (operation != NULL)
        bucket_read(id, finish, operation);
}

static bool change_record(void *context, struct record *record)
{
    struct operation *operation = context;
    const enum job_state before = record->job.state;

    /* With our round it has been retried once already, and may have ended again since. */
    if (record->revision == 0 || record->round == operation->fresh.round ||
        !operation->change(operation->context, &record->job))
        return false;
    if (before == JOB_RUNNING)
        record->lingers = 1;
    if (before >= JOB_DONE) {
        record->round = operation->fresh.round;
        record->doubted = 0;
    }
    return operation->may_be_stored = true;
}

static void on_edited(void *context, const struct record *record, const char *trouble)
{
    const struct operation *operation = context;

    if (operation->may_be_stored)
        bucket_announce(operation->id);
    finish(context, record, trouble);
}

static void edit_job(const char *id, job_change *change, job_callback *done, void *context)
{
    struct operation *operation = begin(id, change, done, context);

    if (operation == NULL)
        return;
    operation->fresh.round = record_new_round();
    bucket_edit(&(struct bucket_edit){id, change_record, on_edited, operation, .queues = true});
}

static bool create_record(void *context, struct record *record)
{
    struct operation *operation = context;

    if (record->revision != 0)
        return operation->change(operation->context, &record->job);
    *record = operation->fresh;
    return true;
}

static void on_added(void *context, const struct record *record, const char *trouble)
{
    const struct operation *operation = context;

    if (record != NULL && record->index_place != operation->fresh.index_place)
        index_remove(operation->fresh.index_place);
    finish(context, record, trouble);
}

static void on_indexed(void *context, const struct response *response)
{
    struct operation *operation = context;

    streams_observe(response);
    if (response->trouble != NULL) {
        fail(operation, MW_UNAVAILABLE, response->trouble);
        return;
    }
    operation->fresh.index_place = response->place;
    operation->may_be_stored = true;
    bucket_edit(
        &(struct bucket_edit){operation->id, create_record, on_added, operation, .queues = true});
}

static void add_job(const struct job *job, job_change *found, job_callback *done, void *context)
{
    struct operation *operation = begin(job->id, found, done, context);

    if (operation == NULL)
        return;
    operation->fresh =
        (struct record){*job, .pool = span_of(catalog_method(job->method)->pool->name),
                        .round = record_new_round()};
    if (record_fits(&operation->fresh, ROOM_FOR_OUTCOME))
        index_add(job, on_indexed, operation);
    else
        fail(operation, MW_TOO_LARGE, "it is over the NATS server's max_payload");
}

/* It would take a read of every record. */
static void count_jobs(struct listing *listing)
{
    listing_finish(listing,
                   &(struct job_fault){MW_NOT_FOUND, "job.counts is not served over NATS"});
}

/* Every job that the engine asks about is one that this driver has read. */
static bool fits(const struct job *job)
{
    return record_fits(CONTAINER_OF(job, const struct record, job), 0);
}

const struct job_driver job_driver = {
    .options = (const char *const[]){"id", "kwargs", "delay_ms", "retries", "backoff_ms", NULL},
    .size_limit = "the NATS server's max_payload",
    .call_timeout_ms = 600 * SECOND_MS, /* JetStream's requests have deadlines of their own */
    .wait_limit_ms = 3600 * SECOND_MS,  /* NATS does not say when a caller has gone */
    .poll_ms = 2 * SECOND_MS,           /* notices can be lost */
    .learn_methods = group_learn_methods,
    .fits = fits,
    .answer_max = link_max_payload,
    .add = add_job,
    .read = read_job,
    .edit = edit_job,
    .list = list_jobs,
    .count = count_jobs,
    .end_attempt = claims_end_attempt,
};
