/* expiry.c: walk the index from its oldest entry, one at a time. Every server does, and none minds
 * finding that another was quicker. Runs in the bridge. */
#include "services/jobs/jetstream/expiry.h"

#include "services/jobs/jetstream/bucket.h"
#include "services/jobs/jetstream/index.h"
#include "services/jobs/jetstream/streams.h"
#include "services/nats/settings.h"

#define GAP_MAX_S 300.0
/* A younger entry with no record may belong to a submit that is under way. */
#define ABANDONED_S 3600.0

static struct {
    bool is_under_way, has_kept_one;
    int64_t rested_ns;        /* when the last sweep ended */
    int64_t place, submitted; /* of the entry in hand */
} sweep;

static void on_entry(void *context, const struct index_entry *entry, const char *trouble);

static bool is_older_than(int64_t time_ms, double seconds)
{
    return time_ms <= job_cutoff_ms((int64_t)(seconds * SECOND_MS));
}

static void rest(void)
{
    sweep.is_under_way = false;
    sweep.rested_ns = clock_now_ns();
}

static void go_on(bool removes_entry)
{
    if (removes_entry)
        index_remove(sweep.place, !sweep.has_kept_one);
    sweep.has_kept_one |= !removes_entry;
    index_after(sweep.place, on_entry, NULL);
}

static void on_record_deleted(void *context UNUSED, const struct response *response)
{
    go_on(jetstream_has_removed(response));
}

/* Deleting by revision spares a record that has changed since it was read. */
static void on_record(void *context UNUSED, const struct record *record, const char *trouble)
{
    if (record == NULL && trouble != bucket_unreadable)
        rest();
    else if (record != NULL && record->index_place != sweep.place)
        go_on(is_older_than(sweep.submitted, ABANDONED_S));
    else if (record != NULL && job_has_ended(&record->job) &&
             is_older_than(record->job.ended, settings.job_keep_s))
        bucket_remove(record->job.id, record->revision, on_record_deleted, NULL);
    else
        go_on(false);
}

static void on_entry(void *context UNUSED, const struct index_entry *entry,
                     const char *trouble UNUSED)
{
    if (entry == NULL || entry->place == 0 ||
        !is_older_than(entry->submitted, settings.job_keep_s)) {
        rest();
        return;
    }
    sweep.place = entry->place;
    sweep.submitted = entry->submitted;
    if (entry->id[0] != '\0')
        bucket_read(entry->id, on_record, NULL);
    else
        go_on(false);
}

void expiry_tend(void)
{
    if (sweep.rested_ns == 0)
        rest();
    if (sweep.is_under_way || streams_trouble() != NULL ||
        clock_seconds(clock_now_ns() - sweep.rested_ns) < MIN(settings.job_keep_s, GAP_MAX_S))
        return;
    sweep.is_under_way = true;
    sweep.has_kept_one = false;
    index_after(0, on_entry, NULL);
}
