/* job_wait.c: `mwpool job wait` shows how a job is getting on, and then how it ended. The job
 * outlives its server, so the wait does too: it asks again after any error that may pass. */
#include <poll.h>
#include <unistd.h>

#include "cli/job.h"
#include "cli/progress.h"
#include "cli/view.h"
#include "wire/pack.h"

/* How long the store may keep each question, with and without a bar to draw. */
#define DRAWING_WAIT_NS (150 * MILLISECOND)
#define QUIET_WAIT_NS (60 * SECOND)

/* NATS does not say when a server has died with a question, so each is short, and soon given up. */
#define NATS_WAIT_NS (2 * SECOND)
#define NATS_PATIENCE_NS (3 * SECOND)

/* For the last answer to travel; and for the first, however short the wait is. */
#define GRACE_NS (250 * MILLISECOND)
#define FIRST_ANSWER_NS SECOND

#define PAUSE_MIN_NS (50 * MILLISECOND)
#define PAUSE_MAX_NS SECOND
#define OUTAGE_MAX_NS WORKERS_TIMEOUT /* of a wait with no --timeout */

struct wait {
    const struct invocation *invocation;
    const struct remote *remote;
    struct span id;
    struct progress bar;
    int64_t deadline_ns; /* or NEVER */
    int64_t heard_ns;    /* when a server last showed that it is in order, or stopping */
    int64_t pause_ns;    /* the last; 0 unless the last answer was an error */
    uint64_t asked;
    int64_t unanswered; /* questions in a row; a slow server gets longer each time */
};

static bool has_ended(struct span job)
{
    struct span state = member_text(job, "state");

    return !span_is(state, "queued") && !span_is(state, "running");
}

/* From a fraction, [done, total], {done, total} or {percent}; negative from anything else. */
static double share_of(struct span progress)
{
    struct span rest = progress, percent = member_value(progress, "percent");
    double done = member_number(progress, "done"), total = member_number(progress, "total");
    uint32_t count = 0;

    if (read_number(&percent, &done))
        total = 100;
    else if (read_number(&rest, &done))
        total = done <= 1 ? 1 : 0;
    else if (read_array(&rest, &count) && count == 2 && read_number(&rest, &done))
        (void)read_number(&rest, &total);
    return total > 0 && done / total >= 0 ? MIN(done / total, 1.0) : -1;
}

static void draw(struct progress *bar, struct span job)
{
    struct span progress = member_value(job, "progress");
    struct buf line = {0};

    if (share_of(progress) >= 0)
        progress_add_bar(&line, share_of(progress));
    text_escape(&line, member_text(job, "state"));
    buf_printf(&line, ", %s",
               text_duration((clock_now_ns() - bar->started_ns) / SECOND * SECOND).text);
    if (progress.size > 0 && !read_nil(&progress)) {
        buf_printf(&line, "  ");
        view_json(&line, progress);
    }
    progress_show(bar, buf_text(&line));
    buf_release(&line);
}

static int64_t answer_due_ns(const struct wait *wait, int64_t kept_until_ns)
{
    const int64_t due_ns =
        kept_until_ns +
        (wait->remote->is_nats ? NATS_PATIENCE_NS * (1 + wait->unanswered) : WORKERS_TIMEOUT);

    if (wait->deadline_ns == NEVER)
        return due_ns;
    return MIN(due_ns, MAX(wait->deadline_ns + GRACE_NS, wait->bar.started_ns + FIRST_ANSWER_NS));
}

static struct mw_answer *ask(struct wait *wait)
{
    const int64_t quiet_ns = wait->remote->is_nats ? NATS_WAIT_NS : QUIET_WAIT_NS;
    const int64_t kept_until_ns =
        MIN(wait->deadline_ns,
            clock_now_ns() + (wait->bar.due_ns != NEVER ? DRAWING_WAIT_NS : quiet_ns));
    const int timeout_ms = clock_poll_ms(answer_due_ns(wait, kept_until_ns));
    const struct mw_client_call_options options = {sizeof(options), (uint32_t)MAX(timeout_ms, 1)};
    struct buf params = {0};

    pack_array(&params, 2);
    buf_append(&params, wait->id.data, wait->id.size);
    pack_int(&params, clock_poll_ms(kept_until_ns));

    struct mw_answer *answer =
        mw_client_call(wait->remote->client, "job.wait", params.data, params.size, &options);
    wait->asked++;
    wait->unanswered = mw_answer_code(answer) == MW_TIMEOUT ? wait->unanswered + 1 : 0;
    buf_release(&params);
    return answer;
}

static bool is_store_fault(const struct mw_answer *error)
{
    return mw_answer_type(error) != NULL && strcmp(mw_answer_type(error), "store") == 0;
}

/* What is wrong from the start is more likely a damaged store, or a wrong endpoint, than a restart.
 * Whoever gives --timeout, or has just submitted, expects a server there. */
static bool may_pass(const struct wait *wait, const struct mw_answer *error)
{
    switch (mw_answer_code(error)) {
    case MW_DISCONNECTED:
        return wait->asked > 1 || !remote_is_unreachable(error) || wait->deadline_ns != NEVER ||
               cli_has(wait->invocation, "wait");
    case MW_UNAVAILABLE:
        return wait->asked > 1 || !is_store_fault(error);
    case MW_TIMEOUT:
    case MW_OVERLOADED:
    case MW_WORKER_LOST:
    case MW_CRASHED:
    case MW_WEDGED:
        return true;
    default:
        return false;
    }
}

/* These two return whether to ask again. */
static bool pause_after(struct wait *wait, const struct mw_answer *error)
{
    const int64_t now_ns = clock_now_ns();

    if (mw_answer_code(error) == MW_UNAVAILABLE && !is_store_fault(error))
        wait->heard_ns = now_ns;

    const int64_t end_ns =
        wait->deadline_ns != NEVER ? wait->deadline_ns : wait->heard_ns + OUTAGE_MAX_NS;
    if (!may_pass(wait, error) || now_ns >= end_ns)
        return false;
    progress_hide(&wait->bar);
    if (wait->pause_ns == 0 && isatty(STDERR_FILENO))
        cli_fail(STATUS_DONE, "%s; still waiting", mw_answer_message(error));
    wait->pause_ns = CLAMP(2 * wait->pause_ns, PAUSE_MIN_NS, PAUSE_MAX_NS);
    (void)poll(NULL, 0, clock_poll_ms(MIN(now_ns + wait->pause_ns, end_ns)));
    return true;
}

static bool show_progress(struct wait *wait, struct span job)
{
    wait->heard_ns = clock_now_ns();
    wait->pause_ns = 0;
    if (has_ended(job) || wait->heard_ns >= wait->deadline_ns)
        return false;
    if (wait->bar.due_ns != NEVER)
        draw(&wait->bar, job);
    return true;
}

static struct mw_answer *last_answer(struct wait *wait)
{
    for (;;) {
        struct mw_answer *answer = ask(wait);

        if (mw_answer_code(answer) == MW_OK ? !show_progress(wait, answer_result_span(answer))
                                            : !pause_after(wait, answer))
            return answer;
        mw_answer_free(answer);
    }
}

static enum exit_status report(const struct remote *remote, struct span job)
{
    const bool is_done = span_is(member_text(job, "state"), "done");

    if (remote->json || is_done) {
        const enum exit_status status =
            remote_print_json(remote, remote->json ? job : member_value(job, "result"));

        return is_done ? status : STATUS_FAILED;
    }

    struct mw_answer *failure = answer_create(member_value(job, "error"), NO_PARAMS);
    remote_check(remote, failure);
    mw_answer_free(failure);
    return STATUS_FAILED;
}

enum exit_status job_wait(const struct invocation *invocation, const struct remote *remote,
                          struct span id)
{
    struct wait wait = {invocation, remote, id, .deadline_ns = NEVER, .heard_ns = clock_now_ns()};

    if (cli_has(invocation, "timeout"))
        wait.deadline_ns = wait.heard_ns + remote->timeout_ns;
    progress_start(&wait.bar, -1);

    struct mw_answer *answer = last_answer(&wait);
    progress_hide(&wait.bar);

    enum exit_status status = remote_check(remote, answer);
    struct span name = span_of("");
    (void)read_str(&id, &name);
    if (status == STATUS_DONE && has_ended(answer_result_span(answer)))
        status = report(remote, answer_result_span(answer));
    else if (status == STATUS_DONE)
        status = cli_fail(STATUS_FAILED, "timeout: job %.*s has not ended in %s; it goes on",
                          (int)name.size, name.data, text_duration(remote->timeout_ns).text);
    else if (cli_has(invocation, "wait")) /* nothing else has told them its id */
        cli_fail(status, "job %.*s was submitted; only the wait for it has failed", (int)name.size,
                 name.data);
    mw_answer_free(answer);
    return status;
}
