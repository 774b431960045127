/* call.c: send a site's request to the router, and pass on what comes back. Runs in the gateway.
 * Owns the client's connection in the router. One call is open on it at a time, and to give up on
 * that is to close it; so any msgid will do. */
#include "services/gateway/site/call.h"

#include <stdlib.h>

#include "services/gateway/meta.h"
#include "services/gateway/site/describe.h"
#include "services/gateway/site/reply.h"
#include "services/gateway/site/tunnel.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "worker/door.h"

static void fail(struct site_request *request, enum mw_code code, bool started)
{
    const unsigned status = web_status_of(code, started);

    if (request->tunnel != NULL)
        tunnel_fail(request->tunnel, code);
    else if (status == HTTP_STATUS_SERVICE_UNAVAILABLE)
        reply_unavailable(request, code, started);
    else
        reply_give_up(request, status);
}

static void take_piece(struct site_request *request, struct span encoded, bool is_last)
{
    if (request->tunnel != NULL)
        tunnel_take_piece(request->tunnel, encoded, is_last);
    else
        reply_take(request, encoded, is_last);
}

static void take_answer(struct site_request *request, const struct message *answer)
{
    enum mw_code code = MW_HANDLER;

    request->is_calling = false;
    mw_connection_set_unsent(request->connection, 0); /* or the next request would not start */
    if (answer->error.size == 0) {
        take_piece(request, answer->result, true);
        return;
    }
    error_code_named(member_text(answer->error, "code"), &code);
    fail(request, code, member_is_true(answer->error, "started"));
}

static void on_receive(void *context, const struct message *message, uint64_t shared UNUSED)
{
    struct site_request *request = context;
    struct span item;
    int64_t msgid;

    if (!request->is_calling)
        return;
    if (message->kind == MESSAGE_ANSWER)
        take_answer(request, message);
    else if (message_read_item(message, &msgid, &item))
        take_piece(request, item, false);
    else if (request->tunnel != NULL)
        tunnel_take_ack(request->tunnel, message);
}

static void disconnect(struct site_request *request)
{
    mw_connection_close(request->connection);
    request->connection = NULL;
}

static void on_lost(void *context, const struct wire_error *error)
{
    struct site_request *request = context;
    const bool was_calling = request->is_calling;

    disconnect(request);
    request->is_calling = false;
    if (was_calling)
        fail(request, error->code, error->started);
}

static enum mw_code send_call(struct site_request *request)
{
    static const struct mw_connection_ops ops = {on_receive, on_lost};
    static struct buf params, meta;
    const struct mw_sender sender = {request->http.client.caller};
    struct web_request described;

    if (request->connection == NULL)
        request->connection = mw_connection_open(&ops, request);
    if (request->connection == NULL || !describe_request(request, &described))
        return MW_OVERLOADED;
    buf_clear(&params);
    web_pack_request(&params, &described);
    buf_clear(&meta);
    meta_pack(&meta, &request->http.head, 1);
    pack_str(&meta, span_of(WEB_META_KEY));
    pack_str(&meta, request_title(request));
    if (params.failed || meta.failed)
        return MW_OVERLOADED;

    const struct message call = {MESSAGE_REQUEST,
                                 0,
                                 span_of(settings.site.method),
                                 buf_span(&params),
                                 .typed = true,
                                 .stream = true,
                                 .meta = buf_span(&meta)};
    return mw_connection_send(request->connection, &sender, &call);
}

void call_start(struct site_request *request)
{
    const enum mw_code code = send_call(request);

    buf_release(&request->upload.bytes);
    client_hold(&request->http.client, request->http.head.text.size);
    request->is_calling = code == MW_OK;
    if (code != MW_OK)
        fail(request, code, false);
}

void call_release(struct site_request *request)
{
    disconnect(request);
    free(request->server_name);
}
