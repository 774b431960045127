/* edits.c: hold new jobs, and changes to jobs, for the next batch. */
#include "services/jobs/sqlite/edits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/disk.h"
#include "services/jobs/sqlite/rescue.h"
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
    enum mw_code refusal; /* of the added job */
    char *why;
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

static void refuse_for_size(struct edit *edit, enum mw_code code, const char *clause)
{
    edit->refusal = code;
    edit->why = xasprintf("%s jobs.max_size (%" PRId64 " bytes)", clause, store_settings.max_size);
}

/* False once it has been refused. */
static bool admit(struct edit *edit)
{
    const struct job *job = edit->added;
    const size_t bytes = job->params.size + job->kwargs.size + job->meta.size;
    const char *trouble = rescue_trouble();

    if (!retention_could_fit(bytes)) {
        refuse_for_size(edit, MW_TOO_LARGE, "the job is too large for the store, by");
    } else if (trouble != NULL || (trouble = disk_admit(bytes)) != NULL) {
        edit->refusal = MW_UNAVAILABLE;
        edit->why = xstrdup(trouble);
    } else if (!retention_make_room(bytes)) {
        refuse_for_size(edit, MW_OVERLOADED,
                        "the job store is full: jobs that have not ended leave no room within");
    }
    return edit->why == NULL;
}

static void insert(const struct edit *edit)
{
    struct job job = *edit->added;

    if (job.due != 0)
        job.due += job_steps_ms() - edit->steps_ms;
    row_insert(&job);
}

void edits_write(void)
{
    struct edit *edit;
    struct row row;

    STAILQ_FOREACH (edit, &edits, entry) {
        free(edit->why); /* from a first try at this batch */
        edit->why = NULL;
        if (!row_read(edit->id, &row)) {
            if (edit->added != NULL && admit(edit))
                insert(edit);
            continue;
        }
        if (edit->added != NULL)
            (void)row_read_inputs(&row);
        if (edit->change(edit->context, &row.job))
            row_update(&row);
    }
}

void edits_settle(bool committed)
{
    struct edit *edit;

    while ((edit = STAILQ_FIRST(&edits)) != NULL) {
        STAILQ_REMOVE_HEAD(&edits, entry);
        if (!committed)
            edit->done(edit->context, NULL,
                       &(struct job_fault){MW_UNAVAILABLE, db_trouble(), .may_be_stored = true});
        else if (edit->why != NULL)
            edit->done(edit->context, NULL, &(struct job_fault){edit->refusal, edit->why});
        else if (edit->added != NULL)
            edit->done(edit->context, NULL, NULL);
        else
            job_driver.read(edit->id, edit->done, edit->context);
        free(edit->why);
        free(edit);
    }
}
