/* deadlines.c: remember the deadlines that this server has written. Runs in the bridge. */
#include "services/jobs/jetstream/deadlines.h"

#include <stdlib.h>
#include <uthash.h>

#include "base/alloc.h"

enum {
    /* Other servers end most of these jobs unseen, so the oldest notes make way. */
    NOTES_MAX = 50000,
};

struct note {
    int64_t due, doubted;
    int64_t steps_ms; /* when they were written */
    UT_hash_handle hh;
    char id[];
};

static struct note *notes; /* a table, oldest first */

static struct note *find(const char *id)
{
    struct note *note;

    HASH_FIND_STR(notes, id, note);
    return note;
}

static void forget(struct note *note)
{
    if (note == NULL)
        return;
    HASH_DELETE(hh, notes, note);
    free(note);
}

void deadlines_note(const struct record *record)
{
    const char *id = record->job.id;

    forget(find(id));
    if (record->job.due == 0 && record->doubted == 0)
        return;
    if (HASH_COUNT(notes) == NOTES_MAX)
        forget(notes);

    struct note *note = xmalloc(sizeof(*note) + strlen(id) + 1);
    *note = (struct note){record->job.due, record->doubted, job_steps_ms()};
    memcpy(note->id, id, strlen(id) + 1);
    HASH_ADD_STR(notes, id, note);
}

void deadlines_follow_steps(struct record *record)
{
    const struct note *note = find(record->job.id);

    if (note == NULL)
        return;
    (void)job_now_ms();

    const int64_t step_ms = job_steps_ms() - note->steps_ms;
    if (note->due != 0 && record->job.due == note->due)
        record->job.due += step_ms;
    if (note->doubted != 0 && record->doubted == note->doubted)
        record->doubted += step_ms;
}
