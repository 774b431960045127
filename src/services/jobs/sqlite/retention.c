/* retention.c: drop ended jobs and events, oldest first. SQLite uses their pages again. */
#include "services/jobs/sqlite/retention.h"

#include "services/jobs/engine/job.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/settings.h"

/* Expiry is let run this late, so that it is done for many at a time. */
#define GATHER_MS 500
/* SQLite refuses a row of 1,000,000,000 bytes, and with it the whole batch. */
#define ROW_BYTES_MAX ((int64_t)(900 * MIB))

enum {
    EXPIRED_PER_BATCH = 1000, /* so that a long backlog does not hold up the rest */
    DROPS_PER_BATCH = 20000,
    ROWS_PER_DROP = 16,
    ROW_OVERHEAD_BYTES = 512,
};

static int64_t began_ms;   /* this batch */
static int64_t used_bytes; /* as measured in this batch, plus what has been let in since */
static int64_t oldest_ms;  /* of all that could be dropped, as of the last batch */

static void measure(void)
{
    int64_t pages = db_number(db_query("PRAGMA page_count", NULL, 0), 0) -
                    db_number(db_query("PRAGMA freelist_count", NULL, 0), 0);

    used_bytes = pages * db_page_size();
}

static int64_t find_oldest_ms(void)
{
    return MIN(
        db_number(db_query("SELECT min(ended) FROM jobs WHERE ended IS NOT NULL", NULL, 0), NEVER),
        db_number(db_query("SELECT min(time) FROM events", NULL, 0), NEVER));
}

static int drop(int64_t until_ms, int most)
{
    return DB_RUN("DELETE FROM jobs WHERE seq IN"
                  " (SELECT seq FROM jobs WHERE ended <= ? ORDER BY ended LIMIT ?)",
                  mw_int(until_ms), mw_int(most)) +
           DB_RUN("DELETE FROM events WHERE seq IN"
                  " (SELECT seq FROM events WHERE time <= ? ORDER BY time LIMIT ?)",
                  mw_int(until_ms), mw_int(most));
}

/* Spares what this batch has ended, whose waiters have yet to read it. */
static bool shrink_to(int64_t bytes)
{
    for (int round = 0; used_bytes > bytes; round++) {
        int64_t next_ms = find_oldest_ms();

        if (next_ms >= began_ms || round == DROPS_PER_BATCH || drop(next_ms, ROWS_PER_DROP) == 0)
            return false;
        measure();
    }
    return true;
}

void retention_write(void)
{
    began_ms = job_now_ms();
    if (oldest_ms <= began_ms - store_settings.keep_ms - GATHER_MS)
        drop(began_ms - store_settings.keep_ms, EXPIRED_PER_BATCH);
    measure();
    shrink_to(store_settings.max_size);
}

bool retention_could_fit(size_t bytes)
{
    return (int64_t)bytes + ROW_OVERHEAD_BYTES <= MIN(store_settings.max_size, ROW_BYTES_MAX);
}

bool retention_make_room(size_t bytes)
{
    const int64_t needed = (int64_t)bytes + ROW_OVERHEAD_BYTES;

    if (used_bytes + needed > store_settings.max_size)
        measure();
    if (!shrink_to(store_settings.max_size - needed))
        return false;
    used_bytes += needed;
    return true;
}

void retention_plan(void)
{
    oldest_ms = find_oldest_ms();
    if (oldest_ms == NEVER)
        return;
    measure();
    batch_again_in(used_bytes > store_settings.max_size
                       ? GATHER_MS
                       : oldest_ms + store_settings.keep_ms + GATHER_MS - job_now_ms());
}
