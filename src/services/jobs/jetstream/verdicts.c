/* verdicts.c: decide whether a job runs, runs again, or has ended. Runs in the bridge. */
#include "services/jobs/jetstream/verdicts.h"

#include <sys/param.h>

#include "services/common/clock.h"
#include "services/common/results.h"
#include "services/common/values.h"
#include "services/jobs/jetstream/ledger.h"
#include "services/nats/settings.h"

enum {
    LOSSES_MAX = 5,  /* servers or workers lost under one idempotent job */
    PASSES_MAX = 30, /* deliveries to servers that lack its method, or cannot find it */
    PASS_MS = 2000,
    REFUSED_MS = 500,
    QUARANTINED_MS = 5000,
    BACKOFF_MAX_MS = 3600 * 1000,
};

bool job_is_run_by(const struct job *job, const char *owner)
{
    return job->revision != 0 && job->state == JOB_RUNNING && is_text(job->owner, owner);
}

static void give_back(struct verdict *verdict, int64_t delay_ms)
{
    verdict->next = NEXT_GIVE_BACK;
    verdict->delay_ms = delay_ms;
}

static void fail(struct verdict *verdict, struct job *job, enum mw_code code, const char *message)
{
    job_end_with(job, code, message, &verdict->error);
    verdict->changes_record = verdict->announces = true;
}

static void claim(struct verdict *verdict, struct job *job, const struct ticket *ticket,
                  const char *owner)
{
    job->state = JOB_RUNNING;
    job->owner = mw_text(owner);
    job->ticket = ticket->place;
    job->attempts++;
    job->started = wall_ms();
    job->due = job->doubted = 0;
    verdict->next = NEXT_RUN;
    verdict->changes_record = true;
}

/* The ticket is overdue after an outage of NATS too, so its holder first gets a chance to speak. */
static void judge_running(struct verdict *verdict, struct job *job, const struct ticket *ticket,
                          const char *owner, const struct method *method)
{
    const int64_t chance_ms = (int64_t)(settings.job_lease_s * 1000 / 2);
    const int64_t now = wall_ms();

    if (job->doubted == 0) {
        job->doubted = now;
        verdict->changes_record = verdict->announces = true;
        give_back(verdict, chance_ms);
    } else if (job->doubted > now - chance_ms) {
        verdict->announces = true;
        give_back(verdict, MIN(job->doubted - now, 0) + chance_ms);
    } else if (method == NULL || !method->idempotent) {
        fail(verdict, job, MW_WORKER_LOST, "the job may have run: the server that had it was lost");
    } else if (++job->losses >= LOSSES_MAX) {
        fail(verdict, job, MW_WORKER_LOST, "the job has lost its server or worker too often");
    } else {
        claim(verdict, job, ticket, owner);
    }
}

void verdict_on_delivery(struct verdict *verdict, struct job *job, const struct ticket *ticket,
                         const char *owner, const struct method *method)
{
    const int64_t early_ms = job->due - wall_ms();

    *verdict = (struct verdict){.next = NEXT_FINISH};
    if (job->revision == 0) {
        if (ticket->deliveries < PASSES_MAX) /* a new leader may have yet to catch up */
            give_back(verdict, PASS_MS);
    } else if (job_is_run_by(job, owner)) {
        verdict->next = NEXT_RUN;
    } else if (job->round != ticket->round ||
               (job->state == JOB_RUNNING && job->ticket != ticket->place)) {
        /* Storing it as it is proves that the read was not stale, before the ticket goes. */
        verdict->changes_record = true;
    } else if (job->state == JOB_RUNNING) {
        judge_running(verdict, job, ticket, owner, method);
    } else if (job->state != JOB_QUEUED) {
        return;
    } else if (early_ms > 0) {
        give_back(verdict, early_ms);
    } else if (method != NULL) {
        claim(verdict, job, ticket, owner);
    } else if (ticket->deliveries < PASSES_MAX + job->attempts) {
        give_back(verdict, PASS_MS);
    } else {
        fail(verdict, job, MW_NOT_FOUND, "no server has the job's method any more");
    }
}

static void queue_again(struct verdict *verdict, struct job *job, int64_t delay_ms)
{
    job->state = JOB_QUEUED;
    job->due = delay_ms > 0 ? wall_ms() + delay_ms : 0;
    give_back(verdict, delay_ms);
}

static bool was_refused_for_now(const struct ending *ending)
{
    return !ending->started && (ending->code == MW_OVERLOADED || ending->code == MW_UNAVAILABLE ||
                                ending->code == MW_QUARANTINED);
}

static int64_t backoff_ms(const struct job *job)
{
    return MIN(job->backoff_ms << MIN(job->failures, 24), MAX(BACKOFF_MAX_MS, job->backoff_ms));
}

/* A stop that cuts the job short is `worker_lost` too, and counts as the loss of a server. */
static int64_t losses_forgiven(const struct ending *ending)
{
    if (ending->code == MW_WORKER_LOST)
        return MAX(ending->pool_retries, LOSSES_MAX - 1);
    return ending->code == MW_CRASHED || ending->code == MW_WEDGED ? ending->pool_retries : 0;
}

static void judge_failure(struct verdict *verdict, struct job *job, const struct ending *ending)
{
    const bool has_returned = says_result_is_lost(ending->code, mw_member(ending->error, "type"),
                                                  mw_member(ending->error, "request"));
    const bool may_repeat =
        ending->started && !has_returned && (ending->idempotent || ending->code == MW_HANDLER);

    if (was_refused_for_now(ending)) {
        job->started = --job->attempts > 0 ? job->started : 0;
        queue_again(verdict, job, ending->code == MW_QUARANTINED ? QUARANTINED_MS : REFUSED_MS);
        return;
    }
    job->error = ending->error;
    if (ending->error.type == MSGPACK_OBJECT_NIL) {
        fail(verdict, job, ending->code, "the job cannot be sent to its pool; is it too large?");
    } else if (may_repeat && job->losses < losses_forgiven(ending)) {
        job->losses++;
        queue_again(verdict, job, 0);
    } else if (may_repeat && job->failures < job->retries) {
        queue_again(verdict, job, backoff_ms(job));
        job->failures++;
    } else {
        job->state = JOB_FAILED;
    }
}

/* The record no longer shows this run: it was cancelled or taken over, or we have stored it. */
static void judge_elsewhere(struct verdict *verdict, const struct job *job,
                            const struct ticket *ticket, const char *owner)
{
    if (job->revision == 0)
        give_back(verdict, PASS_MS); /* as at a delivery, it may yet turn up */
    else if (job->round != ticket->round || job->state >= JOB_DONE)
        verdict->next = NEXT_FINISH;
    else if (is_text(job->owner, owner))
        give_back(verdict, job->due - wall_ms());
    else
        verdict->next = NEXT_LET_GO;
}

void verdict_on_ending(struct verdict *verdict, struct job *job, const struct ticket *ticket,
                       const char *owner, const struct ending *ending)
{
    *verdict = (struct verdict){.next = NEXT_FINISH};
    if (!job_is_run_by(job, owner)) {
        judge_elsewhere(verdict, job, ticket, owner);
        return;
    }
    if (ending->is_unknown) {
        verdict->next = NEXT_LET_GO; /* once the lease is over, it is judged as a lost server's */
        return;
    }
    if (ending->code == MW_OK) {
        job->state = JOB_DONE;
        job->result = ending->result;
        job->error = mw_nil();
    } else {
        judge_failure(verdict, job, ending);
    }
    job->doubted = 0;
    job->ended = job->state >= JOB_DONE ? wall_ms() : 0;
    if (!ledger_fits(job, 0))
        job->progress = mw_nil();
    if (!ledger_fits(job, 0)) {
        verdict->next = NEXT_FINISH;
        fail(verdict, job, MW_TOO_LARGE,
             "the job has run, but its outcome and parameters pass the NATS server's max_payload");
    }
    verdict->changes_record = true;
    verdict->announces = job->state >= JOB_DONE;
}
