/* lane_library.c: the lane through libmwpool, which reconnects by itself. There is only one. */
#include <mwpool/client.h>

#include "lane.h"
#include "run.h"

static struct lane *the_lane; /* NULL while it closes */

static void on_answer(void *context, const struct mw_answer *answer)
{
    struct span result;

    if (the_lane == NULL)
        return;
    run_read_clock();
    result.data = mw_answer_result_bytes(answer, &result.size);
    ledger_answer(the_lane, (uint32_t)(uintptr_t)context,
                  mw_answer_code(answer) != MW_OK ? answer : NULL, result);
}

static bool library_open(struct lane *lane)
{
    /* Its own deadline must not come before the ledger's, or it would hide a missing answer. */
    const struct mw_client_options options = {
        .size = sizeof(options),
        .timeout_ms = INT32_MAX,
        .fail_fast = true,
        .max_pending = 2 * IN_FLIGHT_MAX,
    };

    lane->client = mw_client_open(endpoint_format(&lane->target->endpoint).text, &options);
    if (lane->client == NULL || mw_client_attach(lane->client, run.loop) != MW_OK)
        run_abort(STATUS_USAGE, "cannot make a client: %s", mw_client_error());
    the_lane = lane;
    return true;
}

static void library_send(struct lane *lane, struct entry *entry)
{
    const struct span params = ledger_params(entry);
    const struct mw_client_call_options options = {
        .size = sizeof(options),
        .timeout_ms = (uint32_t)(entry->order.deadline_ns / MILLISECOND),
    };

    if (mw_client_start(lane->client, entry->order.method->name, params.data, params.size, &options,
                        on_answer, (void *)(uintptr_t)entry->serial, &entry->call) != MW_OK)
        run_abort(STATUS_USAGE, "cannot start a call: %s", mw_client_error());
}

static void library_cancel(struct lane *lane, const struct entry *entry)
{
    mw_client_cancel(lane->client, entry->call);
}

static void library_flush(struct lane *lane)
{
    mw_client_step(lane->client);
}

static void library_close(struct lane *lane)
{
    the_lane = NULL;
    mw_client_close(lane->client);
}

const struct transport transport_library = {
    "libmwpool", library_open, library_send, library_cancel, library_flush, library_close,
};
