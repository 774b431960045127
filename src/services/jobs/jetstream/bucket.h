/* bucket.h: the bucket of job records. Every change is a compare-and-swap, so that servers need no
 * other agreement. Callbacks run from the loop, and are only lent the record. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_BUCKET_H
#define MW_SERVICES_JOBS_JETSTREAM_BUCKET_H

#include "services/jobs/jetstream/jetstream.h"
#include "services/jobs/jetstream/record.h"

/* Changes the record and returns true, or returns false to leave it. It runs again after a
 * conflict, and may then find its own change, which was stored after all. What it puts in the
 * record must last until the end of the edit. */
typedef bool record_change(void *context, struct record *record);

/* With `trouble`, `record` is NULL, and the change may or may not have been stored. */
typedef void record_callback(void *context, const struct record *record, const char *trouble);

struct bucket_edit {
    const char *id;
    record_change *change; /* NULL only reads */
    record_callback *done;
    void *context;
    int64_t known_revision; /* a read from before this is stale, and is made again */

    /* A job that it leaves queued gets an entry in the queue before `done`: whoever queued the job
     * may have died before adding one. It is stored afresh first, so that whoever has just
     * made it, and found no room for its entry, cannot take it back. */
    bool queues;
};

void bucket_edit(const struct bucket_edit *edit);
void bucket_read(const char *id, record_callback *done, void *context);

/* Unless the record has changed since that revision. See jetstream_has_removed. */
void bucket_remove(const char *id, int64_t revision, response_callback *callback, void *context);

/* The `trouble` of a new job that has met a limit, and is certainly not stored. */
extern const char bucket_full[];

/* The one `trouble` that trying again will not mend. Compare its address. */
extern const char bucket_unreadable[];

/* Tells every server, this one too, to look at the job again. */
void bucket_announce(const char *id);

#endif
