/* ledger.h: the bucket of job records. Every change is a compare-and-swap, so that servers need no
 * other agreement. Callbacks run from the loop, and are only lent the job. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_LEDGER_H
#define MW_SERVICES_JOBS_JETSTREAM_LEDGER_H

#include "services/jobs/jetstream/job.h"

/* Changes the job and returns true, or returns false to leave it. It runs again after a conflict,
 * and may then find its own change, which was stored after all. What it puts in the job must last
 * until the end of the edit. */
typedef bool ledger_decision(void *context, struct job *job);

/* With `trouble`, `job` is NULL, and the change may or may not have been stored. */
typedef void ledger_callback(void *context, const struct job *job, const char *trouble);

struct ledger_edit {
    const char *id;
    ledger_decision *decide; /* NULL only reads */
    ledger_callback *done;
    void *context;
    int64_t known_revision; /* a read from before this is stale, and is made again */
};

void ledger_edit(const struct ledger_edit *edit);
void ledger_read(const char *id, ledger_callback *done, void *context);

/* The one `trouble` that trying again will not mend. Compare its address. */
extern const char ledger_unreadable[];

/* Whether the job could be stored, with `spare` bytes left. */
bool ledger_fits(const struct job *job, size_t spare);

/* Tells every server, this one too, to look at the job again. */
void ledger_announce(const char *id);

/* Fires the event that says how the job has ended, and announces it. */
void ledger_announce_end(const char *id, const struct job *job);

#endif
