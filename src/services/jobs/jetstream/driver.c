/* driver.c: give the engine the jobs that all servers share. A new job's index entry is stored,
 * then its record, then its queue entry, and all before the answer. Runs in the bridge. */
#include "services/jobs/engine/driver.h"

#include "base/alloc.h"
#include "services/jobs/jetstream/bucket.h"
#include "services/jobs/jetstream/claims.h"
#include "services/jobs/jetstream/index.h"
#include "services/jobs/jetstream/list.h"
#include "services/jobs/jetstream/room.h"
#include "services/nats/group.h"

#define SIZE_LIMIT "NATS's max_payload, the bucket's max_msg_size, or half the account's storage"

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
    struct admission admission;
    char *refusal; /* of an add, unless its job turns out to exist */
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

    operation->may_be_stored |= record->revision != 0;
    if (record->revision != 0)
        return operation->change(operation->context, &record->job);
    if (operation->refusal == NULL)
        *record = operation->fresh;
    return operation->refusal == NULL;
}

static void on_sought(void *context, const struct record *record, const char *trouble)
{
    struct operation *operation = context;
    char *refusal = operation->refusal;

    finish(operation, record != NULL && record->revision != 0 ? record : NULL,
           record != NULL ? refusal : trouble);
    free(refusal);
}

/* To submit a job again takes no room, and is how a caller learns that it is stored. */
static void refuse_if_new(struct operation *operation, const char *refusal)
{
    operation->refusal = xasprintf("no new job can be stored: %s", refusal);
    bucket_edit(
        &(struct bucket_edit){operation->id, create_record, on_sought, operation, .queues = true});
}

static void on_added(void *context, const struct record *record, const char *trouble)
{
    struct operation *operation = context;

    room_release(&operation->admission);
    operation->may_be_stored = trouble != bucket_full;
    if (record != NULL ? record->index_place != operation->fresh.index_place
                       : trouble == bucket_full)
        index_remove(operation->fresh.index_place, false);
    finish(context, record, trouble);
}

static void on_indexed(void *context, const struct response *response)
{
    struct operation *operation = context;

    streams_observe(response);
    if (response->trouble == NULL) {
        operation->fresh.index_place = response->place;
        bucket_edit(&(struct bucket_edit){operation->id, create_record, on_added, operation,
                                          .queues = true});
        return;
    }
    room_release(&operation->admission);
    if (room_met_any_limit(response))
        refuse_if_new(operation, response->trouble);
    else
        fail(operation, MW_UNAVAILABLE, response->trouble);
}

static void on_decided(struct admission *admission, const char *refusal, const char *trouble)
{
    struct operation *operation = CONTAINER_OF(admission, struct operation, admission);

    if (trouble != NULL)
        fail(operation, MW_UNAVAILABLE, trouble);
    else if (refusal != NULL)
        refuse_if_new(operation, refusal);
    else
        index_add(&operation->fresh.job, on_indexed, operation);
}

static void add_job(const struct job *job, job_change *found, job_callback *done, void *context)
{
    struct operation *operation = begin(job->id, found, done, context);

    if (operation == NULL)
        return;
    operation->fresh =
        (struct record){*job, .pool = span_of(catalog_method(job->method)->pool->name),
                        .round = record_new_round()};
    operation->admission =
        (struct admission){on_decided, record_size(&operation->fresh), entry_size(job->id)};
    if (record_fits(&operation->fresh, ROOM_FOR_OUTCOME))
        room_admit(&operation->admission);
    else
        fail(operation, MW_TOO_LARGE, "it is over " SIZE_LIMIT);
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
    .size_limit = SIZE_LIMIT,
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
