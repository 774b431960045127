/* jobs.c: keep durable jobs in flight, and kill every process of the server, again and again. A job
 * that was acknowledged must end, and one that is not idempotent must never run twice. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#include "../descendants.h"
#include "../mix.h"
#include "../scenario.h"
#include "../server.h"
#include "../stats.h"
#include "../violations.h"
#include "build_config.h"
#include "wire/answer.h"
#include "wire/pack.h"
#include "wire/read.h"

#define LIFE (60 * MILLISECOND) /* of a server once it has ended a job, on average */
#define PATIENCE (30 * SECOND)  /* for the next job to end */

enum {
    SLOTS = 64,
    WORK_MICROSECONDS_MAX = 500,
    COUNTED_MAX = 1000000, /* with more, retention may have dropped some */
};

/* One job after another: submit, wait, check. What a kill cuts off is asked again. */
struct slot {
    uint64_t serial; /* 0 between jobs */
    uint32_t microseconds;
    int64_t begun_ns;
    bool acknowledged;
    bool asking;
};

static struct slot slots[SLOTS];
static struct mw_client *client;
static uint64_t kills, blocking_in_doubt;
static int64_t ended_ns; /* the last job */

static const struct method *method_of(uint64_t serial)
{
    static const struct method *const methods[] = {&method_work,  &method_again,
                                                   &method_defer, &method_defer_again,
                                                   &method_batch, &method_batch_again};

    return methods[serial % COUNT_OF(methods)];
}

static unsigned runs_of(uint64_t serial)
{
    return witness_slot(run.witness, serial)->hops[0].runs;
}

static void check_runs(uint64_t serial)
{
    if (!method_of(serial)->idempotent && runs_of(serial) > 1)
        violations_add(VIOLATION_RAN_TWICE, NULL, "job %" PRIu64 " (%s) ran %u times", serial,
                       method_of(serial)->name, runs_of(serial));
}

static void begin_job(struct slot *slot)
{
    *slot =
        (struct slot){++stats.sent, rng_below(&run.request_rng, WORK_MICROSECONDS_MAX), run.now_ns};
    if (slot->serial > WITNESS_SLOTS)
        check_runs(slot->serial - WITNESS_SLOTS);
    *witness_slot(run.witness, slot->serial) = (struct witness_slot){.serial = slot->serial};
}

static void count(const struct slot *slot, struct span error)
{
    const struct request request = {.spec.method = method_of(slot->serial),
                                    .serial = slot->serial,
                                    .sent_ns = slot->begun_ns,
                                    .intended_ns = slot->begun_ns};
    struct mw_answer *failure = error.size > 0 ? answer_create(error, (struct span){0}) : NULL;

    stats_add_answer(&request, failure);
    mw_answer_free(failure);
}

/* Kills in quick succession can take five servers from under one idempotent job. */
static bool may_be_lost(uint64_t serial, struct span job)
{
    return !method_of(serial)->idempotent || member_uint(job, "attempts") >= 5;
}

static void check_outcome(const struct slot *slot, struct span job)
{
    const uint64_t serial = slot->serial;
    const struct span error = member_value(job, "error"), code = member_text(error, "code");
    struct span result = member_value(job, "result");
    uint64_t echoed = 0;
    uint32_t length = 0;

    check_runs(serial);
    if (read_array(&result, &length)) {
        count(slot, (struct span){0});
        if (!read_uint(&result, &echoed) || echoed != serial || runs_of(serial) == 0)
            violations_add(VIOLATION_WRONG, NULL,
                           "job %" PRIu64 " has a result that is not its own", serial);
        return;
    }
    count(slot, error);
    blocking_in_doubt += method_of(serial) == &method_work;
    if (!span_is(code, "worker_lost") || !may_be_lost(serial, job))
        violations_add(VIOLATION_UNEXPLAINED, NULL, "job %" PRIu64 " (%s) failed with \"%.*s\"",
                       serial, method_of(serial)->name, (int)code.size, code.data);
    else if (blocking_in_doubt > kills * run.options.workers)
        violations_add(VIOLATION_UNEXPLAINED, NULL,
                       "more jobs are in doubt than the pool had slots");
}

static void on_answer(void *context, const struct mw_answer *answer)
{
    struct slot *slot = context;
    const enum mw_code code = mw_answer_code(answer);

    slot->asking = false;
    if (code == MW_OK && !slot->acknowledged) {
        slot->acknowledged = true;
    } else if (code == MW_OK) {
        check_outcome(slot, answer_result_span(answer));
        slot->serial = 0;
        ended_ns = clock_now_ns();
    } else if (run.stop_ns == NEVER || (code != MW_DISCONNECTED && code != MW_CANCELLED)) {
        violations_add(code == MW_NOT_FOUND ? VIOLATION_LOST_JOB : VIOLATION_UNEXPLAINED, NULL,
                       "job %" PRIu64 ": %s", slot->serial, mw_answer_message(answer));
    }
}

static void pack_submit(struct buf *out, const struct slot *slot, const char *id)
{
    pack_array(out, 3);
    pack_text(out, method_of(slot->serial)->name);
    if (method_of(slot->serial)->batches)
        pack_array(out, 1);
    pack_array(out, 4);
    pack_uint(out, slot->microseconds);
    pack_uint(out, slot->serial);
    pack_uint(out, 0);
    pack_text(out, "");
    pack_map(out, 1);
    pack_key_text(out, "id", id);
}

static void ask(struct slot *slot)
{
    struct buf params = {0};
    char id[32];

    (void)snprintf(id, sizeof(id), "%" PRIu64, slot->serial);
    if (slot->acknowledged) {
        pack_array(&params, 1);
        pack_text(&params, id);
    } else {
        pack_submit(&params, slot, id);
    }
    slot->asking = mw_client_start(client, slot->acknowledged ? "job.wait" : "job.submit",
                                   params.data, params.size, NULL, on_answer, slot, NULL) == MW_OK;
    buf_release(&params);
}

/* Returns whether any job is still to end. */
static bool turn(bool begins_jobs)
{
    bool busy = false;

    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        if (slot->serial == 0 && begins_jobs && !run_is_over())
            begin_job(slot);
        if (slot->serial != 0 && !slot->asking)
            ask(slot);
        busy |= slot->serial != 0;
    }
    run_turn();
    if (run.now_ns - ended_ns > PATIENCE)
        violations_add(VIOLATION_MISSING, NULL, "no job has ended for %d s",
                       (int)(PATIENCE / SECOND));
    return busy && violations_count() == 0;
}

static bool start(void)
{
    server_start();
    if (!server_await_ready())
        return false;
    client = run_open_client(&setup.endpoints[LISTENER_CONTROL], NULL);
    ended_ns = run.now_ns;
    return true;
}

static void stop(int signal_number)
{
    server_stop(signal_number);
    if (signal_number == SIGKILL) {
        descendants_kill_all();
        stats_add_fault("everything killed");
        kills++;
    }
    mw_client_close(client);
    client = NULL;
    server_await_exit();
}

/* One kill in eight comes at once, while the store is still recovering from the last. */
static void load_for_a_while(void)
{
    const int64_t began_ns = ended_ns;
    const bool at_once = rng_below(&run.event_rng, 8) == 0;

    while (!at_once && ended_ns == began_ns && turn(true))
        continue;
    for (int64_t end_ns = run_soon(at_once ? LIFE / 20 : LIFE); run.now_ns < end_ns && turn(true);)
        continue;
}

/* A job that had ended must not have gone, or run again, at a later kill. */
static void audit(void)
{
    struct mw_answer *answer = mw_client_call(client, "job.counts", NULL, 0, NULL);
    const uint64_t done = member_uint(answer_result_span(answer), "done");
    const uint64_t failed = member_uint(answer_result_span(answer), "failed");

    if (stats.sent <= COUNTED_MAX && (done != stats.succeeded || failed != stats.failed))
        violations_add(VIOLATION_LOST_JOB, NULL,
                       "the store has %" PRIu64 " jobs done and %" PRIu64 " failed, not %" PRIu64
                       " and %" PRIu64,
                       done, failed, stats.succeeded, stats.failed);
    mw_answer_free(answer);
    for (uint64_t serial = stats.sent; serial > 0 && stats.sent - serial < WITNESS_SLOTS; serial--)
        check_runs(serial);
}

static void drive(void)
{
#ifndef HAVE_SQLITE
    run_abort(STATUS_USAGE, "this build has no job store: it was configured without SQLite");
#endif
    run.options.concurrency = SLOTS; /* for the report */
    while (start() && (kills == 0 || !run_is_over())) {
        load_for_a_while();
        stop(SIGKILL);
    }
    while (client != NULL && turn(false))
        continue;
    if (client != NULL && violations_count() == 0)
        audit();
    stop(SIGTERM);
}

const struct scenario scenario_jobs = {
    .name = "jobs",
    .summary = "durable jobs, while every process is killed again and again",
    .drive = drive,
};
