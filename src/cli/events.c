/* events.c: `mwpool events` prints events as they are fired, and with --since those kept from
 * before.
 *
 * For the hand-over it subscribes, and has the store fire a mark. Every subscriber hears events in
 * the same order, so those before the mark are taken from the history and those after it live. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/remote.h"
#include "cli/timestamp.h"
#include "cli/view.h"
#include "wire/json_stream.h"
#include "wire/pack.h"

#define MARK_TAG "mwpool/history/mark"

struct follower {
    struct remote remote;
    const char *glob;
    uint32_t wanted; /* 0 for no end */
    uint64_t seen;
    enum exit_status status;

    double since;
    uint64_t cursor;
    char token[48]; /* of the mark that is awaited; until then live events are the history's */
    uint32_t subscription;
};

static bool wants_more(const struct follower *follower)
{
    return follower->status == STATUS_DONE &&
           (follower->wanted == 0 || follower->seen < follower->wanted);
}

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

/* For an event that JSON cannot hold. */
static enum exit_status print_refusal(struct span tag, const char *why, bool json)
{
    struct buf out = {0};

    if (json) {
        buf_printf(&out, "{\"missed\": 1");
        json_explain_gap(&out, tag, why, 0);
        buf_printf(&out, "}\n");
    } else {
        text_escape(&out, tag);
        (void)cli_fail(STATUS_DONE, "missed the event \"%s\", which %s", buf_text(&out), why);
        buf_clear(&out);
    }
    return view_print(&out);
}

static enum exit_status print_event(struct follower *follower, struct span tag, struct span data,
                                    double time)
{
    const bool json = follower->remote.json;
    struct json_writer writer = {.rest = data};
    struct buf out = {0};

    buf_printf(&out, "%s", json ? "{\"tag\": " : "");
    (json ? text_quote : text_escape)(&out, tag);
    buf_printf(&out, "%s", json ? ", \"data\": " : " ");

    const int outcome = json_writer_next(&writer, &out, SIZE_MAX);
    if (outcome == ERANGE) {
        buf_release(&out);
        return print_refusal(tag, writer.why, json);
    }
    out.failed |= outcome != 0;
    follower->seen++;
    if (json && time > 0)
        buf_printf(&out, ", \"time\": %.3f", time);
    buf_printf(&out, "%s\n", json ? "}" : "");
    return view_print(&out);
}

static enum exit_status report(enum mw_code code)
{
    if (code == MW_OK)
        return STATUS_DONE;
    if (code == MW_DISCONNECTED)
        return cli_fail(STATUS_NO_SERVER, "no server: %s", mw_client_error());
    return cli_fail(STATUS_FAILED, "%s: %s", mw_code_name(code), mw_client_error());
}

static void print_kept(struct follower *follower, struct span event)
{
    const uint64_t missed = member_uint(event, "missed");
    const bool json = follower->remote.json;

    if (member_value(event, "missed").size == 0) {
        follower->status = print_event(follower, member_text(event, "tag"),
                                       member_value(event, "data"), member_number(event, "time"));
    } else if (missed == 0 && !json) {
        cli_fail(STATUS_DONE, "event.missed: the store was down here, so events may be missing");
    } else {
        follower->status = print_gap(missed > 0 ? missed : MW_MISSED_UNKNOWN, json);
    }
}

static void replay(struct follower *follower, uint64_t through)
{
    for (bool more = true; more && wants_more(follower);) {
        struct buf params = {0}, page = {0};
        struct span event;

        pack_map(&params, 4);
        pack_key_text(&params, "glob", follower->glob);
        pack_key_double(&params, "since", follower->since);
        pack_key_uint(&params, "cursor", follower->cursor);
        pack_key_uint(&params, "through", through);
        follower->status =
            remote_call(&follower->remote, "event.history", buf_span(&params), &page);

        struct span rest = items_of(member_value(buf_span(&page), "events"));
        while (wants_more(follower) && read_value(&rest, &event))
            print_kept(follower, event);
        follower->cursor = member_uint(buf_span(&page), "cursor");
        more = member_is_true(buf_span(&page), "more");
        buf_release(&params);
        buf_release(&page);
    }
}

static void on_event(void *context, const struct mw_event *event)
{
    struct follower *follower = context;
    const uint64_t missed = mw_event_missed(event);
    const struct span data = event_data_span(event);

    if (missed > 0)
        follower->token[0] = '\0'; /* the mark may be among them */
    if (!wants_more(follower) || follower->token[0] != '\0' ||
        strcmp(mw_event_tag(event), MARK_TAG) == 0)
        return;
    follower->status = missed > 0 ? print_gap(missed, follower->remote.json)
                                  : print_event(follower, span_of(mw_event_tag(event)), data, 0);
}

static void on_mark(void *context, const struct mw_event *event)
{
    struct follower *follower = context;
    struct span data = event_data_span(event), token;

    if (read_str(&data, &token) && span_is(token, follower->token))
        follower->token[0] = '\0';
}

static uint32_t subscribe(struct follower *follower, const char *glob, mw_event_callback *callback)
{
    const struct remote *remote = &follower->remote;
    uint32_t subscription = 0;

    if (!wants_more(follower))
        return 0;

    enum mw_code code =
        mw_client_subscribe(remote->client, glob, callback, follower, &subscription);
    if (code == MW_OK)
        code = mw_client_confirm(remote->client, subscription,
                                 (uint32_t)(MIN(remote->timeout_ns, ROUTER_TIMEOUT) / MILLISECOND));
    follower->status = report(code);
    return subscription;
}

/* Live events wait in the client meanwhile, since no callback runs during a call. */
static void hand_over(struct follower *follower)
{
    struct buf params = {0}, result = {0};
    uint64_t through = 0;

    subscribe(follower, MARK_TAG, on_mark);
    if (!wants_more(follower))
        return;
    (void)snprintf(follower->token, sizeof(follower->token), "%d-%" PRId64, (int)getpid(),
                   clock_now_ns());
    pack_array(&params, 1);
    pack_text(&params, follower->token);
    follower->status = remote_call(&follower->remote, "event.mark", buf_span(&params), &result);

    struct span position = buf_span(&result);
    if (read_uint(&position, &through))
        replay(follower, through);
    buf_release(&params);
    buf_release(&result);
}

static void follow(struct follower *follower, int64_t deadline_ns)
{
    struct mw_client *client = follower->remote.client;

    for (mw_client_step(client); wants_more(follower) && clock_now_ns() < deadline_ns;
         mw_client_step(client)) {
        /* It says so once the server has gone. */
        enum mw_code code = mw_client_confirm(client, follower->subscription,
                                              (uint32_t)(ROUTER_TIMEOUT / MILLISECOND));
        struct pollfd watch = {mw_client_fd(client), mw_client_events(client), 0};
        int client_ms = mw_client_timeout(client), left_ms = clock_poll_ms(deadline_ns);

        follower->status = report(code);
        if (code == MW_OK &&
            poll(&watch, 1, client_ms >= 0 ? MIN(client_ms, left_ms) : left_ms) < 0 &&
            errno != EINTR)
            follower->status =
                cli_fail(STATUS_FAILED, "cannot wait for events: %s", strerror(errno));
    }
    if (wants_more(follower) && follower->wanted != 0)
        follower->status = cli_fail(
            STATUS_FAILED, "timeout: %" PRIu64 " of %" PRIu32 " events came in %s", follower->seen,
            follower->wanted, text_duration(follower->remote.timeout_ns).text);
}

static void run(struct follower *follower, const struct invocation *invocation)
{
    const int64_t deadline_ns = clock_now_ns() + follower->remote.timeout_ns;
    const bool replays = cli_has(invocation, "since");

    /* The bulk first, so that little piles up behind the subscription. */
    if (replays)
        replay(follower, INT64_MAX);
    follower->subscription = subscribe(follower, follower->glob, on_event);
    if (replays)
        hand_over(follower);
    if (wants_more(follower) && isatty(STDERR_FILENO))
        cli_fail(STATUS_DONE, "waiting for events that match %s", follower->glob);
    follow(follower, cli_has(invocation, "timeout") ? deadline_ns : NEVER);
}

static enum exit_status events(const struct invocation *invocation)
{
    const char *count = cli_value(invocation, "count");
    struct follower follower = {.glob =
                                    invocation->operand_count > 0 ? invocation->operands[0] : "*"};

    if (count != NULL &&
        (units_parse_count(count, &follower.wanted) != NULL || follower.wanted == 0))
        return cli_misuse(invocation, "--count %s: expected a whole number from 1 up", count);
    if (timestamp_option(invocation, "since", &follower.since) != STATUS_DONE)
        return STATUS_USAGE;
    follower.status = remote_open(&follower.remote, invocation, ROUTER_TIMEOUT);
    if (follower.status == STATUS_DONE)
        run(&follower, invocation);

    const enum exit_status status = follower.status;
    follower.status = STATUS_FAILED; /* closing delivers what is left, which is not wanted */
    remote_close(&follower.remote);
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
    .options =
        (const struct cli_option[]){
            {"count", "N", "exit after this many events", 'n'},
            {"since", "TIME",
             "first replay the kept events since then: 2h, or 2026-01-31T12:00:00Z"},
            {0}},
    .shared_options = cli_client_options,
    .run = events,
    .effect = EFFECT_LOOKS,
};
