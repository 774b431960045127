/* connection_jobs.c: the one connection whose requests are jobs. It submits each, waits for it, and
 * hands its outcome over as the answer. */
#include "connection.h"
#include "run.h"
#include "setup.h"
#include "wire/answer.h"
#include "wire/pack.h"
#include "wire/read.h"

static struct connection *the_conn; /* NULL while it closes */

static void ask(const char *method, struct buf *params, mw_answer_callback *callback, void *msgid)
{
    if (mw_client_start(the_conn->client, method, params->data, params->size, NULL, callback, msgid,
                        NULL) != MW_OK)
        run_abort(STATUS_USAGE, "cannot start a call: %s", mw_client_error());
    buf_release(params);
}

static void on_ended(void *msgid, const struct mw_answer *answer)
{
    if (the_conn == NULL)
        return;

    const struct span job = answer_result_span(answer);
    struct mw_answer *failure = NULL;

    if (mw_answer_code(answer) != MW_OK)
        failure = mw_answer_copy(answer);
    else if (!span_is(member_text(job, "state"), "done"))
        failure = answer_create(member_value(job, "error"), (struct span){0});
    run_read_clock();
    requests_answer(the_conn, (uint32_t)(uintptr_t)msgid, failure, member_value(job, "result"));
    mw_answer_free(failure);
}

static void on_submitted(void *msgid, const struct mw_answer *answer)
{
    const struct span id = answer_result_span(answer);
    struct buf params = {0};

    if (the_conn == NULL || mw_answer_code(answer) != MW_OK) {
        on_ended(msgid, answer);
        return;
    }
    pack_array(&params, 1);
    buf_append(&params, id.data, id.size);
    ask("job.wait", &params, on_ended, msgid);
}

static bool jobs_open(struct connection *conn)
{
    /* Its own deadline must not come before the runner's, or it would hide a missing answer. */
    const struct mw_client_options options = {.size = sizeof(options), .timeout_ms = INT32_MAX};

    conn->client = run_open_client(&setup.endpoints[LISTENER_CONTROL], &options);
    the_conn = conn;
    return true;
}

static void jobs_send(struct connection *conn UNUSED, struct request *request)
{
    const struct span arguments = requests_params(request);
    struct buf params = {0};

    pack_array(&params, 2);
    pack_text(&params, request->spec.method->name);
    buf_append(&params, arguments.data, arguments.size);
    ask("job.submit", &params, on_submitted, (void *)(uintptr_t)request->serial);
}

static void jobs_flush(struct connection *conn)
{
    mw_client_step(conn->client);
}

static void jobs_close(struct connection *conn)
{
    the_conn = NULL;
    mw_client_close(conn->client);
}

const struct connection_kind connection_jobs = {
    .name = "job",
    .open = jobs_open,
    .send = jobs_send,
    .flush = jobs_flush,
    .close = jobs_close,
};
