/* api_calls.c: the public functions that make calls. Runs in libmwpool. Checks all that the user
 * passes, because one malformed message would cost every call on the connection. */
#include "base/clock.h"
#include "base/text.h"
#include "base/versioned.h"
#include "client/handle.h"
#include "wire/pack.h"
#include "wire/scan.h"

/* A call on its way into the queue. */
struct request {
    struct message message;
    struct buf meta;
    int64_t now_ns;
    int64_t deadline_ns;
    bool has_own_timeout;
    struct core *core;
    struct call *call;
};

static int64_t client_timeout_ns(const struct mw_client *client, uint32_t timeout_ms)
{
    return timeout_ms > 0 ? timeout_ms * MILLISECOND : client->settings.timeout_ns;
}

static enum mw_code check_params(struct span params)
{
    enum mw_code code = message_check_params(params);

    if (code == MW_TOO_LARGE)
        return client_fail(code, "the parameters are nested too deeply");
    if (code != MW_OK)
        return client_fail(code, "the parameters must be one MessagePack array or map");
    return MW_OK;
}

static enum mw_code pack_meta(struct buf *out, const char *const *meta)
{
    size_t count = 0;

    while (meta[count] != NULL)
        count++;
    if (count % 2 != 0)
        return client_fail(MW_BAD_REQUEST, "the last key of meta has no value");
    pack_map(out, count / 2);
    for (size_t i = 0; i < count; i++)
        pack_text(out, meta[i]);
    if (out->failed)
        return client_fail(MW_OVERLOADED, "out of memory");
    if (out->size > META_MAX)
        return client_fail(MW_TOO_LARGE, "meta may take at most %d bytes", META_MAX);
    return MW_OK;
}

static enum mw_code add_kwargs(struct message *message, struct span kwargs)
{
    const enum scan_result result = kwargs.data != NULL ? scan_whole(kwargs, 2) : SCAN_MALFORMED;

    if (result == SCAN_TOO_DEEP)
        return client_fail(MW_TOO_LARGE, "the kwargs nest too deeply");
    if (result != SCAN_DONE)
        return client_fail(MW_BAD_REQUEST, "the kwargs must be exactly one MessagePack map");
    message->kwargs = kwargs;

    const char *problem = message_settle_arguments(&message->params, &message->kwargs);
    return problem != NULL ? client_fail(MW_BAD_REQUEST, "%s", problem) : MW_OK;
}

static enum mw_code prepare(struct request *request, const struct mw_client *client,
                            const char *method, struct span params,
                            const struct mw_client_call_options *options)
{
    struct mw_client_call_options given;
    const char *problem = VERSIONED_COPY(&given, options);
    struct message *message = &request->message;

    *request = (struct request){.now_ns = clock_now_ns()};
    if (problem != NULL)
        return client_fail(MW_BAD_REQUEST, "the call's options: %s", problem);
    request->deadline_ns = request->now_ns + client_timeout_ns(client, given.timeout_ms);
    request->has_own_timeout = given.timeout_ms > 0;
    message->method = span_of(method != NULL ? method : "");
    if (message->method.size == 0 || message->method.size > METHOD_NAME_MAX ||
        !text_is_utf8(message->method))
        return client_fail(MW_BAD_REQUEST, "a method's name must be 1 to %d bytes of UTF-8",
                           METHOD_NAME_MAX);
    message->params = params.data != NULL ? params : span_of("\x90");

    enum mw_code code = check_params(message->params);
    if (code == MW_OK && given.kwargs_size > 0)
        code = add_kwargs(message, (struct span){given.kwargs, given.kwargs_size});
    if (code == MW_OK && given.meta != NULL)
        code = pack_meta(&request->meta, given.meta);
    message->meta = buf_span(&request->meta);
    return code;
}

enum mw_code client_check_room(const struct core *core, size_t size)
{
    const struct client_settings *settings = core->connection.settings;
    const struct calls *calls = &core->calls;

    if (size > settings->max_message)
        return client_fail(MW_TOO_LARGE, "the call takes %zu bytes, and max_message is %zu", size,
                           settings->max_message);
    if (calls->count >= settings->max_pending)
        return client_fail(MW_OVERLOADED, "this client has its max_pending of %zu calls pending",
                           settings->max_pending);
    if (calls->count > 0 && calls->size + size > settings->max_pending_size)
        return client_fail(MW_OVERLOADED,
                           "this client's pending calls would pass max_pending_size, %zu bytes",
                           settings->max_pending_size);
    return MW_OK;
}

static enum mw_code enqueue(struct request *request, enum call_kind kind)
{
    struct core *core = request->core;
    size_t size = message_call_size(&request->message);
    enum mw_code code = client_check_room(core, size);

    if (code == MW_OVERLOADED) {
        /* Without a loop, nothing else would ever make room. */
        core_send_now(core, request->now_ns);
        code = client_check_room(core, size);
    }
    if (code != MW_OK)
        return code;
    request->call = calls_add(&core->calls, kind, &request->message, request->deadline_ns);
    return request->call != NULL ? MW_OK : client_fail(MW_OVERLOADED, "out of memory");
}

/* With MW_OK the request's core is locked, and its call queued. */
static enum mw_code submit(struct request *request, struct mw_client *client, enum call_kind kind,
                           const char *method, struct span params,
                           const struct mw_client_call_options *options)
{
    enum mw_code code = prepare(request, client, method, params, options);

    if (code == MW_OK)
        code = client_enter(client, &request->core);
    if (code == MW_OK && (code = enqueue(request, kind)) != MW_OK)
        client_leave(request->core);
    buf_release(&request->meta);
    return code;
}

static bool has_ended(UNUSED struct core *core, void *call)
{
    return ((struct call *)call)->state == CALL_ENDED;
}

static struct mw_answer *await(struct core *core, struct call *call, int64_t now_ns)
{
    core_send_now(core, now_ns);
    core_await(core, has_ended, call);
    return calls_finish(&core->calls, call);
}

struct mw_answer *mw_client_call(struct mw_client *client, const char *method, const void *params,
                                 size_t params_size, const struct mw_client_call_options *options)
{
    struct request request;
    enum mw_code code =
        submit(&request, client, CALL_AWAITED, method, (struct span){params, params_size}, options);

    if (code != MW_OK)
        return answer_failure(code, false, "%s", mw_client_error());

    struct mw_answer *answer = await(request.core, request.call, request.now_ns);
    client_leave(request.core);
    return answer;
}

enum mw_code mw_client_start(struct mw_client *client, const char *method, const void *params,
                             size_t params_size, const struct mw_client_call_options *options,
                             mw_answer_callback *callback, void *context, uint32_t *call)
{
    struct request request;

    if (callback == NULL)
        return client_fail(MW_BAD_REQUEST, "a call needs a callback; or use mw_client_notify");

    enum mw_code code = submit(&request, client, CALL_CALLBACK, method,
                               (struct span){params, params_size}, options);
    if (code != MW_OK)
        return code;
    request.call->callback = callback;
    request.call->context = context;
    if (call != NULL)
        *call = request.call->id;
    core_send_soon(request.core, request.now_ns);
    client_leave(request.core);
    return MW_OK;
}

enum mw_code mw_client_stream(struct mw_client *client, const char *method, const void *params,
                              size_t params_size, const struct mw_client_call_options *options,
                              mw_answer_callback *callback, void *context, uint32_t *stream)
{
    struct request request;

    if (callback == NULL && stream == NULL)
        return client_fail(MW_BAD_REQUEST, "a stream needs a callback, or a place for its id");

    enum mw_code code =
        submit(&request, client, CALL_STREAM, method, (struct span){params, params_size}, options);
    if (code != MW_OK)
        return code;
    request.call->open_ended = !request.has_own_timeout;
    if (readers_add(&request.core->readers, request.call, callback, context) == NULL)
        code = client_fail(MW_OVERLOADED, "out of memory");
    else if (stream != NULL)
        *stream = request.call->id;
    core_send_soon(request.core, request.now_ns);
    client_leave(request.core);
    return code;
}

void mw_client_cancel(struct mw_client *client, uint32_t call)
{
    struct core *core;

    if (client_enter(client, &core) != MW_OK)
        return;

    struct call *found = calls_find(&core->calls, call);
    if (found != NULL && (found->kind == CALL_CALLBACK || found->kind == CALL_STREAM)) {
        int64_t now_ns = clock_now_ns();

        calls_cancel(&core->calls, found, now_ns);
        core_send_soon(core, now_ns);
    }
    client_leave(core);
}

enum mw_code mw_client_notify(struct mw_client *client, const char *method, const void *params,
                              size_t params_size)
{
    struct request request;
    enum mw_code code = submit(&request, client, CALL_NOTIFICATION, method,
                               (struct span){params, params_size}, NULL);

    if (code != MW_OK)
        return code;
    core_send_soon(request.core, request.now_ns);
    client_leave(request.core);
    return MW_OK;
}

enum mw_code client_round_trip(struct core *core, int64_t timeout_ns, bool fail_fast)
{
    /* No call has msgid 0, so this does nothing. Even a refusal shows that it was read. */
    struct message nothing = {.method = span_of("pool.cancel"), .params = {"\x91\x00", 2}};
    int64_t now_ns = clock_now_ns();
    struct call *call = calls_add(&core->calls, CALL_AWAITED, &nothing, now_ns + timeout_ns);

    if (call == NULL)
        return client_fail(MW_OVERLOADED, "out of memory");
    call->fail_fast |= fail_fast;

    struct mw_answer *answer = await(core, call, now_ns);
    enum mw_code code = mw_answer_code(answer);
    if (code == MW_TIMEOUT || code == MW_DISCONNECTED || code == MW_CANCELLED)
        client_fail(code, "%s", mw_answer_message(answer));
    else
        code = MW_OK;
    mw_answer_free(answer);
    return code;
}

enum mw_code mw_client_flush(struct mw_client *client, uint32_t timeout_ms)
{
    struct core *core;
    enum mw_code code = client_enter(client, &core);

    if (code != MW_OK)
        return code;
    code = client_round_trip(core, client_timeout_ns(client, timeout_ms), false);
    if (code == MW_OK && core->calls.notification_lost)
        code = client_fail(MW_DISCONNECTED, "a notification or an event may not have reached %s",
                           client->settings.name.text);
    if (code == MW_DISCONNECTED)
        core->calls.notification_lost = false;
    client_leave(core);
    return code;
}
