/* rpc.c: turn a client's message into a call, and an answer into a message, for every transport:
 * MessagePack-RPC or, on an opaque listener, bytes in and bytes out. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "router/builtin/builtin.h"
#include "router/doors/rpc.h"
#include "wire/pack.h"
#include "wire/read.h"

void listener_init(struct listener *listener, const struct listener_spec *spec, struct span body)
{
    char *copy = xmemdup(body.data, body.size);

    *listener = (struct listener){
        .spec = *spec,
        .access = {spec->control, {copy, spec->allow_size}},
        .client_keys = {copy + spec->allow_size, spec->client_keys_size},
        .error_reply = {copy + spec->allow_size + spec->client_keys_size, spec->error_reply_size},
        .body = copy,
    };
    listener->access.hides_tracebacks = spec->hides_tracebacks;
    if (spec->site[0] != '\0')
        listener->access.site = listener->spec.site;
    if (spec->has_own_jobs)
        listener->access.own_service = listener->spec.service;
}

void listener_release(struct listener *listener)
{
    free(listener->body);
    explicit_bzero(listener, sizeof(*listener));
}

static struct call call_from(const struct arrival *arrival, int64_t msgid)
{
    return (struct call){
        .connection = arrival->connection,
        .to.msgid = msgid,
        .to.closing = arrival->is_last,
        .to.envelope = arrival->envelope,
        .sender = arrival->sender,
        .class = CLASS_OUTSIDE,
        .outside.caller = arrival->caller,
    };
}

static void take_opaque(const struct arrival *arrival)
{
    struct call call = call_from(arrival, NO_MSGID);
    struct buf params = {0};

    pack_array(&params, 1);
    pack_bin(&params, arrival->bytes);
    call.method = span_of(arrival->listener->spec.opaque_method);
    call.params = buf_span(&params);
    if (params.failed)
        admit_refusal(&call, MW_OVERLOADED, "the router is out of memory");
    else
        front_take(&call);
    buf_release(&params);
}

void rpc_take(const struct arrival *arrival)
{
    struct message message;

    if (listener_is_opaque(arrival->listener)) {
        take_opaque(arrival);
        return;
    }
    const char *problem = message_parse(arrival->bytes, &message);
    if (problem == NULL && message.kind == MESSAGE_ANSWER)
        problem = "this is an answer, and the server has asked nothing";

    struct call call =
        call_from(arrival, message.kind == MESSAGE_REQUEST ? message.msgid : NO_MSGID);
    if (problem != NULL) {
        admit_refusal(&call, MW_BAD_REQUEST, "%s", problem);
        return;
    }
    call.to.notification = message.kind == MESSAGE_NOTIFICATION;
    call.to.typed = message.typed;
    call.to.stream = message.stream;
    call.to.acks = message.acks;
    call.method = message.method;
    call.params = message.params;
    call.kwargs = message.kwargs;
    call.meta = message.meta;
    call.timeout_ns = message.timeout_ns;
    front_take(&call);
}

bool rpc_is_costly(struct span bytes)
{
    struct message message;

    return message_parse(bytes, &message) == NULL && builtin_is_costly(message.method);
}

void rpc_refuse(const struct arrival *arrival, enum mw_code code, const char *why)
{
    const struct call call = call_from(arrival, message_peek_msgid(arrival->bytes));

    admit_refusal(&call, code, "%s", why);
}

void rpc_refuse_unscanned(const struct arrival *arrival, enum scan_result result)
{
    const struct call call = call_from(arrival, message_peek_msgid(arrival->bytes));

    if (result == SCAN_TOO_LARGE)
        admit_refusal(&call, MW_TOO_LARGE, "the message is larger than %s (max_message)",
                      text_size(arrival->connection->core->settings.max_message).text);
    else if (result == SCAN_TOO_DEEP)
        admit_refusal(&call, MW_TOO_LARGE, "the message nests more than %d deep", SCAN_DEPTH_MAX);
    else if (result == SCAN_MORE)
        admit_refusal(&call, MW_BAD_REQUEST, "the message is cut short");
    else
        admit_refusal(&call, MW_BAD_REQUEST, "this is not one MessagePack-RPC message");
}

void rpc_take_framed(const struct arrival *arrival)
{
    enum scan_result result = SCAN_DONE;

    if (arrival->bytes.size > (arrival->listener->access.site != NULL
                                   ? SITE_MESSAGE_MAX
                                   : arrival->connection->core->settings.max_message))
        result = SCAN_TOO_LARGE;
    else if (!listener_is_opaque(arrival->listener))
        result = scan_whole(arrival->bytes, 0);
    if (result == SCAN_DONE)
        rpc_take(arrival);
    else
        rpc_refuse_unscanned(arrival, result);
}

static bool unwrap_opaque(const struct listener *listener, const struct reply_to *to, bool failed,
                          struct span *result)
{
    struct span encoded = *result;

    if (!failed && read_nil(&encoded))
        return false;
    if (!failed && (read_bin(&encoded, result) || read_str(&encoded, result)))
        return true;
    *result = to->error_reply.data != NULL ? to->error_reply : listener->error_reply;
    return result->size > 0;
}

bool rpc_pack_answer(struct buf *out, const struct listener *listener, const struct reply_to *to,
                     const struct wire_error *error, struct span *result)
{
    struct buf encoded = {0};

    if (listener_is_opaque(listener))
        return unwrap_opaque(listener, to, error != NULL, result);
    if (error == NULL) {
        message_pack_answer_head(out, to->msgid, NO_SPAN);
        return true;
    }
    *result = NO_SPAN;
    if (!listener->spec.text_errors) {
        message_pack_failure(out, to->msgid, error);
        return true;
    }
    error_pack_text(&encoded, error);
    message_pack_answer_head(out, to->msgid, buf_span(&encoded));
    pack_nil(out);
    out->failed |= encoded.failed;
    buf_release(&encoded);
    return true;
}
