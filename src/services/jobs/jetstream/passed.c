/* passed.c: count, by method, the jobs that have been passed on again and again. Runs in the
 * bridge.
 */
#include "services/jobs/jetstream/passed.h"

#include <stdlib.h>
#include <uthash.h>

#include "base/alloc.h"
#include "services/jobs/engine/waiting.h"
#include "wire/pack.h"

#define GRACE_NS (3 * SECOND) /* for a pull that has just ended, and a read of the record */

enum {
    PASSED_MAX = 20000, /* beyond which the numbers are too low */
};

struct tally {
    uint64_t jobs;
    UT_hash_handle hh;
    char method[];
};

struct passed {
    struct tally *tally;
    int64_t until_ns;
    UT_hash_handle hh;
    char id[];
};

static struct tally *tallies; /* a table, as is the next */
static struct passed *passed;

static struct tally *tally_of(const char *method)
{
    struct tally *tally;

    HASH_FIND_STR(tallies, method, tally);
    if (tally == NULL) {
        tally = xcalloc(1, sizeof(*tally) + strlen(method) + 1);
        memcpy(tally->method, method, strlen(method));
        HASH_ADD_STR(tallies, method, tally);
    }
    return tally;
}

void passed_note(const struct job *job, int64_t delay_ms)
{
    struct passed *entry;

    HASH_FIND_STR(passed, job->id, entry);
    if (entry == NULL && HASH_COUNT(passed) == PASSED_MAX)
        return;
    if (entry == NULL) {
        entry = xcalloc(1, sizeof(*entry) + strlen(job->id) + 1);
        memcpy(entry->id, job->id, strlen(job->id));
        HASH_ADD_STR(passed, id, entry);
        entry->tally = tally_of(job->method);
        entry->tally->jobs++;
    }
    entry->until_ns = clock_now_ns() + delay_ms * MILLISECOND + GRACE_NS;
}

static void forget(struct passed *entry)
{
    if (--entry->tally->jobs == 0) {
        HASH_DELETE(hh, tallies, entry->tally);
        free(entry->tally);
    }
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): only the head has no predecessor */
    HASH_DELETE(hh, passed, entry);
    free(entry);
}

static bool count(struct buf *out)
{
    const int64_t now_ns = clock_now_ns();
    struct passed *entry, *next;

    HASH_ITER (hh, passed, entry, next)
        if (entry->until_ns < now_ns)
            forget(entry);
    for (const struct tally *tally = tallies; tally != NULL; tally = tally->hh.next)
        pack_key_uint(out, tally->method, tally->jobs);
    return true;
}

void passed_open(void)
{
    waiting_open(count);
}

void passed_tend(void)
{
    if (passed != NULL)
        waiting_changed();
}
