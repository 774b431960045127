/* relay_calls.c: carry each of the command's calls to some server, and give it exactly one answer.
 * Runs in mwpool-nats.
 *
 * A call is sent again only if it is known not to have run. Silence does not show that, and NATS
 * keeps silent about a call that no server took if anybody is watching its subject. So a call goes
 * only when some server has just been heard; otherwise probes go ahead of it. */
#include <inttypes.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <uthash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "services/nats/protocol.h"
#include "services/nats/relay.h"
#include "services/nats/relay_items.h"
#include "services/nats/subjects.h"
#include "wire/read.h"
#include "wire/scan.h"

#define SILENCE_NS (10 * SECOND)
#define RESEND_NS (100 * MILLISECOND)
#define HEARD_NS SECOND
#define PROBE_NS (250 * MILLISECOND) /* a frozen server draws probes too */

#define TOO_LARGE "the call is over the NATS server's max_payload"

enum stage {
    STAGE_LOOKING, /* a probe has gone to the call's subject */
    STAGE_SENT,
    STAGE_ASKING, /* nobody takes that subject, so is there any server at all? */
    STAGE_RESTING,
};

struct pending {
    int64_t msgid;
    char *subject, *meta;
    struct buf params; /* and then the kwargs, if it has any */
    bool has_kwargs, is_stream;
    struct relay_items items;
    enum stage stage;
    uint64_t step;       /* each message that it sends has the next, and so its own replies */
    int64_t heard_ns;    /* when NATS or a server last said anything of it */
    int64_t deadline_ns; /* the caller's; NEVER for a stream that has none */
    int64_t due_ns;      /* the end of this stage */
    UT_hash_handle hh;
};

static struct pending *pendings;
static int64_t server_heard_until_ns;
static int64_t last_sent_msgid;

static struct pending *find(int64_t msgid)
{
    struct pending *pending;

    HASH_FIND(hh, pendings, &msgid, sizeof(msgid), pending);
    return pending;
}

static void destroy(struct pending *pending)
{
    HASH_DELETE(hh, pendings, pending);
    relay_items_release(&pending->items);
    buf_release(&pending->params);
    free(pending->subject);
    free(pending->meta);
    free(pending);
}

static void fail(struct pending *pending, enum mw_code code, bool started, const char *message)
{
    relay_items_cancel(&pending->items);
    relay_fail(pending->msgid, code, started, message);
    destroy(pending);
}

static natsStatus set_headers(natsMsg *message, const struct pending *pending)
{
    char timeout_ms[32];
    natsStatus status = natsMsgHeader_Set(message, HEADER_CONTENT_TYPE, "application/msgpack");

    (void)snprintf(timeout_ms, sizeof(timeout_ms), "%" PRId64,
                   (pending->deadline_ns - clock_now_ns()) / MILLISECOND + 1);
    if (status == NATS_OK && pending->deadline_ns != NEVER)
        status = natsMsgHeader_Set(message, HEADER_TIMEOUT, timeout_ms);
    if (status == NATS_OK && pending->is_stream)
        status = natsMsgHeader_Set(message, HEADER_STREAM, "1");
    if (status == NATS_OK)
        status = natsMsgHeader_Set(message, HEADER_PULSE, "1");
    if (status == NATS_OK)
        status = natsMsgHeader_Set(message, HEADER_CANCEL, "1");
    if (status == NATS_OK)
        status = natsMsgHeader_Set(message, HEADER_RESEND, "1");
    if (status == NATS_OK && pending->meta != NULL)
        status = natsMsgHeader_Set(message, HEADER_META, pending->meta);
    if (status == NATS_OK && pending->has_kwargs)
        status = natsMsgHeader_Set(message, HEADER_KWARGS, "1");
    return status;
}

static natsStatus make_message(const struct pending *pending, natsMsg **message)
{
    const struct span data =
        pending->stage == STAGE_SENT ? buf_span(&pending->params) : (struct span){0};
    char *reply = xasprintf("%s.%" PRId64 "-%" PRIu64, relay.inbox, pending->msgid, pending->step);
    char *anybody = xasprintf("%s." PROBE_METHOD, relay.prefix);
    const natsStatus status =
        natsMsg_Create(message, pending->stage == STAGE_ASKING ? anybody : pending->subject, reply,
                       data.data, (int)data.size);

    free(anybody);
    free(reply);
    if (status != NATS_OK)
        return status;
    return pending->stage == STAGE_SENT
               ? set_headers(*message, pending)
               : natsMsgHeader_Set(*message, HEADER_CONTENT_TYPE, PROBE_TYPE);
}

static void enter(struct pending *pending, enum stage stage)
{
    const int64_t now_ns = clock_now_ns();
    natsMsg *message = NULL;

    pending->stage = stage;
    pending->step++;
    pending->due_ns =
        stage == STAGE_SENT
            ? now_ns + SILENCE_NS
            : MIN(now_ns + (stage == STAGE_RESTING ? RESEND_NS : PROBE_NS), pending->deadline_ns);
    if (stage == STAGE_RESTING)
        return;

    natsStatus status = make_message(pending, &message);
    if (status == NATS_OK)
        status = natsConnection_PublishMsg(relay.connection, message);
    natsMsg_Destroy(message);
    if (status == NATS_MAX_PAYLOAD)
        fail(pending, MW_TOO_LARGE, false, TOO_LARGE);
    else if (status != NATS_OK)
        fail(pending, MW_DISCONNECTED, stage == STAGE_SENT, natsStatus_GetText(status));
    else if (stage == STAGE_SENT)
        last_sent_msgid = pending->msgid;
}

static void proceed(struct pending *pending)
{
    enter(pending, clock_now_ns() < server_heard_until_ns ? STAGE_SENT : STAGE_LOOKING);
}

void relay_call(const struct message *call)
{
    struct pending *pending = xcalloc(1, sizeof(*pending));

    pending->msgid = call->msgid;
    pending->subject =
        xasprintf("%s.%.*s", relay.prefix, (int)call->method.size, call->method.data);
    if (call->meta.size > 0)
        pending->meta = mw_json_from_msgpack(call->meta.data, call->meta.size, 0);
    pending->heard_ns = clock_now_ns();
    pending->deadline_ns = call->timeout_ns > 0 ? pending->heard_ns + call->timeout_ns : NEVER;
    pending->is_stream = call->stream;
    buf_append(&pending->params, call->params.data, call->params.size);
    buf_append(&pending->params, call->kwargs.data, call->kwargs.size);
    pending->has_kwargs = call->kwargs.size > 0;
    HASH_ADD(hh, pendings, msgid, sizeof(pending->msgid), pending);
    if (pending->params.failed)
        fail(pending, MW_OVERLOADED, false, "out of memory");
    else if (call->meta.size > 0 && pending->meta == NULL)
        fail(pending, MW_BAD_REQUEST, false, mw_json_last_error());
    else if (!subject_can_hold(pending->subject))
        fail(pending, MW_BAD_REQUEST, false, "this method's name cannot be part of a NATS subject");
    else
        proceed(pending);
}

/* The last call that was sent is that message or came after it, and so has not been read. */
void relay_blame_last_call(void)
{
    if (HASH_COUNT(pendings) == 1 && pendings->msgid == last_sent_msgid &&
        pendings->items.count == 0)
        fail(pendings, MW_TOO_LARGE, false, TOO_LARGE);
}

void relay_ack(int64_t msgid, uint64_t taken)
{
    struct pending *pending = find(msgid);

    if (pending != NULL)
        relay_items_ack(&pending->items, taken);
}

/* Unless it has had an item to answer, its next pulse cancels it. */
void relay_forget(int64_t msgid)
{
    struct pending *pending = find(msgid);

    if (pending == NULL)
        return;
    relay_items_cancel(&pending->items);
    destroy(pending);
}

static void pass_answer_on(const struct pending *pending, struct span reply)
{
    const bool is_whole = scan_whole(reply, 0) == SCAN_DONE;
    struct span value;

    if (is_whole && read_member(reply, "result", &value))
        relay_answer(pending->msgid, (struct span){0}, value);
    else if (is_whole && read_member(reply, "error", &value))
        relay_answer(pending->msgid, value, (struct span){0});
    else
        relay_fail(pending->msgid, MW_DISCONNECTED, true,
                   "what answered on that subject is not mwpool");
}

static bool pass_message_on(void *context, struct span payload, bool is_last)
{
    const struct pending *pending = context;
    struct span item;

    if (is_last)
        pass_answer_on(pending, payload);
    else if (scan_whole(payload, 0) == SCAN_DONE && read_member(payload, "item", &item))
        relay_give_item(pending->msgid, item);
    else
        return false;
    return true;
}

/* A call's reply is a stream's that has no items. */
static void take_item_or_answer(struct pending *pending, natsMsg *message)
{
    const enum relay_items_outcome outcome =
        relay_items_take(&pending->items, message, pass_message_on, pending);

    pending->due_ns = clock_now_ns() + SILENCE_NS;
    if (outcome == ITEMS_ENDED)
        destroy(pending);
    else if (outcome == ITEMS_BROKEN)
        fail(pending, MW_DISCONNECTED, true, "the stream's messages cannot be read in order");
}

static void take_no_responders(struct pending *pending)
{
    server_heard_until_ns = 0;
    if (pending->stage == STAGE_ASKING)
        fail(pending, MW_DISCONNECTED, false, "NATS is there, but no server has this prefix");
    else
        enter(pending, STAGE_ASKING);
}

/* The calls that have waited for this go in the order in which they came. */
static void note_server(void)
{
    const int64_t now_ns = clock_now_ns();
    const bool is_news = now_ns >= server_heard_until_ns;
    struct pending *pending, *next;

    server_heard_until_ns = now_ns + HEARD_NS;
    if (!is_news)
        return;
    HASH_ITER (hh, pendings, pending, next)
        if (pending->stage == STAGE_LOOKING)
            enter(pending, STAGE_SENT);
}

void relay_take_reply(natsMsg *message)
{
    const char *token = natsMsg_GetSubject(message) + strlen(relay.inbox) + 1, *text = NULL;
    const bool is_resend = natsMsgHeader_Get(message, HEADER_RESEND, &text) == NATS_OK;
    const bool is_nobody = natsMsg_IsNoResponders(message);
    const bool is_pulse = payload_of(message).size == 0 && !is_resend && !is_nobody;
    char *rest = NULL;
    struct pending *pending = find(strtoll(token, &rest, 10));

    if (pending != NULL)
        pending->heard_ns = clock_now_ns();
    if (pending == NULL || *rest != '-' || strtoull(rest + 1, NULL, 10) != pending->step) {
        /* If this fails, the next pulse brings us here again. */
        if (pending == NULL && is_pulse && natsMsg_GetReply(message) != NULL)
            (void)natsConnection_Publish(relay.connection, natsMsg_GetReply(message), NULL, 0);
        else if (pending == NULL)
            relay_items_refuse(message);
    } else if (pending->items.count > 0 && (is_nobody || is_resend)) {
        return; /* whoever says so, a stream that has begun is never sent again */
    } else if (is_nobody) {
        take_no_responders(pending);
    } else if (is_resend || pending->stage == STAGE_ASKING) {
        enter(pending, STAGE_RESTING);
    } else if (pending->stage == STAGE_SENT && is_pulse) {
        pending->due_ns = clock_now_ns() + SILENCE_NS;
    } else if (pending->stage == STAGE_SENT) {
        take_item_or_answer(pending, message);
    }
    /* Pulses and items, which alone ask for a reply, come from a server that is stopping too. */
    if (!is_nobody && !is_pulse && natsMsg_GetReply(message) == NULL)
        note_server();
}

static void expire(struct pending *pending, int64_t now_ns)
{
    const bool is_late =
        now_ns + (pending->stage == STAGE_LOOKING ? 0 : RESEND_NS) >= pending->deadline_ns;

    if (pending->stage == STAGE_SENT)
        fail(pending, MW_DISCONNECTED, true, "the server that took the call has gone silent");
    else if (pending->stage == STAGE_LOOKING &&
             (is_late || now_ns - pending->heard_ns > SILENCE_NS))
        fail(pending, MW_DISCONNECTED, false, "NATS is there, but no server answers");
    else if (is_late)
        fail(pending, MW_OVERLOADED, false, "no server had room for the call");
    else
        proceed(pending);
}

void relay_tick(void)
{
    static int64_t last_tick_ns;
    const int64_t now_ns = clock_now_ns();
    /* After a pause of our own, as by Ctrl-Z, the pulses have yet to be read. */
    const bool was_paused = last_tick_ns != 0 && now_ns - last_tick_ns > PULSE_NS;
    struct pending *pending, *next;

    last_tick_ns = now_ns;
    HASH_ITER (hh, pendings, pending, next) {
        if (was_paused)
            pending->heard_ns = now_ns;
        if (was_paused && pending->stage == STAGE_SENT)
            pending->due_ns = now_ns + SILENCE_NS;
        if (was_paused)
            pending->items.gap_since_ns = now_ns;
        if (relay_items_have_gap(&pending->items, now_ns))
            fail(pending, MW_DISCONNECTED, true, "NATS has lost an item of the stream");
        else if (now_ns >= pending->due_ns)
            expire(pending, now_ns);
    }
}
