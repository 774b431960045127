/* retention.c: drop ended jobs and events, oldest first. SQLite uses their pages again. */
#include "services/jobs/sqlite/retention.h"

#include "services/jobs/engine/job.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/disk.h"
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

static int64_t find_first_after(int64_t time_ms)
{
    return MIN(
        db_number(DB_QUERY("SELECT min(ended) FROM jobs WHERE ended > ?", mw_int(time_ms)), NEVER),
        db_number(DB_QUERY("SELECT min(time) FROM events WHERE time > ?", mw_int(time_ms)), NEVER));
}

static int64_t find_last_ms(void)
{
    return MAX(
        db_number(db_query("SELECT max(ended) FROM jobs WHERE ended IS NOT NULL", NULL, 0), 0),
        db_number(db_query("SELECT max(time) FROM events", NULL, 0), 0));
}

static int drop(int64_t from_ms, int64_t until_ms, int most)
{
    return DB_RUN("DELETE FROM jobs WHERE seq IN"
                  " (SELECT seq FROM jobs WHERE ended BETWEEN ? AND ? ORDER BY ended LIMIT ?)",
                  mw_int(from_ms), mw_int(until_ms), mw_int(most)) +
           DB_RUN("DELETE FROM events WHERE seq IN"
                  " (SELECT seq FROM events WHERE time BETWEEN ? AND ? ORDER BY time LIMIT ?)",
                  mw_int(from_ms), mw_int(until_ms), mw_int(most));
}

/* The date of what should go first for room, or NEVER. It spares what this batch has ended, whose
 * waiters have yet to read it. Dates to come are from before the date was set back: they are older
 * than all that has ended since. */
static int64_t find_next_to_go(void)
{
    const int64_t now_ms = job_now_ms(), first_ms = find_first_after(0);

    if (first_ms < began_ms && now_ms - first_ms >= find_last_ms() - now_ms)
        return first_ms;
    return find_first_after(now_ms);
}

static bool shrink_to(int64_t bytes)
{
    for (int round = 0; used_bytes > bytes; round++) {
        const int64_t next_ms = find_next_to_go();

        if (round == DROPS_PER_BATCH || drop(next_ms, next_ms, ROWS_PER_DROP) == 0)
            return false;
        measure();
    }
    return true;
}

void retention_write(void)
{
    const int64_t cutoff_ms = job_cutoff_ms(store_settings.keep_ms);

    began_ms = job_now_ms();
    if (oldest_ms <= cutoff_ms - GATHER_MS)
        drop(0, cutoff_ms, disk_is_short() ? ROWS_PER_DROP : EXPIRED_PER_BATCH);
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

/* After a step forward, the date says too little for what ended before it, and the cutoff too much
 * for what has ended since. */
static int64_t life_left_ms(int64_t time_ms)
{
    const int64_t by_date_ms = time_ms + store_settings.keep_ms - job_now_ms();
    const int64_t by_cutoff_ms = time_ms - job_cutoff_ms(store_settings.keep_ms);

    return MIN(by_date_ms > 0 ? by_date_ms : by_cutoff_ms, store_settings.keep_ms);
}

void retention_plan(void)
{
    oldest_ms = find_first_after(0);
    if (oldest_ms == NEVER)
        return;
    measure();
    batch_again_in(GATHER_MS +
                   (used_bytes > store_settings.max_size ? 0 : life_left_ms(oldest_ms)));
}
