/* job_reads.c: job.get, job.wait and job.list. Runs in the bridge. */
#include "nats/job_reads.h"

#include <ev.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

#include "common/clock.h"
#include "common/util.h"
#include "common/values.h"
#include "nats/errand.h"
#include "nats/group.h"
#include "nats/ledger.h"

/* Notices can be lost, so a waiter also looks by itself. */
#define LOOK_GAP_S 2.0
/* NATS does not say when a caller has gone. */
#define WAIT_DEFAULT_S 3600.0

enum {
    PAGE_DEFAULT = 100,
    PAGE_MAX = 1000,
    READS_PER_PAGE_MAX = 2000,
};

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
        ledger_edit(&(struct ledger_edit){errand->id, NULL, on_got, errand});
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
    ledger_edit(&(struct ledger_edit){waiter->errand.id, NULL, on_looked, waiter});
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

struct listing {
    struct errand errand;
    int state; /* or -1 for any */
    msgpack_object method;
    double since, until;
    int64_t limit, count, reads;
    msgpack_sbuffer page;
};

static bool matches(const struct listing *listing, const struct job *job)
{
    const double submitted = (double)job->submitted / 1000;

    return (listing->state < 0 || listing->state == (int)job->state) &&
           (listing->method.type == MSGPACK_OBJECT_NIL ||
            msgpack_object_equal(listing->method, job->method)) &&
           submitted >= listing->since && submitted < listing->until;
}

static void return_page(struct listing *listing, int64_t cursor)
{
    msgpack_sbuffer page = listing->page;
    msgpack_object *jobs = zeroed((size_t)listing->count * sizeof(*jobs));
    size_t offset = 0;

    for (int64_t i = 0; i < listing->count; i++)
        if (msgpack_unpack(page.data, page.size, &offset, listing->errand.zone, &jobs[i]) <= 0)
            abort(); /* we encoded it, so there is no memory */
    errand_return(&listing->errand,
                  MW_MAP({mw_text("jobs"), mw_array(jobs, (size_t)listing->count)},
                         {mw_text("cursor"), cursor != 0 ? mw_int(cursor) : mw_nil()}));
    msgpack_sbuffer_destroy(&page);
    free(jobs);
}

static void on_listed(void *context, const struct job *job, const char *trouble)
{
    struct listing *listing = context;
    struct job_view view;

    if (job == NULL) {
        msgpack_sbuffer_destroy(&listing->page);
        errand_fail(&listing->errand, MW_UNAVAILABLE, false, "%s", trouble);
        return;
    }
    if (job->revision == 0 || listing->count == listing->limit ||
        ++listing->reads > READS_PER_PAGE_MAX) {
        return_page(listing, job->revision);
        return;
    }
    if (matches(listing, job)) {
        encode(&listing->page, job_show(job, true, &view));
        listing->count++;
    }
    ledger_next(job->revision + 1, on_listed, listing);
}

static bool read_time(msgpack_object value, double *seconds)
{
    if (value.type == MSGPACK_OBJECT_FLOAT32 || value.type == MSGPACK_OBJECT_FLOAT64)
        *seconds = value.via.f64;
    else if (value.type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        *seconds = (double)value.via.u64;
    else
        return value.type == MSGPACK_OBJECT_NIL;
    return true;
}

static bool read_state(msgpack_object value, int *state)
{
    char *name = text_of(value);

    *state = -1;
    for (int each = 0; name != NULL && each < JOB_STATE_COUNT; each++)
        if (strcasecmp(name, job_state_name((enum job_state)each)) == 0)
            *state = each;
    free(name);
    return *state >= 0 || value.type == MSGPACK_OBJECT_NIL;
}

/* The filter is the one argument, or the arguments by name. */
static bool read_filter(struct errand *errand, const char *const *names, msgpack_object *values)
{
    msgpack_object filter = errand->params;

    if ((filter.type == MSGPACK_OBJECT_ARRAY ||
         mw_member(filter, "filter").type != MSGPACK_OBJECT_NIL) &&
        !errand_read(errand, errand->params, (const char *const[]){"filter", NULL}, &filter))
        return false;
    if (filter.type == MSGPACK_OBJECT_MAP || filter.type == MSGPACK_OBJECT_NIL)
        return errand_read(errand, filter, names, values);
    errand_fail(errand, MW_BAD_REQUEST, false, "the filter must be a map");
    return false;
}

void job_list(struct call *call, struct body params, msgpack_object meta)
{
    enum {
        STATE,
        METHOD,
        SINCE,
        UNTIL,
        LIMIT,
        CURSOR,
        OPTION_COUNT
    };
    static const char *const names[] = {"state", "method", "since", "until",
                                        "limit", "cursor", NULL};
    struct listing *listing = errand_create(sizeof(*listing), call, params, meta);
    struct errand *errand = &listing->errand;
    msgpack_object values[OPTION_COUNT];
    int64_t cursor = 1;

    listing->limit = PAGE_DEFAULT;
    listing->until = INFINITY;
    if (!read_filter(errand, names, values) ||
        !errand_number(errand, "limit", values[LIMIT], INT64_MAX, &listing->limit) ||
        !errand_number(errand, "cursor", values[CURSOR], INT64_MAX, &cursor))
        return;
    listing->method = values[METHOD];
    if (!read_state(values[STATE], &listing->state))
        errand_fail(errand, MW_BAD_REQUEST, false,
                    "state must be queued, running, done, failed or cancelled");
    else if (!read_time(values[SINCE], &listing->since) ||
             !read_time(values[UNTIL], &listing->until))
        errand_fail(errand, MW_BAD_REQUEST, false, "since and until are seconds since 1970");
    else if (listing->limit < 1 || listing->limit > PAGE_MAX)
        errand_fail(errand, MW_BAD_REQUEST, false, "limit must be from 1 to %d", PAGE_MAX);
    else
        ledger_next(MAX(cursor, 1), on_listed, listing);
}
