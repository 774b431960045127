/* job_reads.c: job.get and job.wait. Runs in the bridge. */
#include "services/jobs/jetstream/job_reads.h"

#include <ev.h>
#include <math.h>
#include <sys/param.h>

#include "services/common/clock.h"
#include "services/common/util.h"
#include "services/jobs/jetstream/errand.h"
#include "services/jobs/jetstream/ledger.h"
#include "services/nats/group.h"

/* Notices can be lost, so a waiter also looks by itself. */
#define LOOK_GAP_S 2.0
/* NATS does not say when a caller has gone. */
#define WAIT_DEFAULT_S 3600.0

static void on_got(void *errand, const struct job *job, const char *trouble)
{
    if (errand_found(errand, job, trouble, false))
        errand_show(errand, job);
}

void job_get(struct call *call, struct body params, msgpack_object meta)
{
    struct errand *errand = errand_create(sizeof(*errand), call, params, meta);
    msgpack_object id;

    if (errand_read(errand, errand->params, (const char *const[]){"id", NULL}, &id) &&
        errand_take_id(errand, id))
        ledger_read(errand->id, on_got, errand);
}

struct waiter {
    struct errand errand;
    LIST_ENTRY(waiter) entry;
    double show_at; /* the end of its own timeout_ms */
    double fail_at; /* the call's deadline */
    bool is_looking, must_look_again, has_seen;
    ev_timer timer;
};

static LIST_HEAD(, waiter) waiters;

static void on_looked(void *context, const struct job *job, const char *trouble);

static void look(struct waiter *waiter)
{
    waiter->must_look_again = waiter->is_looking;
    if (waiter->is_looking)
        return;
    waiter->is_looking = true;
    ev_timer_stop(mw_loop(), &waiter->timer);
    ledger_read(waiter->errand.id, on_looked, waiter);
}

static void on_timer(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    look(timer->data);
}

static void end_wait(struct waiter *waiter, const struct job *job, const char *trouble)
{
    struct errand *errand = &waiter->errand;

    LIST_REMOVE(waiter, entry);
    if (job == NULL || job->revision == 0)
        (void)errand_found(errand, job, trouble, false);
    else if (job->state >= JOB_DONE || steady_s() >= waiter->show_at)
        errand_show(errand, job);
    else if (group_has_left())
        errand_fail(errand, MW_UNAVAILABLE, false, "this server is stopping; the job goes on");
    else
        errand_fail(errand, MW_TIMEOUT, true, "the job has not ended yet; it goes on");
}

/* Once the job has been seen, the wait rides out trouble with NATS. */
static void on_looked(void *context, const struct job *job, const char *trouble)
{
    struct waiter *waiter = context;
    const double left_s = MIN(waiter->show_at, waiter->fail_at) - steady_s();
    const bool is_open =
        job != NULL ? job->revision != 0 && job->state < JOB_DONE : waiter->has_seen;

    waiter->is_looking = false;
    waiter->has_seen = true;
    if (!is_open || left_s <= 0 || group_has_left()) {
        end_wait(waiter, job, trouble);
    } else if (waiter->must_look_again) {
        look(waiter);
    } else {
        ev_timer_set(&waiter->timer, MIN(left_s, LOOK_GAP_S), 0);
        ev_timer_start(mw_loop(), &waiter->timer);
    }
}

void job_wait(struct call *call, struct body params, msgpack_object meta)
{
    struct waiter *waiter = errand_create(sizeof(*waiter), call, params, meta);
    struct errand *errand = &waiter->errand;
    msgpack_object args[2];
    int64_t timeout_ms = -1;

    if (!errand_read(errand, errand->params, (const char *const[]){"id", "timeout_ms", NULL},
                     args) ||
        !errand_take_id(errand, args[0]) ||
        !errand_number(errand, "timeout_ms", args[1], INT64_MAX, &timeout_ms))
        return;
    waiter->show_at = timeout_ms >= 0 ? steady_s() + (double)timeout_ms / 1000 : INFINITY;
    waiter->fail_at =
        steady_s() + (call->timeout_ms > 0 ? (double)call->timeout_ms / 1000 : WAIT_DEFAULT_S);
    ev_init(&waiter->timer, on_timer);
    waiter->timer.data = waiter;
    LIST_INSERT_HEAD(&waiters, waiter, entry);
    look(waiter);
}

void job_reads_notice(const char *id)
{
    struct waiter *waiter;

    LIST_FOREACH (waiter, &waiters, entry)
        if (strcmp(waiter->errand.id, id) == 0)
            look(waiter);
}
