/* relay_calls.c: carry each of the command's calls to some server, and give it exactly one answer.
 * Runs in mwpool-nats.
 *
 * When NATS says that nobody took a call, a probe tells servers that are all saturated, for which
 * the call waits, from no servers at all. */
#include <inttypes.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <uthash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "services/nats/protocol.h"
#include "services/nats/relay.h"
#include "services/nats/subjects.h"
#include "wire/read.h"
#include "wire/scan.h"

#define SILENCE_NS (10 * SECOND)
#define RESEND_NS (100 * MILLISECOND)
/* A frozen server draws probes too. It may answer one long after, so they have their own subject.
 */
#define PROBE_NS SECOND
#define PROBE_ENDING "-probe"

enum stage {
    STAGE_SENT,
    STAGE_PROBING,
    STAGE_RESTING,
};

struct pending {
    int64_t msgid;
    char *subject, *meta;
    struct buf params; /* and then the kwargs, if it has any */
    bool has_kwargs;
    enum stage stage;
    int64_t deadline_ns; /* the caller's */
    int64_t due_ns;      /* the end of this stage */
    UT_hash_handle hh;
};

static struct pending *pendings;

static struct pending *find(int64_t msgid)
{
    struct pending *pending;

    HASH_FIND(hh, pendings, &msgid, sizeof(msgid), pending);
    return pending;
}

static void destroy(struct pending *pending)
{
    HASH_DELETE(hh, pendings, pending);
    buf_release(&pending->params);
    free(pending->subject);
    free(pending->meta);
    free(pending);
}

static void fail(struct pending *pending, enum mw_code code, bool started, const char *message)
{
    relay_fail(pending->msgid, code, started, message);
    destroy(pending);
}

static natsStatus set_headers(natsMsg *message, const struct pending *pending)
{
    char timeout_ms[32];
    natsStatus status = natsMsgHeader_Set(message, HEADER_CONTENT_TYPE, "application/msgpack");

    (void)snprintf(timeout_ms, sizeof(timeout_ms), "%" PRId64,
                   (pending->deadline_ns - clock_now_ns()) / MILLISECOND + 1);
    if (status == NATS_OK)
        status = natsMsgHeader_Set(message, HEADER_TIMEOUT, timeout_ms);
    if (status == NATS_OK)
        status = natsMsgHeader_Set(message, HEADER_PULSE, "1");
    if (status == NATS_OK && pending->meta != NULL)
        status = natsMsgHeader_Set(message, HEADER_META, pending->meta);
    if (status == NATS_OK && pending->has_kwargs)
        status = natsMsgHeader_Set(message, HEADER_KWARGS, "1");
    return status;
}

static void enter(struct pending *pending, enum stage stage)
{
    char *reply = xasprintf("%s.%" PRId64 "%s", relay.inbox, pending->msgid,
                            stage == STAGE_PROBING ? PROBE_ENDING : "");
    char *probe = xasprintf("%s." PROBE_METHOD, relay.prefix);
    natsMsg *message = NULL;
    natsStatus status = stage == STAGE_PROBING
                            ? natsMsg_Create(&message, probe, reply, NULL, 0)
                            : natsMsg_Create(&message, pending->subject, reply,
                                             pending->params.data, (int)pending->params.size);

    pending->stage = stage;
    pending->due_ns = clock_now_ns() + (stage == STAGE_PROBING ? PROBE_NS : SILENCE_NS);
    if (status == NATS_OK && stage == STAGE_SENT)
        status = set_headers(message, pending);
    if (status == NATS_OK)
        status = natsConnection_PublishMsg(relay.connection, message);
    if (status == NATS_MAX_PAYLOAD)
        fail(pending, MW_TOO_LARGE, false, "the call is over the NATS server's max_payload");
    else if (status != NATS_OK)
        fail(pending, MW_DISCONNECTED, stage == STAGE_SENT, natsStatus_GetText(status));
    natsMsg_Destroy(message);
    free(probe);
    free(reply);
}

void relay_call(const struct message *call)
{
    struct pending *pending = xcalloc(1, sizeof(*pending));

    pending->msgid = call->msgid;
    pending->subject =
        xasprintf("%s.%.*s", relay.prefix, (int)call->method.size, call->method.data);
    if (call->meta.size > 0)
        pending->meta = mw_json_from_msgpack(call->meta.data, call->meta.size, 0);
    pending->deadline_ns = clock_now_ns() + call->timeout_ns;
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
        enter(pending, STAGE_SENT);
}

void relay_forget(int64_t msgid)
{
    struct pending *pending = find(msgid);

    if (pending != NULL)
        destroy(pending);
}

static void answer(struct pending *pending, struct span reply)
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
    destroy(pending);
}

void relay_take_reply(natsMsg *message)
{
    const char *msgid = natsMsg_GetSubject(message) + strlen(relay.inbox) + 1;
    char *ending = NULL;
    struct pending *pending = find(strtoll(msgid, &ending, 10));

    if (pending == NULL || pending->stage != (*ending != '\0' ? STAGE_PROBING : STAGE_SENT))
        return;
    if (natsMsg_IsNoResponders(message) && pending->stage == STAGE_SENT) {
        enter(pending, STAGE_PROBING);
    } else if (natsMsg_IsNoResponders(message)) {
        fail(pending, MW_DISCONNECTED, false, "NATS is there, but no server has this prefix");
    } else if (pending->stage == STAGE_PROBING) {
        pending->stage = STAGE_RESTING;
        pending->due_ns = clock_now_ns() + RESEND_NS;
    } else if (payload_of(message).size == 0) {
        pending->due_ns = clock_now_ns() + SILENCE_NS;
    } else {
        answer(pending, payload_of(message));
    }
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
        if (was_paused && pending->stage == STAGE_SENT)
            pending->due_ns = now_ns + SILENCE_NS;
        if (now_ns < pending->due_ns)
            continue;
        if (pending->stage == STAGE_SENT)
            fail(pending, MW_DISCONNECTED, true, "the server that took the call has gone silent");
        else if (now_ns + RESEND_NS >= pending->deadline_ns)
            fail(pending, MW_OVERLOADED, false, "no server had room for the call");
        else
            enter(pending, STAGE_SENT);
    }
}
