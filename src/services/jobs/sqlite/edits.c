/* edits.c: hold new jobs, and changes to jobs, for the next batch. */
#include "services/jobs/sqlite/edits.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/retention.h"
#include "services/jobs/sqlite/rows.h"
#include "services/jobs/sqlite/settings.h"

struct edit {
    const char *id;
    const struct job *added; /* or NULL */
    job_change *change;
    job_callback *done;
    void *context;
    int64_t steps_ms;     /* of the date, when it was held */
    enum mw_code refusal; /* of the added job, for its size */
    STAILQ_ENTRY(edit) entry;
};

static STAILQ_HEAD(, edit) edits = STAILQ_HEAD_INITIALIZER(edits);

static void hold(struct edit edit)
{
    struct edit *copy = xmalloc(sizeof(*copy));

    *copy = edit;
    copy->steps_ms = job_steps_ms();
    STAILQ_INSERT_TAIL(&edits, copy, entry);
    batch_soon();
}

void edits_add_job(const struct job *job, job_change *found, job_callback *done, void *context)
{
    hold((struct edit){job->id, job, found, done, context});
}

void edits_change_job(const char *id, job_change *change, job_callback *done, void *context)
{
    if (db_exists())
        hold((struct edit){id, NULL, change, done, context});
    else
        done(context, NULL, NULL);
}

static enum mw_code insert(const struct edit *edit)
{
    struct job job = *edit->added;
    const size_t bytes = job.params.size + job.kwargs.size + job.meta.size;

    if (!retention_could_fit(bytes))
        return MW_TOO_LARGE;
    if (!retention_make_room(bytes))
        return MW_OVERLOADED;
    if (job.due != 0)
        job.due += job_steps_ms() - edit->steps_ms;
    row_insert(&job);
    return MW_OK;
}

void edits_write(void)
{
    struct edit *edit;
    struct row row;

    STAILQ_FOREACH (edit, &edits, entry) {
        if (!row_read(edit->id, &row)) {
            edit->refusal = edit->added != NULL ? insert(edit) : MW_OK;
            continue;
        }
        if (edit->added != NULL)
            (void)row_read_inputs(&row);
        if (edit->change(edit->context, &row.job))
            row_update(&row);
    }
}

static void refuse_for_size(const struct edit *edit)
{
    char message[160];

    (void)snprintf(message, sizeof(message), "%s jobs.max_size (%" PRId64 " bytes)",
                   edit->refusal == MW_TOO_LARGE
                       ? "the job is too large for the store, by"
                       : "the job store is full: jobs that have not ended leave no room within",
                   store_settings.max_size);
    edit->done(edit->context, NULL, &(struct job_fault){edit->refusal, message});
}

void edits_settle(bool committed)
{
    struct edit *edit;

    while ((edit = STAILQ_FIRST(&edits)) != NULL) {
        STAILQ_REMOVE_HEAD(&edits, entry);
        if (!committed)
            edit->done(edit->context, NULL,
                       &(struct job_fault){MW_UNAVAILABLE, db_trouble(), .may_be_stored = true});
        else if (edit->refusal != MW_OK)
            refuse_for_size(edit);
        else if (edit->added != NULL)
            edit->done(edit->context, NULL, NULL);
        else
            job_driver.read(edit->id, edit->done, edit->context);
        free(edit);
    }
}
