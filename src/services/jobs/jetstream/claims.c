/* claims.c: take each queue entry from its delivery to its acknowledgement, under a lease. A job is
 * stored as running once it has a worker and before it is sent, and its outcome before its entry
 * goes. This file decides only whose the job is; what becomes of it is the engine's verdict. Runs
 * in the bridge. */
#include "services/jobs/jetstream/claims.h"

#include <ev.h>

#include "base/alloc.h"
#include "services/jobs/engine/driver.h"
#include "services/jobs/engine/waiters.h"
#include "services/jobs/jetstream/adoption.h"
#include "services/jobs/jetstream/bucket.h"
#include "services/jobs/jetstream/lost.h"
#include "services/nats/settings.h"
#include "services/nats/unique.h"

#define TICK_S 0.25

enum {
    RENEWALS_PER_LEASE = 4,
    PASSES_MAX = 30, /* deliveries of an entry whose job cannot be found */
    PASS_MS = 2000,
    HELD_MS = 500,     /* while an earlier attempt has yet to let go */
    START_BYTES = 128, /* by which a record grows when its job starts */
};

enum stage {
    STAGE_CLAIMING,
    STAGE_RESERVING,
    STAGE_STARTING, /* as CLAIMING, with a worker */
    STAGE_CALLING,
    STAGE_STORING,
};

/* What is to be done once the edit that is under way has been stored. */
struct plan {
    enum {
        FINISH, /* the entry is of no more use */
        GIVE_BACK,
        PASS_ON, /* this version cannot read the record */
        LET_GO,  /* another claim has the job, or will, and the entry with it */
        RESERVE,
        RUN,
    } step;
    int64_t delay_ms;
    bool announces; /* others should look at the record */
};

/* It has at most one edit under way, and outlives that. */
struct claim {
    struct queue_entry entry;
    struct unique owner;
    struct attempt attempt;
    enum stage stage;
    struct plan plan;
    int64_t revision; /* the latest that we have seen */
    bool is_editing, needs_look;
    bool is_failing; /* its last edit has, and the log has said so */
    int64_t edit_began_ns, renew_ns;
    ev_timer tick;
    UT_hash_handle hh;
};

static struct claim *claims; /* a table */

static void advance(struct claim *claim);

static struct claim *find(const char *id)
{
    struct claim *claim;

    HASH_FIND_STR(claims, id, claim);
    return claim;
}

static int64_t lease_ms(void)
{
    return (int64_t)(settings.job_lease_s * SECOND_MS);
}

static bool is_owner(const struct claim *claim, const struct record *record)
{
    return span_is(record->owner, claim->owner.text);
}

static bool is_running_here(const struct claim *claim, const struct record *record)
{
    return record->job.state == JOB_RUNNING && is_owner(claim, record);
}

static void give_back(struct claim *claim, int64_t delay_ms)
{
    claim->plan.step = GIVE_BACK;
    claim->plan.delay_ms = delay_ms;
}

/* ---- Edits. Each may be asked again about a record that it has already changed. ---- */

static bool start(struct claim *claim, struct record *record)
{
    if (claim->stage == STAGE_CLAIMING) {
        claim->plan.step = RESERVE;
        return false;
    }
    const bool has_changed = attempt_start(&claim->attempt, &record->job);
    if (job_has_ended(&record->job)) {
        claim->plan = (struct plan){FINISH, .announces = true};
    } else if (record->job.state == JOB_QUEUED) {
        give_back(claim, record->job.due - job_now_ms());
    } else {
        record->owner = span_of(claim->owner.text);
        record->queue_place = claim->entry.place;
        lost_note_start(record);
        claim->plan.step = RUN;
    }
    return has_changed;
}

/* An entry is overdue after an outage of NATS too, so the owner first gets a chance to speak. */
static bool take_over(struct claim *claim, struct record *record)
{
    const int64_t now_ms = job_now_ms();
    const int64_t chance_ms = lease_ms() / 2;
    const bool is_new_doubt = record->doubted == 0;

    if (is_new_doubt)
        record->doubted = now_ms;
    if (record->doubted > now_ms - chance_ms) {
        const int64_t left_ms = MIN(record->doubted - now_ms, 0) + chance_ms;

        give_back(claim, record->lingers ? MIN(left_ms, HELD_MS) : left_ms);
        claim->plan.announces = true;
        return is_new_doubt;
    }
    record->doubted = record->lingers = 0;
    attempt_init(&claim->attempt, &record->job);
    (void)attempt_judge(&claim->attempt, &record->job);
    claim->plan.announces = job_has_ended(&record->job);
    if (!job_has_ended(&record->job))
        (void)start(claim, record);
    return true;
}

static bool edit_at_delivery(void *context, struct record *record)
{
    struct claim *claim = context;
    const struct queue_entry *entry = &claim->entry;
    const struct job *job = &record->job;
    const int64_t early_ms = job->due - job_now_ms();

    claim->plan = (struct plan){FINISH};
    if (record->revision == 0) {
        if (entry->deliveries < PASSES_MAX) /* a new leader may have yet to catch up */
            give_back(claim, PASS_MS);
    } else if (is_running_here(claim, record)) {
        claim->plan.step = RUN;
    } else if (record->round != entry->round ||
               (job->state == JOB_RUNNING && record->queue_place != entry->place)) {
        return true; /* to store it as it is proves that the read was not stale */
    } else if (job_has_ended(job)) {
        return false;
    } else if (job->state == JOB_QUEUED && early_ms > 0) {
        give_back(claim, early_ms);
    } else if (catalog_method(job->method) == NULL) {
        /* It is missing or not allowed here, which says nothing of the other servers. */
        give_back(claim, adoption_pass(entry, record));
    } else if (job->state == JOB_QUEUED && !record_fits(record, START_BYTES)) {
        mw_log(NULL, MW_LOG_WARNING, "job %s waits, since %s is now too low for it", job->id,
               job_driver.size_limit);
        give_back(claim, lease_ms());
    } else {
        return job->state == JOB_RUNNING || record->lingers ? take_over(claim, record)
                                                            : start(claim, record);
    }
    return false;
}

/* Answers a doubt, and stores progress. */
static bool edit_while_calling(void *context, struct record *record)
{
    struct claim *claim = context;
    const struct span stored = record->job.progress;
    const bool is_doubted = record->doubted != 0;

    if (!is_owner(claim, record))
        return false;
    claim->attempt.has_new_progress = false;
    record->doubted = 0;
    record->job.progress = attempts_progress(&record->job);
    if (!span_equal(record->job.progress, stored) && record_fits(record, 0))
        return true;
    record->job.progress = stored;
    return is_doubted;
}

static bool edit_at_end(void *context, struct record *record)
{
    struct claim *claim = context;
    struct job *job = &record->job;
    const bool is_ours = is_owner(claim, record);

    claim->plan = (struct plan){LET_GO};
    if (record->revision == 0) {
        give_back(claim, PASS_MS); /* as at a delivery, it may yet turn up */
        return false;
    }
    /* Its handler may still be running. Once the lease is over, it is judged as a lost server's. */
    if (claim->attempt.ending.kind == JOB_LOSS)
        return false;

    const bool had_ended = job_has_ended(job);
    const bool is_judged = is_ours && attempt_judge(&claim->attempt, job);
    const bool has_changed = is_judged || (is_ours && record->lingers);
    if (has_changed)
        record->doubted = record->lingers = 0;
    if (record->round != claim->entry.round || job_has_ended(job))
        claim->plan = (struct plan){FINISH, .announces = is_judged && !had_ended};
    else if (is_ours)
        give_back(claim, MAX(job->due - job_now_ms(), job_pause_ms(&claim->attempt.ending)));
    return has_changed;
}

/* ---- What follows from them ---- */

static void set_stage(struct claim *claim, enum stage stage)
{
    claim->entry.consumer->unread -= claim->stage == STAGE_CLAIMING;
    claim->stage = stage;
}

static void end(struct claim *claim)
{
    set_stage(claim, STAGE_STORING);
    HASH_DELETE(hh, claims, claim);
    ev_timer_stop(mw_loop(), &claim->tick);
    if (claim->plan.step == FINISH)
        queue_finish(&claim->entry);
    else if (claim->plan.step == GIVE_BACK)
        queue_give_back(&claim->entry, claim->plan.delay_ms);
    else if (claim->plan.step == PASS_ON)
        queue_pass_on(&claim->entry);
    else
        queue_let_go(&claim->entry);
    attempt_release(&claim->attempt);
    free(claim);
    queue_pull();
}

static void on_reserved(struct reservation *reservation, bool is_granted)
{
    struct claim *claim = CONTAINER_OF(reservation, struct claim, attempt.reservation);

    if (is_granted && queue_is_served()) {
        set_stage(claim, STAGE_STARTING);
        advance(claim);
    } else {
        give_back(claim, queue_is_served() ? reservation->pause_ms : 0);
        end(claim);
    }
}

/* It takes the room of the pool for which it was pulled, even if its method has moved since. */
static void reserve(struct claim *claim, const struct job *job)
{
    set_stage(claim, STAGE_RESERVING);
    claim->attempt.reservation.slot = scheduler_take(job->method, claim->entry.consumer->pool);
    scheduler_set_paced(claim->attempt.reservation.slot, true); /* a queue has but one order */
    reservation_ask(&claim->attempt.reservation, on_reserved);
    queue_pull();
}

/* A method that the listener does not allow is missing from the catalog, and must not be called. */
static void run(struct claim *claim, const struct job *job)
{
    set_stage(claim, STAGE_CALLING);
    attempt_init(&claim->attempt, job);
    if (!queue_is_served() || catalog_method(job->method) == NULL)
        attempt_refuse(&claim->attempt, MW_UNAVAILABLE);
    else
        attempt_send(&claim->attempt, job);
}

void claims_end_attempt(struct attempt *attempt)
{
    struct claim *claim = CONTAINER_OF(attempt, struct claim, attempt);

    set_stage(claim, STAGE_STORING);
    advance(claim);
}

/* False if the edit has failed; the next tick makes it again. */
static bool take_edit(struct claim *claim, const struct record *record, const char *trouble)
{
    claim->is_editing = false;
    if (record != NULL)
        claim->revision = record->revision;
    else if (!claim->is_failing)
        mw_log(NULL, MW_LOG_WARNING, "cannot update job %s: %s; trying on", claim->entry.id,
               trouble);
    claim->is_failing = record == NULL;
    return record != NULL;
}

static void follow_plan(void *context, const struct record *record, const char *trouble)
{
    struct claim *claim = context;

    if (trouble == bucket_unreadable)
        claim->plan = (struct plan){PASS_ON};
    else if (!take_edit(claim, record, trouble))
        return;
    if (claim->plan.announces && job_has_ended(&record->job))
        waiters_announce_end(&record->job);
    if (claim->plan.announces)
        bucket_announce(claim->entry.id);
    if (claim->plan.step == RESERVE) {
        reserve(claim, &record->job);
        return;
    }
    if (claim->plan.step != RUN) {
        end(claim);
        return;
    }
    /* Half a lease is enough to lose the job to another server, so older news is read again. */
    if (clock_now_ns() - claim->edit_began_ns < lease_ms() * MILLISECOND / 2)
        run(claim, &record->job);
    advance(claim);
}

static void on_looked(void *context, const struct record *record, const char *trouble)
{
    struct claim *claim = context;

    if (!take_edit(claim, record, trouble))
        return;
    if (!is_running_here(claim, record))
        attempt_cancel(&claim->attempt);
    advance(claim);
}

static void advance(struct claim *claim)
{
    static const struct bucket_edit edits[] = {
        [STAGE_CLAIMING] = {.change = edit_at_delivery, .done = follow_plan},
        [STAGE_STARTING] = {.change = edit_at_delivery, .done = follow_plan},
        [STAGE_CALLING] = {.change = edit_while_calling, .done = on_looked},
        [STAGE_STORING] = {.change = edit_at_end, .done = follow_plan},
    };
    const struct bucket_edit *edit = &edits[claim->stage];

    if (claim->is_editing || claim->stage == STAGE_RESERVING ||
        (claim->stage == STAGE_CALLING && !claim->needs_look))
        return;
    claim->needs_look = false;
    claim->is_editing = true;
    claim->edit_began_ns = clock_now_ns();
    bucket_edit(
        &(struct bucket_edit){claim->entry.id, edit->change, edit->done, claim, claim->revision});
}

static int64_t next_renewal_ns(void)
{
    return clock_now_ns() + lease_ms() * MILLISECOND / RENEWALS_PER_LEASE;
}

static void renew(struct claim *claim)
{
    queue_keep_alive(&claim->entry);
    claim->renew_ns = next_renewal_ns();
    claim->needs_look = true; /* a notice may have been lost */
}

static void on_tick(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    struct claim *claim = CONTAINER_OF(timer, struct claim, tick);

    if (claim->stage == STAGE_RESERVING && !queue_is_served())
        reservation_withdraw(&claim->attempt.reservation);
    if (!link_is_up())
        return;
    if (clock_now_ns() >= claim->renew_ns)
        renew(claim);
    claim->needs_look |= claim->attempt.has_new_progress;
    advance(claim);
}

void claims_take(struct queue_entry *entry)
{
    struct claim *claim = find(entry->id);

    if (claim != NULL && claim->entry.place == entry->place) {
        queue_let_go(entry); /* the receipt that we have is still good */
        return;
    }
    if (claim != NULL || !queue_is_served()) {
        queue_give_back(entry, claim != NULL ? HELD_MS : 0);
        return;
    }
    claim = xcalloc(1, sizeof(*claim));
    claim->entry = *entry;
    claim->owner = unique_create();
    claim->renew_ns = next_renewal_ns();
    entry->consumer->unread++;
    HASH_ADD_STR(claims, entry.id, claim);
    ev_timer_init(&claim->tick, on_tick, TICK_S, TICK_S);
    ev_timer_start(mw_loop(), &claim->tick);
    advance(claim);
}

void claims_notice(const char *id)
{
    struct claim *claim = find(id);

    if (claim == NULL)
        return;
    if (claim->stage == STAGE_RESERVING) /* its next delivery shows what has changed */
        reservation_withdraw(&claim->attempt.reservation);
    claim->needs_look = true;
    advance(claim);
}

void claims_renew(void)
{
    for (struct claim *claim = claims; claim != NULL; claim = claim->hh.next)
        renew(claim);
}

bool claims_are_pending(void)
{
    return claims != NULL;
}
