/* connection_library.c: the one connection through libmwpool, which reconnects by itself. */
#include "connection.h"
#include "run.h"
#include "wire/answer.h"

static struct connection *the_conn; /* NULL while it closes */

static void on_answer(void *context, const struct mw_answer *answer)
{
    if (the_conn == NULL)
        return;
    run_read_clock();
    if (mw_answer_is_item(answer))
        requests_item(the_conn, (uint32_t)(uintptr_t)context, answer_result_span(answer));
    else
        requests_answer(the_conn, (uint32_t)(uintptr_t)context,
                        mw_answer_code(answer) != MW_OK ? answer : NULL,
                        answer_result_span(answer));
}

static bool library_open(struct connection *conn)
{
    /* Its own deadline must not come before the runner's, or it would hide a missing answer. */
    const struct mw_client_options options = {
        .size = sizeof(options),
        .timeout_ms = INT32_MAX,
        .fail_fast = true,
        .max_pending = 2 * IN_FLIGHT_MAX,
    };

    conn->client = run_open_client(&conn->target->settings.endpoint, &options);
    the_conn = conn;
    return true;
}

static void library_send(struct connection *conn, struct request *request)
{
    const struct span params = requests_params(request);
    const struct mw_client_call_options options = {
        .size = sizeof(options),
        .timeout_ms = (uint32_t)(request->spec.deadline_ns / MILLISECOND),
    };

    if ((request->spec.reader == READER_NONE ? mw_client_start : mw_client_stream)(
            conn->client, request->spec.method->name, params.data, params.size, &options, on_answer,
            (void *)(uintptr_t)request->serial, &request->call) != MW_OK)
        run_abort(STATUS_USAGE, "cannot start a call: %s", mw_client_error());
}

static void library_cancel(struct connection *conn, const struct request *request)
{
    mw_client_cancel(conn->client, request->call);
}

static void library_acknowledge(struct connection *conn, const struct request *request)
{
    mw_client_pause_stream(conn->client, request->call, false);
}

static void library_rest(struct connection *conn, const struct request *request)
{
    mw_client_pause_stream(conn->client, request->call, true);
}

static void library_flush(struct connection *conn)
{
    mw_client_step(conn->client);
}

static void library_close(struct connection *conn)
{
    the_conn = NULL;
    mw_client_close(conn->client);
}

const struct connection_kind connection_library = {
    "libmwpool",   library_open,  library_send,        library_cancel,
    library_flush, library_close, library_acknowledge, library_rest,
};
