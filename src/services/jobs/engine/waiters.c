/* waiters.c: hold job.wait requests until their job ends, their time is up or they are cancelled.
 */
#include "services/jobs/engine/waiters.h"

#include <ev.h>
#include <stdio.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "base/text.h"
#include "services/jobs/engine/arguments.h"
#include "services/jobs/engine/attempts.h"
#include "services/jobs/engine/engine.h"
#include "services/jobs/engine/replies.h"

/* It outlives its request for as long as a read for it is under way. */
struct waiter {
    struct mw_request *request; /* NULL once it has been answered */
    struct watch *watch;
    int64_t show_ns; /* the end of its own timeout_ms */
    int64_t fail_ns; /* the end of the driver's wait_limit_ms */
    bool is_reading, must_read_again, has_seen_job;
    ev_timer timer;
    LIST_ENTRY(waiter) entry;
    struct waiter *next_reader;
};

/* All who wait for one job. It goes with the last of them. They share one read at a time, so that
 * thousands cost the driver no more than one does. */
struct watch {
    LIST_HEAD(, waiter) waiters;
    struct waiter *readers;      /* of the read that is under way */
    struct waiter *next_readers; /* who came too late for that, which may tell them stale news */
    int64_t poll_ns;             /* when all look again */
    char id[JOB_ID_MAX + 1];
    UT_hash_handle hh;
};

static struct watch *watches; /* a table */

static struct watch *find_watch(const char *id)
{
    struct watch *watch;

    HASH_FIND_STR(watches, id, watch);
    return watch;
}

/* After its request has been answered. */
static void release(struct waiter *waiter)
{
    struct watch *watch = waiter->watch;

    waiter->request = NULL;
    ev_timer_stop(mw_loop(), &waiter->timer);
    if (waiter->is_reading)
        return;
    LIST_REMOVE(waiter, entry);
    free(waiter);
    if (LIST_EMPTY(&watch->waiters)) {
        HASH_DELETE(hh, watches, watch);
        free(watch);
    }
}

/* `visit` may release the waiter, and with the last of them the watch. */
static void visit_all(struct watch *watch, void (*visit)(struct waiter *, const struct job *),
                      const struct job *job)
{
    struct waiter *next = watch != NULL ? LIST_FIRST(&watch->waiters) : NULL;

    while (next != NULL) {
        struct waiter *waiter = next;

        next = LIST_NEXT(waiter, entry);
        if (waiter->request != NULL)
            visit(waiter, job);
    }
}

static void show(struct waiter *waiter, const struct job *job)
{
    if (reply_unless_found(waiter->request, waiter->watch->id, job, NULL))
        reply_job(waiter->request, job);
    release(waiter);
}

static void dismiss(struct waiter *waiter, const struct job *job UNUSED)
{
    if (!waiter->has_seen_job)
        return; /* its read will tell whether there is one */
    /* Not of the type "store", by which clients know trouble that a restart will not end. */
    MW_FAIL(waiter->request, .code = MW_UNAVAILABLE, .not_started = true, .type = "stopping",
            .message = "the server is stopping; the job is kept, and goes on");
    release(waiter);
}

static void wait_on(struct waiter *waiter, int64_t now_ns)
{
    struct watch *watch = waiter->watch;
    int64_t wake_ns = MIN(waiter->show_ns, waiter->fail_ns);

    if (watch->poll_ns <= now_ns)
        watch->poll_ns = now_ns + job_driver.poll_ms * MILLISECOND;
    if (job_driver.poll_ms > 0)
        wake_ns = MIN(wake_ns, watch->poll_ns);
    if (waiter->must_read_again)
        wake_ns = now_ns;
    if (wake_ns == NEVER)
        return;
    ev_timer_set(&waiter->timer, clock_seconds(wake_ns - now_ns), 0);
    ev_timer_start(mw_loop(), &waiter->timer);
}

/* Returns whether it has answered. A wait that polls rides out trouble, once it has seen its job.
 */
static bool answer_if_due(const struct waiter *waiter, const struct job *job,
                          const struct job_fault *fault, int64_t now_ns)
{
    if (fault != NULL && waiter->has_seen_job && job_driver.poll_ms > 0 &&
        now_ns < MIN(waiter->show_ns, waiter->fail_ns))
        return false;
    if (!reply_unless_found(waiter->request, waiter->watch->id, job, fault))
        return true;
    if (job_has_ended(job) || now_ns >= waiter->show_ns)
        reply_job(waiter->request, job);
    else if (now_ns >= waiter->fail_ns)
        reply_fault(waiter->request,
                    &(struct job_fault){MW_TIMEOUT, "the job has not ended yet; it goes on", true});
    else
        return false;
    return true;
}

static void take_read(struct waiter *waiter, const struct job *job, const struct job_fault *fault)
{
    const int64_t now_ns = clock_now_ns();

    waiter->is_reading = false;
    if (waiter->request == NULL || answer_if_due(waiter, job, fault, now_ns)) {
        release(waiter);
        return;
    }
    waiter->has_seen_job = true;
    if (engine_has_stopped() && attempt_find(waiter->watch->id) == NULL)
        dismiss(waiter, NULL);
    else
        wait_on(waiter, now_ns);
}

static void start_read(struct watch *watch);

/* Only a driver that answers later can have next readers, and it may be called from here. */
static void on_read(void *context, const struct job *job, const struct job_fault *fault)
{
    struct watch *watch = context;
    struct waiter *next = watch->readers;
    const bool has_next_readers = watch->next_readers != NULL; /* or the watch may go */

    watch->readers = NULL;
    while (next != NULL) {
        struct waiter *waiter = next;

        next = waiter->next_reader;
        take_read(waiter, job, fault);
    }
    if (has_next_readers)
        start_read(watch);
}

static void start_read(struct watch *watch)
{
    watch->readers = watch->next_readers;
    watch->next_readers = NULL;
    job_driver.read(watch->id, on_read, watch);
}

static void read_job(struct waiter *waiter, const struct job *job UNUSED)
{
    struct watch *watch = waiter->watch;

    waiter->must_read_again = waiter->is_reading;
    if (waiter->is_reading)
        return;
    waiter->is_reading = true;
    ev_timer_stop(mw_loop(), &waiter->timer);
    waiter->next_reader = watch->next_readers;
    watch->next_readers = waiter;
    if (watch->readers == NULL)
        start_read(watch);
}

static void on_timer(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    read_job(CONTAINER_OF(timer, struct waiter, timer), NULL);
}

static void on_cancel(void *waiter, struct mw_request *request)
{
    refuse(request, MW_CANCELLED, "the wait was cancelled; the job goes on");
    release(waiter);
}

/* A caller's own deadline is sooner than the method's, and the router enforces it. */
static int64_t fail_time_ns(struct mw_request *request, int64_t now_ns)
{
    const bool has_deadline =
        mw_info(request)->deadline_ns - now_ns < WAIT_TIMEOUT_MS * MILLISECOND - 60 * SECOND;

    return job_driver.wait_limit_ms > 0 && !has_deadline
               ? now_ns + job_driver.wait_limit_ms * MILLISECOND
               : NEVER;
}

void job_wait(struct mw_request *request)
{
    const int64_t now_ns = clock_now_ns();
    const char *id = NULL;
    int64_t timeout_ms = NEVER;

    if (!MW_ARGS(request, MW_ARG(id), MW_OPTIONAL(timeout_ms)) || !arguments_check_id(request, id))
        return;

    struct watch *watch = find_watch(id);
    if (watch == NULL) {
        watch = xcalloc(1, sizeof(*watch));
        text_copy(watch->id, sizeof(watch->id), span_of(id));
        HASH_ADD_STR(watches, id, watch);
    }

    struct waiter *waiter = xmalloc(sizeof(*waiter));
    *waiter = (struct waiter){request, watch, NEVER, fail_time_ns(request, now_ns)};
    if (timeout_ms <= WAIT_TIMEOUT_MS)
        waiter->show_ns = now_ns + MAX(timeout_ms, 0) * MILLISECOND;
    ev_init(&waiter->timer, on_timer);
    LIST_INSERT_HEAD(&watch->waiters, waiter, entry);
    mw_on_cancel(request, on_cancel, waiter);
    read_job(waiter, NULL);
}

void waiters_announce_end(const struct job *job)
{
    const char *state = job_state_name(job->state);
    char tag[32];

    (void)snprintf(tag, sizeof(tag), "mwpool/job/%s", state);
    mw_fire(tag,
            MW_MAP({mw_text("id"), mw_text(job->id)}, {mw_text("method"), mw_text(job->method)},
                   {mw_text("state"), mw_text(state)},
                   {mw_text("attempts"), mw_int(job->attempts)}));
    visit_all(find_watch(job->id), show, job);
}

void waiters_notice(const char *id)
{
    visit_all(find_watch(id), read_job, NULL);
}

void waiters_notice_all(void)
{
    struct watch *watch, *next;

    HASH_ITER (hh, watches, watch, next)
        visit_all(watch, read_job, NULL);
}

void waiters_dismiss(const char *id)
{
    if (attempt_find(id) == NULL)
        visit_all(find_watch(id), dismiss, NULL);
}

void waiters_dismiss_idle(void)
{
    struct watch *watch, *next;

    HASH_ITER (hh, watches, watch, next)
        waiters_dismiss(watch->id);
}
