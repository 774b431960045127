/* feeder.c: choose the jobs that start next. The queue is the file; only its heads are looked at.
 */
#include "feeder.h"

#include "attempts.h"
#include "batch.h"
#include "clock.h"
#include "db.h"
#include "outcomes.h"
#include "services/common/util.h"

#define AFTER_OLD_ATTEMPT_MS 100
/* Of parameters in one batch: what a worker's channel takes at once without complaint. */
#define BATCH_BYTES_MAX ((int64_t)(4 * MIB))

enum {
    BATCH_JOBS_MAX = 1024
};

static struct attempt_list claimed = STAILQ_HEAD_INITIALIZER(claimed);
static bool stopped;

static void release_delayed(int64_t now_ms)
{
    DB_RUN("UPDATE jobs SET state = ?, due = NULL WHERE seq IN"
           " (SELECT seq FROM jobs WHERE due <= ? ORDER BY due LIMIT ?)",
           mw_int(JOB_QUEUED), mw_int(now_ms), mw_int(BATCH_JOBS_MAX));
}

/* The methods that have queued jobs, with one seek each. */
static struct method *find_waiting(void)
{
    struct method *waiting = NULL;

    for (;;) {
        sqlite3_stmt *head =
            DB_QUERY("SELECT method, seq FROM jobs WHERE state = ? AND method > ?"
                     " ORDER BY method, seq LIMIT 1",
                     mw_int(JOB_QUEUED), mw_text(waiting != NULL ? waiting->name : ""));
        if (!db_next(head))
            return waiting;

        struct method *method = catalog_get(db_text(head, 0));
        method->oldest = sqlite3_column_int64(head, 1);
        method->next_waiting = waiting;
        waiting = method;
    }
}

static bool is_ready(const struct method *method, int64_t now_us)
{
    return method->oldest != 0 && now_us >= method->resume_us;
}

/* Jobs that were sent ahead without end would keep that older one from ever finding a slot. */
static bool is_behind_another(const struct method *method, const struct method *waiting,
                              int64_t now_us)
{
    for (const struct method *other = waiting; other != NULL; other = other->next_waiting) {
        if (other->lane == method->lane && is_ready(other, now_us) &&
            other->oldest < method->oldest && !catalog_is_at_own_limit(other))
            return true;
    }
    return false;
}

static struct method *pick(struct method *waiting, int64_t now_us)
{
    struct method *best = NULL;

    for (struct method *method = waiting; method != NULL; method = method->next_waiting) {
        if (is_ready(method, now_us) && (best == NULL || method->oldest < best->oldest) &&
            catalog_has_room(method) && !is_behind_another(method, waiting, now_us))
            best = method;
    }
    return best;
}

/* Takes the method's oldest job. Returns the size of its parameters. */
static int64_t claim(struct method *method, int64_t now_ms)
{
    const msgpack_object seq = mw_int(method->oldest);
    sqlite3_stmt *job = DB_QUERY(
        "SELECT id, attempts, length(params) FROM jobs LEFT JOIN inputs USING (seq) WHERE seq = ?",
        seq);

    if (!db_next(job))
        return 0;
    /* It was cancelled and then retried, and its handler has yet to let go. */
    if (attempt_find(db_text(job, 0)) != NULL) {
        DB_RUN("UPDATE jobs SET state = ?, due = ? WHERE seq = ?", mw_int(JOB_DELAYED),
               mw_int(now_ms + AFTER_OLD_ATTEMPT_MS), seq);
        return 0;
    }

    struct attempt *attempt = attempt_create(method->oldest, db_text(job, 0), method);
    int64_t size = sqlite3_column_int64(job, 2);
    attempt->number = sqlite3_column_int64(job, 1) + 1;
    attempt->lane = catalog_take_slot(method);
    STAILQ_INSERT_TAIL(&claimed, attempt, entry);
    DB_RUN("UPDATE jobs SET state = ?, started = ?, attempts = attempts + 1, progress = NULL"
           " WHERE seq = ?",
           mw_int(JOB_RUNNING), mw_int(now_ms), seq);
    return size;
}

static void claim_all(struct method *waiting, int64_t now_ms)
{
    const int64_t now_us = steady_us();
    struct method *method;
    int64_t bytes = 0;

    for (int count = 0; (method = pick(waiting, now_us)) != NULL; count++) {
        if (count == BATCH_JOBS_MAX || bytes > BATCH_BYTES_MAX) {
            batch_again_in(0);
            return;
        }
        bytes += claim(method, now_ms);
        method->oldest =
            db_number(DB_QUERY("SELECT min(seq) FROM jobs WHERE state = ? AND method = ?",
                               mw_int(JOB_QUEUED), mw_text(method->name)),
                      0);
    }
    for (method = waiting; method != NULL; method = method->next_waiting) {
        if (method->oldest != 0)
            batch_again_in(method->resume_us > now_us ? (method->resume_us - now_us) / 1000 + 1
                                                      : CATALOG_LIFE_MS);
    }
}

void feeder_write(void)
{
    const int64_t now_ms = wall_ms();

    if (stopped)
        return;
    release_delayed(now_ms);

    struct method *waiting = find_waiting();
    if (waiting != NULL && outcomes_have_recovered() && catalog_refresh())
        claim_all(waiting, now_ms);
    else if (waiting != NULL || !outcomes_have_recovered())
        batch_again_in(CATALOG_LIFE_MS);

    int64_t due_ms =
        db_number(db_query("SELECT min(due) FROM jobs WHERE due IS NOT NULL", NULL, 0), NEVER);
    if (due_ms != NEVER)
        batch_again_in(due_ms - now_ms);
}

void feeder_settle(bool committed)
{
    struct attempt *attempt;

    while ((attempt = STAILQ_FIRST(&claimed)) != NULL) {
        STAILQ_REMOVE_HEAD(&claimed, entry);
        if (committed)
            attempt_send(attempt);
        else
            attempt_destroy(attempt);
    }
    if (committed)
        db_finish();
}

void feeder_stop(void)
{
    stopped = true;
}

bool feeder_has_stopped(void)
{
    return stopped;
}
