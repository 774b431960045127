/* job.c: `mwpool job` submits durable jobs, and looks after them. */
#include "cli/job.h"

#include <unistd.h>

#include "base/units.h"
#include "cli/params.h"
#include "cli/view.h"
#include "wire/pack.h"

struct action {
    const char *name;
    const char *operand; /* NULL if it takes none */
    const char *options; /* those of the command's own that it takes */
    enum exit_status (*run)(const struct invocation *invocation, const struct remote *remote);
};

static enum exit_status pack_milliseconds(const struct invocation *invocation, struct buf *out,
                                          const char *option, const char *key)
{
    const char *text = cli_value(invocation, option);
    int64_t duration_ns = 0;
    const char *problem = text != NULL ? units_parse_duration(text, &duration_ns) : NULL;

    if (problem != NULL)
        return cli_misuse(invocation, "--%s %s: %s", option, text, problem);
    pack_text(out, key);
    if (text != NULL)
        pack_int(out, duration_ns / MILLISECOND);
    else
        pack_nil(out);
    return STATUS_DONE;
}

static enum exit_status pack_options(const struct invocation *invocation, struct span kwargs,
                                     struct buf *out)
{
    const char *text = cli_value(invocation, "retries");
    uint32_t retries = 0;

    if (text != NULL && units_parse_count(text, &retries) != NULL)
        return cli_misuse(invocation, "--retries %s: expected a whole number", text);
    pack_map(out, 4 + (size_t)(kwargs.size > 0));
    if (kwargs.size > 0) {
        pack_text(out, "kwargs");
        buf_append(out, kwargs.data, kwargs.size);
    }
    pack_key_text(out, "id", cli_value(invocation, "id"));
    pack_key_uint(out, "retries", retries);

    enum exit_status status = pack_milliseconds(invocation, out, "delay", "delay_ms");
    return status == STATUS_DONE ? pack_milliseconds(invocation, out, "backoff", "backoff_ms")
                                 : status;
}

/* A script reads it back to name the job, so it is escaped only for a terminal. */
static void view_id(struct buf *out, struct span result)
{
    struct span id = span_of("");

    (void)read_str(&result, &id);
    if (isatty(STDOUT_FILENO))
        text_escape(out, id);
    else
        buf_append(out, id.data, id.size);
    buf_append(out, "\n", 1);
}

/* The answer of job.get, or NULL if there is no --id. job.submit gives only the id, and after it a
 * job that was there could not be told from one that has just run. */
static struct mw_answer *find_earlier(const struct invocation *invocation,
                                      const struct remote *remote)
{
    struct buf params = {0};

    if (!cli_has(invocation, "id"))
        return NULL;
    pack_array(&params, 1);
    pack_text(&params, cli_value(invocation, "id"));

    struct mw_answer *answer =
        mw_client_call(remote->client, "job.get", params.data, params.size, NULL);
    buf_release(&params);
    return answer;
}

/* It is a failure if the submit has named a job that will not run. */
static enum exit_status report_earlier(const char *id, const struct mw_answer *earlier)
{
    if (earlier == NULL || mw_answer_code(earlier) == MW_NOT_FOUND)
        return STATUS_DONE;
    if (mw_answer_code(earlier) != MW_OK)
        return cli_fail(STATUS_DONE, "cannot tell whether job %s existed, and may have ended: %s",
                        id, mw_answer_message(earlier));

    const struct span state = member_text(answer_result_span(earlier), "state");
    if (span_is(state, "failed") || span_is(state, "cancelled"))
        return cli_fail(STATUS_FAILED,
                        "job %s already exists, and %s %.*s; 'mwpool job retry' runs it again", id,
                        span_is(state, "failed") ? "has" : "was", (int)state.size, state.data);
    return cli_fail(STATUS_DONE, "job %s already exists, and is %.*s", id, (int)state.size,
                    state.data);
}

static enum exit_status send_job(const struct invocation *invocation, const struct remote *remote,
                                 struct span params)
{
    struct mw_answer *earlier = find_earlier(invocation, remote);
    struct buf id = {0};
    enum exit_status status = earlier != NULL && mw_answer_code(earlier) == MW_TIMEOUT
                                  ? remote_check(remote, earlier)
                                  : remote_call(remote, "job.submit", params, &id);

    if (status == STATUS_DONE) {
        const enum exit_status found = report_earlier(cli_value(invocation, "id"), earlier);

        if (cli_has(invocation, "wait"))
            status = job_wait(invocation, remote, buf_span(&id));
        else if ((status = remote_print_result(remote, buf_span(&id), view_id)) == STATUS_DONE)
            status = found;
    }
    mw_answer_free(earlier);
    buf_release(&id);
    return status;
}

static enum exit_status submit(const struct invocation *invocation, const struct remote *remote)
{
    struct buf params = {0}, kwargs = {0};

    pack_array(&params, 3);
    pack_text(&params, invocation->operands[1]);

    enum exit_status status = params_pack(invocation, remote, 2, &params, &kwargs);
    if (status == STATUS_DONE)
        status = pack_options(invocation, buf_span(&kwargs), &params);
    if (status == STATUS_DONE)
        status = send_job(invocation, remote, buf_span(&params));
    buf_release(&params);
    buf_release(&kwargs);
    return status;
}

/* get, cancel and retry are each one call, named as the action is. */
static enum exit_status show(const struct invocation *invocation, const struct remote *remote)
{
    struct buf method = {0}, params = {0}, job = {0};

    buf_printf(&method, "job.%s", invocation->operands[0]);
    pack_array(&params, 1);
    pack_text(&params, invocation->operands[1]);

    enum exit_status status = remote_call(remote, buf_text(&method), buf_span(&params), &job);
    if (status == STATUS_DONE)
        status = remote_print_json(remote, buf_span(&job));
    buf_release(&method);
    buf_release(&params);
    buf_release(&job);
    return status;
}

static enum exit_status wait_for_job(const struct invocation *invocation,
                                     const struct remote *remote)
{
    struct buf id = {0};

    pack_text(&id, invocation->operands[1]);

    enum exit_status status = job_wait(invocation, remote, buf_span(&id));
    buf_release(&id);
    return status;
}

static const struct action actions[] = {
    {"submit", "METHOD", "id delay retries backoff wait args", submit},
    {"get", "ID", "", show},
    {"wait", "ID", "", wait_for_job},
    {"list", NULL, "state method since until limit", job_list},
    {"cancel", "ID", "", show},
    {"retry", "ID", "", show},
};

static enum exit_status check_usage(const struct invocation *invocation,
                                    const struct action *action)
{
    const int wanted = action->operand != NULL ? 2 : 1;

    if (invocation->operand_count < wanted)
        return cli_misuse(invocation, "job %s needs its %s", action->name, action->operand);
    if (invocation->operand_count > wanted && action->run != submit)
        return cli_misuse(invocation, "job %s does not take \"%s\"", action->name,
                          invocation->operands[wanted]);
    for (const struct cli_option *option = invocation->command->options; option->name; option++) {
        if (cli_has(invocation, option->name) && strstr(action->options, option->name) == NULL)
            return cli_misuse(invocation, "job %s does not take --%s", action->name, option->name);
    }
    return STATUS_DONE;
}

static enum exit_status job(const struct invocation *invocation)
{
    const struct action *action = actions;
    struct remote remote;

    while (action < actions + COUNT_OF(actions) &&
           strcmp(action->name, invocation->operands[0]) != 0)
        action++;
    if (action == actions + COUNT_OF(actions))
        return cli_misuse(invocation, "\"%s\": expected submit, get, wait, list, cancel or retry",
                          invocation->operands[0]);

    enum exit_status status = check_usage(invocation, action);
    if (status != STATUS_DONE)
        return status;
    status = remote_open(&remote, invocation, WORKERS_TIMEOUT);
    if (status == STATUS_DONE)
        status = action->run(invocation, &remote);
    remote_close(&remote);
    return status;
}

const struct command command_job = {
    .name = "job",
    .operands =
        "submit METHOD [ARG | KEY=VALUE]... | get ID | wait ID | list | cancel ID | retry ID",
    .summary = "submit a durable job, or look after one",
    .details =
        "submit takes arguments as `call` does, and prints the job's id once that is on disk. It\n"
        "exits 1 if --id names a job that has failed or was cancelled, and so does wait, which\n"
        "prints the job's result and outlasts a restart of the server. A TIME is a duration\n"
        "before now, such as 2h, or a date and time such as 2026-01-31T12:00:00Z.",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .options =
        (const struct cli_option[]){
            {"id", "ID", "submit: name the job, so that to repeat the command is safe"},
            {"delay", "DURATION", "submit: start no sooner than this"},
            {"retries", "N", "submit: further attempts after a handler's error (default: 0)"},
            {"backoff", "DURATION", "submit: the pause before the first of them (default: 1s)"},
            {"wait", NULL, "submit: go on to wait for the result"},
            PARAMS_OPTION,
            {"state", "STATE", "list: only queued, running, done, failed or cancelled jobs"},
            {"method", "METHOD", "list: only this method's"},
            {"since", "TIME", "list: only those submitted since then"},
            {"until", "TIME", "list: only those submitted before then"},
            {"limit", "N", "list: the newest N (default: 100; 0 is all)"},
            {0}},
    .shared_options = cli_client_options,
    .run = job,
};
