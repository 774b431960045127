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

#include "services/common/clock.h"
#include "services/common/util.h"
#include "services/common/values.h"
#include "services/nats/protocol.h"
#include "services/nats/relay.h"
#include "services/nats/subjects.h"

#define SILENCE_S 10.0
#define RESEND_S 0.1
/* A frozen server draws probes too. It may answer one long after, so they have their own subject.
 */
#define PROBE_S 1.0
#define PROBE_ENDING ".probe"
#define RESULT_HEAD "\201\246result"
#define ERROR_HEAD "\201\245error"

enum stage {
    STAGE_SENT,
    STAGE_PROBING,
    STAGE_RESTING,
};

struct pending {
    uint64_t msgid;
    char *subject, *meta;
    msgpack_sbuffer params; /* and then the kwargs, if it has any */
    bool has_kwargs;
    enum stage stage;
    double deadline; /* the caller's */
    double due;      /* the end of this stage */
    UT_hash_handle hh;
};

static struct pending *pendings;

static struct pending *find(uint64_t msgid)
{
    struct pending *pending;

    HASH_FIND(hh, pendings, &msgid, sizeof(msgid), pending);
    return pending;
}

static void destroy(struct pending *pending)
{
    HASH_DELETE(hh, pendings, pending);
    msgpack_sbuffer_destroy(&pending->params);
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
                   (int64_t)((pending->deadline - steady_s()) * 1000) + 1);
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
    char *reply = formatted("%s.%" PRIu64 "%s", relay.inbox, pending->msgid,
                            stage == STAGE_PROBING ? PROBE_ENDING : "");
    char *probe = formatted("%s." PROBE_METHOD, relay.prefix);
    natsMsg *message = NULL;
    natsStatus status = stage == STAGE_PROBING
                            ? natsMsg_Create(&message, probe, reply, NULL, 0)
                            : natsMsg_Create(&message, pending->subject, reply,
                                             pending->params.data, (int)pending->params.size);

    pending->stage = stage;
    pending->due = steady_s() + (stage == STAGE_PROBING ? PROBE_S : SILENCE_S);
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

void relay_call(uint64_t msgid, const char *method, msgpack_object params, msgpack_object options)
{
    const msgpack_object meta = mw_member(options, "meta");
    const msgpack_object kwargs = mw_member(options, "kwargs");
    struct pending *pending = zeroed(sizeof(*pending));

    pending->msgid = msgid;
    pending->subject = formatted("%s.%s", relay.prefix, method);
    pending->meta = meta.type == MSGPACK_OBJECT_MAP ? must(mw_json_from_object(&meta, 0)) : NULL;
    pending->deadline = steady_s() + (double)integer_of(mw_member(options, "timeout_ms")) / 1000;
    encode(&pending->params, params);
    pending->has_kwargs = kwargs.type != MSGPACK_OBJECT_NIL;
    if (pending->has_kwargs)
        encode(&pending->params, kwargs);
    HASH_ADD(hh, pendings, msgid, sizeof(pending->msgid), pending);
    if (subject_can_hold(method))
        enter(pending, STAGE_SENT);
    else
        fail(pending, MW_BAD_REQUEST, false, "this method's name cannot be part of a NATS subject");
}

void relay_forget(uint64_t msgid)
{
    struct pending *pending = find(msgid);

    if (pending != NULL)
        destroy(pending);
}

static bool has_head(const char *data, size_t size, const char *head)
{
    return size > strlen(head) && memcmp(data, head, strlen(head)) == 0;
}

static bool is_one_value(const char *data, size_t size)
{
    msgpack_unpacked value = {0};
    size_t end = 0;
    bool whole = msgpack_unpack_next(&value, data, size, &end) == MSGPACK_UNPACK_SUCCESS;

    msgpack_unpacked_destroy(&value);
    return whole && end == size;
}

/* {"result": X} becomes [1, msgid, nil, X], and {"error": X} becomes [1, msgid, X, nil]. */
static void answer(struct pending *pending, const char *data, size_t size)
{
    const uint64_t id = pending->msgid;
    const char head[] = {'\x94',          1,        '\xce', (char)(id >> 24), (char)(id >> 16),
                         (char)(id >> 8), (char)id, '\xc0'};
    const bool is_result = has_head(data, size, RESULT_HEAD);

    if ((!is_result && !has_head(data, size, ERROR_HEAD)) || !is_one_value(data, size)) {
        fail(pending, MW_DISCONNECTED, true, "what answered on that subject is not mwpool");
        return;
    }
    const size_t skipped = strlen(is_result ? RESULT_HEAD : ERROR_HEAD);
    relay_write(head, sizeof(head) - !is_result, data + skipped, size - skipped);
    relay_write("\xc0", !is_result, NULL, 0);
    destroy(pending);
}

void relay_take_reply(natsMsg *message)
{
    const char *msgid = natsMsg_GetSubject(message) + strlen(relay.inbox) + 1;
    char *ending = NULL;
    struct pending *pending = find(strtoull(msgid, &ending, 10));
    const size_t size = (size_t)natsMsg_GetDataLength(message);

    if (pending == NULL || pending->stage != (*ending != '\0' ? STAGE_PROBING : STAGE_SENT))
        return;
    if (natsMsg_IsNoResponders(message) && pending->stage == STAGE_SENT) {
        enter(pending, STAGE_PROBING);
    } else if (natsMsg_IsNoResponders(message)) {
        fail(pending, MW_DISCONNECTED, false, "NATS is there, but no server has this prefix");
    } else if (pending->stage == STAGE_PROBING) {
        pending->stage = STAGE_RESTING;
        pending->due = steady_s() + RESEND_S;
    } else if (size == 0) {
        pending->due = steady_s() + SILENCE_S;
    } else {
        answer(pending, natsMsg_GetData(message), size);
    }
}

void relay_tick(void)
{
    static double last_tick;
    const double now = steady_s();
    /* After a pause of our own, as by Ctrl-Z, the pulses have yet to be read. */
    const bool was_paused = last_tick != 0 && now - last_tick > PULSE_S;
    struct pending *pending, *next;

    last_tick = now;
    HASH_ITER (hh, pendings, pending, next) {
        if (was_paused && pending->stage == STAGE_SENT)
            pending->due = now + SILENCE_S;
        if (now < pending->due)
            continue;
        if (pending->stage == STAGE_SENT)
            fail(pending, MW_DISCONNECTED, true, "the server that took the call has gone silent");
        else if (now + RESEND_S >= pending->deadline)
            fail(pending, MW_OVERLOADED, false, "no server had room for the call");
        else
            enter(pending, STAGE_SENT);
    }
}
