/* list.c: walk the index back from the cursor, and read the record of each entry. Runs in the
 * bridge. */
#include "services/jobs/jetstream/list.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "services/jobs/jetstream/bucket.h"
#include "services/jobs/jetstream/index.h"
#include "services/jobs/jetstream/streams.h"

/* The index is in order of time only as far as the servers' clocks agree. */
#define CLOCK_SKEW_MS (3600 * SECOND_MS)

struct walk {
    struct listing *listing;
    int64_t place; /* of the entry in hand */
};

static void finish(struct walk *walk, const char *trouble)
{
    listing_finish(walk->listing,
                   trouble != NULL ? &(struct job_fault){MW_UNAVAILABLE, trouble} : NULL);
    free(walk);
}

static void on_entry(void *context, const struct index_entry *entry, const char *trouble);

static void offer(struct walk *walk, const struct job *job)
{
    if (listing_offer(walk->listing, walk->place, job))
        index_before(walk->place, on_entry, walk);
    else
        finish(walk, NULL);
}

static void on_record(void *context, const struct record *record, const char *trouble)
{
    struct walk *walk = context;

    if (record == NULL && trouble != bucket_unreadable)
        finish(walk, trouble);
    else
        offer(walk, record != NULL && record->index_place == walk->place ? &record->job : NULL);
}

static void on_entry(void *context, const struct index_entry *entry, const char *trouble)
{
    struct walk *walk = context;
    const struct job_filter *filter = listing_filter(walk->listing);
    const bool is_readable = entry != NULL && entry->id[0] != '\0';

    if (entry == NULL || entry->place == 0 ||
        (is_readable && entry->submitted < filter->since - CLOCK_SKEW_MS)) {
        finish(walk, trouble);
        return;
    }
    walk->place = entry->place;
    if (is_readable && entry->submitted >= filter->since && entry->submitted < filter->until)
        bucket_read(entry->id, on_record, walk);
    else
        offer(walk, NULL);
}

void list_jobs(struct listing *listing)
{
    struct walk *walk = xmalloc(sizeof(*walk));

    *walk = (struct walk){listing};
    if (streams_trouble() != NULL)
        finish(walk, streams_trouble());
    else
        index_before(listing_filter(listing)->before, on_entry, walk);
}
