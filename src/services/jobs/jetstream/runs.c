/* runs.c: take each ticket from its delivery to its acknowledgement. A job is stored as running
 * before its call is made, and its outcome before its ticket goes. Runs in the bridge. */
#include "services/jobs/jetstream/runs.h"

#include <ev.h>
#include <stdlib.h>

#include "services/common/answers.h"
#include "services/common/clock.h"
#include "services/common/util.h"
#include "services/common/values.h"
#include "services/jobs/jetstream/ledger.h"
#include "services/jobs/jetstream/token.h"
#include "services/jobs/jetstream/verdicts.h"
#include "services/nats/group.h"
#include "services/nats/settings.h"

#define TICK_S 0.25
#define RENEWALS_PER_LEASE 4
#define OTHER_TICKET_MS 1000

enum stage {
    STAGE_CLAIMING,
    STAGE_CALLING,
    STAGE_STORING,
};

/* It has at most one edit under way, and outlives that. */
struct run {
    struct ticket ticket;
    struct token owner;
    enum stage stage;
    int64_t weight;
    int64_t revision; /* the latest that we have seen */
    struct verdict verdict;
    bool is_editing;
    bool needs_look;
    bool is_failing; /* its last edit has, and the log has said so */
    double edit_began, renew_at;
    ev_timer tick;

    uint64_t call;
    struct mw_answer *answer;
    struct ending ending;
    struct mw_event *progress, *stored_progress; /* the latest; the one that an edit may use */
    UT_hash_handle hh;
};

static struct run *runs;

static void advance(struct run *run);

static struct run *find(const char *id)
{
    struct run *run;

    HASH_FIND_STR(runs, id, run);
    return run;
}

static void set_weight(struct run *run, int64_t weight)
{
    run->ticket.pool->job_load += weight - run->weight;
    run->weight = weight;
}

static void end(struct run *run)
{
    HASH_DELETE(hh, runs, run);
    ev_timer_stop(mw_loop(), &run->tick);
    set_weight(run, 0);
    if (run->verdict.next == NEXT_FINISH)
        ticket_finish(&run->ticket);
    else if (run->verdict.next == NEXT_GIVE_BACK)
        ticket_give_back(&run->ticket, run->verdict.delay_ms);
    else if (run->verdict.next == NEXT_PASS_ON)
        ticket_pass_on(&run->ticket);
    else
        ticket_release(&run->ticket);
    mw_answer_free(run->answer);
    mw_event_free(run->progress);
    mw_event_free(run->stored_progress);
    free(run);
    tickets_pull();
}

static msgpack_object decode_error(struct run *run, msgpack_zone *zone)
{
    size_t size = 0;
    const char *bytes = run->answer != NULL ? mw_answer_error_bytes(run->answer, &size) : NULL;
    msgpack_object error = mw_nil();

    if (bytes != NULL && msgpack_unpack(bytes, size, NULL, zone, &error) != MSGPACK_UNPACK_SUCCESS)
        abort(); /* the router has checked it, so there is no memory */
    return error;
}

static void on_answer(void *context, const struct mw_answer *answer)
{
    struct run *run = context;

    run->answer = mw_answer_copy(answer);
    run->ending.code = mw_answer_code(run->answer);
    run->ending.started = mw_answer_started(answer);
    run->ending.is_unknown = says_all_is_lost(answer);
    run->stage = STAGE_STORING;
    advance(run);
}

static const struct method *method_of(const struct job *job)
{
    char *name = text_of(job->method);
    const struct method *method = name != NULL ? catalog_method(name) : NULL;

    free(name);
    return method;
}

static void call(struct run *run, const struct job *job)
{
    const struct method *method = method_of(job);

    run->ending.code = MW_UNAVAILABLE;
    if (method != NULL && !group_has_left()) {
        const struct mw_service_job attempt = {
            .id = run->ticket.id,
            .method = method->name,
            .params = job->params,
            .kwargs = job->kwargs,
            .meta = job->meta,
            .earlier_attempts = (uint32_t)(job->attempts - 1),
        };

        set_weight(run, method->weight);
        run->ending.idempotent = method->idempotent;
        run->ending.pool_retries = method->retries;
        run->ending.code = mw_service_start_job(&attempt, on_answer, run, &run->call);
    }
    run->stage = run->ending.code == MW_OK ? STAGE_CALLING : STAGE_STORING;
    tickets_pull();
}

static void add_progress(struct run *run, struct job *job)
{
    if (run->progress != NULL) {
        mw_event_free(run->stored_progress);
        run->stored_progress = run->progress;
        run->progress = NULL;
    }
    if (run->stored_progress != NULL && mw_event_data(run->stored_progress) != NULL)
        job->progress = mw_member(*mw_event_data(run->stored_progress), "data");
}

static bool decide_claim(void *context, struct job *job)
{
    struct run *run = context;

    verdict_on_delivery(&run->verdict, job, &run->ticket, run->owner.text, method_of(job));
    return run->verdict.changes_record;
}

static bool decide_look(void *context, struct job *job)
{
    struct run *run = context;
    const bool has_news = job->doubted != 0 || run->progress != NULL;

    if (!job_is_run_by(job, run->owner.text))
        return false;
    job->doubted = 0;
    add_progress(run, job);
    if (!ledger_fits(job, 0))
        job->progress = mw_nil();
    return has_news;
}

static bool decide_outcome(void *context, struct job *job)
{
    struct run *run = context;

    if (run->ending.code == MW_OK)
        run->ending.result = *(const msgpack_object *)must((void *)mw_answer_result(run->answer));
    else
        run->ending.error = decode_error(run, job->zone);
    add_progress(run, job);
    verdict_on_ending(&run->verdict, job, &run->ticket, run->owner.text, &run->ending);
    return run->verdict.changes_record;
}

/* False if the edit has failed; the next tick makes it again. */
static bool take_edit(struct run *run, const struct job *job, const char *trouble)
{
    run->is_editing = false;
    if (job != NULL)
        run->revision = job->revision;
    else if (!run->is_failing)
        mw_log(NULL, MW_LOG_WARNING, "cannot update job %s: %s; trying on", run->ticket.id,
               trouble);
    run->is_failing = job == NULL;
    return job != NULL;
}

static void on_decided(void *context, const struct job *job, const char *trouble)
{
    struct run *run = context;

    if (trouble == ledger_unreadable) {
        run->verdict.next = NEXT_PASS_ON;
        end(run);
        return;
    }
    if (!take_edit(run, job, trouble))
        return;
    if (run->verdict.announces && job->state >= JOB_DONE)
        ledger_announce_end(run->ticket.id, job);
    else if (run->verdict.announces)
        ledger_announce(run->ticket.id);
    if (run->verdict.next != NEXT_RUN) {
        end(run);
        return;
    }
    /* Half a lease is enough to lose the job to another server, so older news is read again. */
    if (steady_s() - run->edit_began < settings.job_lease_s / 2)
        call(run, job);
    advance(run);
}

static void on_looked(void *context, const struct job *job, const char *trouble)
{
    struct run *run = context;

    if (!take_edit(run, job, trouble))
        return;
    if (run->stage == STAGE_CALLING && !job_is_run_by(job, run->owner.text))
        (void)mw_call_cancel(run->call);
    advance(run);
}

static void advance(struct run *run)
{
    struct ledger_edit edit = {run->ticket.id, decide_claim, on_decided, run, run->revision};

    if (run->is_editing || (run->stage == STAGE_CALLING && !run->needs_look))
        return;
    if (run->stage == STAGE_STORING)
        edit.decide = decide_outcome;
    if (run->stage == STAGE_CALLING) {
        edit.decide = decide_look;
        edit.done = on_looked;
    }
    run->needs_look = false;
    run->is_editing = true;
    run->edit_began = steady_s();
    ledger_edit(&edit);
}

static void renew(struct run *run)
{
    ticket_keep_alive(&run->ticket);
    run->renew_at = steady_s() + settings.job_lease_s / RENEWALS_PER_LEASE;
    run->needs_look = true; /* a notice may have been lost */
}

static void on_tick(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    struct run *run = timer->data;

    if (!link_is_up())
        return;
    if (steady_s() >= run->renew_at)
        renew(run);
    run->needs_look |= run->progress != NULL;
    advance(run);
}

static void take_ticket(struct ticket ticket)
{
    struct run *run = find(ticket.id);

    if (run != NULL && run->ticket.place == ticket.place) {
        ticket_release(&ticket); /* the receipt that we have is still good */
        return;
    }
    if (run != NULL || group_has_left()) {
        ticket_give_back(&ticket, run != NULL ? OTHER_TICKET_MS : 0);
        return;
    }
    run = zeroed(sizeof(*run));
    run->ticket = ticket;
    run->owner = token_create();
    run->renew_at = steady_s() + settings.job_lease_s / RENEWALS_PER_LEASE;
    set_weight(run, ticket.pool->heaviest);
    HASH_ADD_KEYPTR(hh, runs, run->ticket.id, strlen(run->ticket.id), run);
    ev_timer_init(&run->tick, on_tick, TICK_S, TICK_S);
    run->tick.data = run;
    ev_timer_start(mw_loop(), &run->tick);
    advance(run);
}

static void on_progress(void *context UNUSED, const struct mw_event *event)
{
    char *id = mw_event_data(event) ? text_of(mw_member(*mw_event_data(event), "job")) : NULL;
    struct run *run = id != NULL ? find(id) : NULL;

    if (run != NULL) {
        mw_event_free(run->progress);
        run->progress = mw_event_copy(event);
    }
    free(id);
}

bool runs_open(void)
{
    tickets_open(take_ticket);
    if (mw_service_subscribe_typed("mwpool/job/progress", on_progress, NULL, NULL) == MW_OK)
        return true;
    mw_boot_error("cannot subscribe: %s", mw_last_error());
    return false;
}

void runs_notice(const char *id)
{
    struct run *run = find(id);

    if (run != NULL) {
        run->needs_look = true;
        advance(run);
    }
}

void runs_renew(void)
{
    for (struct run *run = runs; run != NULL; run = run->hh.next)
        renew(run);
}

bool runs_are_pending(void)
{
    return runs != NULL;
}
