/* waiters.c: hold job.wait requests until their job ends, their time is up or they are cancelled.
 */
#include "waiters.h"

#include <ev.h>
#include <stdio.h>

#include "attempts.h"
#include "batch.h"
#include "clock.h"
#include "db.h"
#include "feeder.h"
#include "record.h"
#include "refusal.h"
#include "services/common/util.h"

struct waiter {
    struct mw_request *request;
    struct watch *watch;
    ev_timer patience;
    LIST_ENTRY(waiter) entry;
};

/* All who wait for one job. It goes with the last of them. */
struct watch {
    LIST_HEAD(, waiter) waiters;
    UT_hash_handle hh;
    char id[];
};

static struct watch *watches; /* a table */

static struct watch *find_watch(const char *id)
{
    struct watch *watch;

    HASH_FIND_STR(watches, id, watch);
    return watch;
}

/* Returns its request, which is still to be answered. */
static struct mw_request *release(struct waiter *waiter)
{
    struct mw_request *request = waiter->request;
    struct watch *watch = waiter->watch;

    ev_timer_stop(mw_loop(), &waiter->patience);
    LIST_REMOVE(waiter, entry);
    free(waiter);
    if (LIST_EMPTY(&watch->waiters)) {
        HASH_DELETE(hh, watches, watch);
        free(watch);
    }
    return request;
}

/* Answers each of its waiters, which ends the watch too. */
static void dismiss(struct watch *watch, void (*answer)(struct mw_request *request, const char *id))
{
    struct waiter *next = LIST_FIRST(&watch->waiters);

    while (next != NULL) {
        struct waiter *waiter = next;

        next = LIST_NEXT(waiter, entry);
        answer(waiter->request, waiter->watch->id);
        release(waiter);
    }
}

static void on_cancel(void *waiter, struct mw_request *request UNUSED)
{
    refuse(release(waiter), MW_CANCELLED, "the wait was cancelled; the job goes on");
}

static void on_patience_spent(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    struct waiter *waiter = timer->data;

    record_answer(waiter->request, waiter->watch->id);
    release(waiter);
}

static void add_waiter(struct mw_request *request, const char *id, int64_t timeout_ms)
{
    struct waiter *waiter = zeroed(sizeof(*waiter));
    struct watch *watch = find_watch(id);
    size_t size = strlen(id) + 1;

    if (watch == NULL) {
        watch = zeroed(sizeof(*watch) + size);
        memcpy(watch->id, id, size);
        HASH_ADD_STR(watches, id, watch);
    }
    *waiter = (struct waiter){.request = request, .watch = watch};
    LIST_INSERT_HEAD(&watch->waiters, waiter, entry);
    ev_timer_init(&waiter->patience, on_patience_spent, (double)timeout_ms / SECOND_MS, 0);
    waiter->patience.data = waiter;
    if (timeout_ms != NEVER)
        ev_timer_start(mw_loop(), &waiter->patience);
    mw_on_cancel(request, on_cancel, waiter);
}

static void refuse_for_stop(struct mw_request *request, const char *id)
{
    refuse(request, MW_UNAVAILABLE,
           "the server is stopping; the job \"%s\" is kept, and goes on after the next start", id);
}

void job_wait(struct mw_request *request)
{
    const char *id = NULL;
    int64_t timeout_ms = NEVER;
    struct record record;

    if (!MW_ARGS(request, MW_ARG(id), MW_OPTIONAL(timeout_ms)) ||
        !record_read_for(request, id, &record))
        return;
    if (record.state >= JOB_DONE || timeout_ms <= 0)
        mw_return(request, record_value(&record));
    else if (feeder_has_stopped() && attempt_find(id) == NULL)
        refuse_for_stop(request, id);
    else
        add_waiter(request, id, timeout_ms);
    db_finish();
}

static void fire_end(const char *id, const struct record *record)
{
    const char *state = job_state_name(record->state);
    char tag[32];

    (void)snprintf(tag, sizeof(tag), "mwpool/job/%s", state);
    mw_fire(tag,
            MW_MAP({mw_text("id"), mw_text(id)}, {mw_text("method"), record->method},
                   {mw_text("state"), mw_text(state)}, {mw_text("attempts"), record->attempts}));
}

void waiters_announce_end(const char *id)
{
    struct record record;
    struct watch *watch;

    /* The same batch may have queued it again. */
    if (record_read(id, &record) && record.state >= JOB_DONE) {
        fire_end(id, &record);
        while ((watch = find_watch(id)) != NULL)
            mw_return(release(LIST_FIRST(&watch->waiters)), record_value(&record));
    }
    if (db_finish())
        return;
    while ((watch = find_watch(id)) != NULL)
        refuse(release(LIST_FIRST(&watch->waiters)), MW_UNAVAILABLE, "%s", db_trouble());
}

static bool is_still_to_end(const char *id)
{
    struct record record;
    const bool is_open = record_read(id, &record) && record.state < JOB_DONE;

    return db_finish() && is_open;
}

void waiters_settle(bool committed)
{
    static uint64_t checked_opening;
    struct watch *watch, *next_watch;

    if (!committed || checked_opening == db_opening())
        return;
    checked_opening = db_opening();
    HASH_ITER (hh, watches, watch, next_watch) {
        if (!is_still_to_end(watch->id))
            dismiss(watch, record_answer);
    }
}

void waiters_dismiss_idle(void)
{
    struct watch *watch, *next_watch;

    /* A job may have ended that the next batch will announce. */
    if (batch_is_due())
        return;
    HASH_ITER (hh, watches, watch, next_watch) {
        if (attempt_find(watch->id) == NULL)
            dismiss(watch, refuse_for_stop);
    }
}
