/* events.c: `mwpool events` prints events as they are fired. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/remote.h"
#include "cli/view.h"

static enum exit_status print_gap(uint64_t missed, bool json)
{
    struct buf out = {0};

    if (!json && missed == MW_MISSED_UNKNOWN)
        return cli_fail(STATUS_DONE, "the connection was lost, so events may have been missed");
    if (!json)
        return cli_fail(STATUS_DONE, "missed %" PRIu64 " events", missed);
    if (missed == MW_MISSED_UNKNOWN)
        buf_printf(&out, "{\"missed\": null}\n");
    else
        buf_printf(&out, "{\"missed\": %" PRIu64 "}\n", missed);
    return view_print(&out);
}

static enum exit_status print_event(const struct mw_event *event, bool json)
{
    struct buf out = {0};
    struct span data = {0};

    data.data = mw_event_data_bytes(event, &data.size);
    buf_printf(&out, "%s", json ? "{\"tag\": " : "");
    (json ? text_quote : text_escape)(&out, span_of(mw_event_tag(event)));
    buf_printf(&out, "%s", json ? ", \"data\": " : " ");
    view_json(&out, data);
    buf_printf(&out, "%s\n", json ? "}" : "");
    return view_print(&out);
}

static enum exit_status report(enum mw_code code)
{
    if (code == MW_DISCONNECTED)
        return cli_fail(STATUS_NO_SERVER, "no server: %s", mw_client_error());
    return cli_fail(STATUS_FAILED, "%s: %s", mw_code_name(code), mw_client_error());
}

/* `wanted` is 0 for no end. */
static enum exit_status follow(const struct remote *remote, uint32_t subscription, uint32_t wanted,
                               int64_t deadline_ns)
{
    enum exit_status status = STATUS_DONE;
    uint64_t seen = 0;

    while (status == STATUS_DONE && (wanted == 0 || seen < wanted)) {
        struct mw_event *event = NULL;
        int left_ms = clock_poll_ms(deadline_ns);

        if (left_ms == 0 && wanted == 0)
            break;
        if (left_ms == 0)
            return cli_fail(STATUS_FAILED, "timeout: %" PRIu64 " of %" PRIu32 " events came in %s",
                            seen, wanted, text_duration(remote->timeout_ns).text);

        enum mw_code code =
            mw_client_next_event(remote->client, subscription, (uint32_t)left_ms, &event);
        if (code == MW_TIMEOUT)
            continue;
        if (code != MW_OK)
            return report(code);

        uint64_t missed = mw_event_missed(event);
        status = missed > 0 ? print_gap(missed, remote->json) : print_event(event, remote->json);
        seen += missed == 0;
        mw_event_free(event);
    }
    return status;
}

static enum exit_status subscribe_and_follow(const struct remote *remote,
                                             const struct invocation *invocation, uint32_t wanted)
{
    const char *glob = invocation->operand_count > 0 ? invocation->operands[0] : "*";
    const int64_t deadline_ns = clock_now_ns() + remote->timeout_ns;
    uint32_t subscription = 0;
    enum mw_code code = mw_client_subscribe(remote->client, glob, NULL, NULL, &subscription);

    if (code == MW_OK)
        code = mw_client_confirm(remote->client, subscription,
                                 (uint32_t)(MIN(remote->timeout_ns, REMOTE_QUICK) / MILLISECOND));
    if (code != MW_OK)
        return report(code);
    if (isatty(STDERR_FILENO))
        cli_fail(STATUS_DONE, "waiting for events that match %s", glob);
    return follow(remote, subscription, wanted,
                  cli_has(invocation, "timeout") ? deadline_ns : NEVER);
}

static enum exit_status events(const struct invocation *invocation)
{
    const char *count = cli_value(invocation, "count");
    uint32_t wanted = 0;
    struct remote remote;

    if (count != NULL && (units_parse_count(count, &wanted) != NULL || wanted == 0))
        return cli_misuse(invocation, "--count %s: expected a whole number from 1 up", count);

    enum exit_status status = remote_open(&remote, invocation, REMOTE_QUICK);
    if (status == STATUS_DONE)
        status = subscribe_and_follow(&remote, invocation, wanted);
    remote_close(&remote);
    return status;
}

const struct command command_events = {
    .name = "events",
    .operands = "[GLOB]",
    .summary = "print events as they are fired",
    .details =
        "Prints each event's tag and data on one line, until it is interrupted, --timeout has\n"
        "passed or the server has gone. With --count, too few events in time is a failure.",
    .max_operands = 1,
    .options = (const struct cli_option[]){{"count", "N", "exit after this many events", 'n'}, {0}},
    .shared_options = cli_client_options,
    .run = events,
};
