/* lost.c: doubt a job's owner, and if that says nothing, give the verdict on a lost server's job.
 * Runs in the bridge. */
#include "services/jobs/jetstream/lost.h"

#include "base/alloc.h"
#include "services/common/catalog.h"
#include "services/jobs/engine/attempts.h"
#include "services/jobs/jetstream/bucket.h"
#include "services/nats/settings.h"

struct inquiry {
    char id[JOB_ID_MAX + 1];
    bool is_overdue;
    struct attempt attempt;
};

static int64_t lease_ms(void)
{
    return (int64_t)(settings.job_lease_s * SECOND_MS);
}

void lost_note_start(struct record *record)
{
    const struct method *method = catalog_method(record->job.method);

    record->repeatable = method != NULL && method->idempotent ? REPEATABLE_YES : REPEATABLE_NO;
}

/* An owner that may well be alive is asked once in a lease, by all servers together. */
static bool is_due(const struct record *record, bool is_overdue)
{
    const int64_t now_ms = job_now_ms();

    if (record->job.state != JOB_RUNNING || record->repeatable == REPEATABLE_UNKNOWN)
        return false;
    if (record->doubted != 0)
        return record->doubted <= now_ms - lease_ms() / 2;
    return is_overdue || MAX(record->job.started, record->asked) <= now_ms - lease_ms();
}

static bool take_step(void *context, struct record *record)
{
    struct inquiry *inquiry = context;

    if (!is_due(record, inquiry->is_overdue))
        return false;
    if (record->doubted == 0) {
        /* A doubt counts from the end of the lease, which may have been renewed just now. */
        record->asked = job_now_ms();
        record->doubted = record->asked + (inquiry->is_overdue ? 0 : lease_ms());
        return true;
    }
    record->doubted = record->lingers = 0;
    attempt_init(&inquiry->attempt, &record->job);
    inquiry->attempt.ending.idempotent = record->repeatable == REPEATABLE_YES;
    inquiry->attempt.ending.is_unserved = false; /* the record says what the method would */
    return attempt_judge(&inquiry->attempt, &record->job);
}

/* After a failure, the job is still due when it is next seen. */
static void on_step(void *context, const struct record *record UNUSED, const char *trouble UNUSED)
{
    struct inquiry *inquiry = context;

    bucket_announce(inquiry->id);
    attempt_release(&inquiry->attempt);
    free(inquiry);
}

void lost_consider(const struct record *record, bool is_overdue)
{
    if (!is_due(record, is_overdue))
        return;

    struct inquiry *inquiry = xcalloc(1, sizeof(*inquiry));
    memcpy(inquiry->id, record->job.id, sizeof(inquiry->id));
    inquiry->is_overdue = is_overdue;
    bucket_edit(&(struct bucket_edit){inquiry->id, take_step, on_step, inquiry, record->revision});
}
