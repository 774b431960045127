/* job_wait.c: `mwpool job wait` shows how a job is getting on, and then how it ended. */
#include "cli/job.h"
#include "cli/progress.h"
#include "cli/view.h"
#include "wire/pack.h"

/* How long the store may keep each question, with and without a bar to draw. */
#define DRAWING_WAIT_MS 150
#define QUIET_WAIT_MS 60000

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

static struct mw_answer *ask(const struct remote *remote, struct span id, int wait_ms)
{
    const struct mw_client_call_options options = {
        .size = sizeof(options), .timeout_ms = (uint32_t)(wait_ms + WORKERS_TIMEOUT / MILLISECOND)};
    struct buf params = {0};

    pack_array(&params, 2);
    buf_append(&params, id.data, id.size);
    pack_int(&params, wait_ms);

    struct mw_answer *answer =
        mw_client_call(remote->client, "job.wait", params.data, params.size, &options);
    buf_release(&params);
    return answer;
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
    const int64_t deadline_ns =
        cli_has(invocation, "timeout") ? clock_now_ns() + remote->timeout_ns : NEVER;
    struct mw_answer *answer = NULL;
    struct progress bar;

    progress_start(&bar, -1);
    for (;;) {
        int wait_ms = bar.due_ns != NEVER ? DRAWING_WAIT_MS : QUIET_WAIT_MS;

        answer = ask(remote, id,
                     clock_poll_ms(MIN(deadline_ns, clock_now_ns() + wait_ms * MILLISECOND)));
        if (mw_answer_code(answer) != MW_OK || has_ended(answer_result_span(answer)) ||
            clock_now_ns() >= deadline_ns)
            break;
        if (bar.due_ns != NEVER)
            draw(&bar, answer_result_span(answer));
        mw_answer_free(answer);
    }
    progress_hide(&bar);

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
