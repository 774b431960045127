/* calls.c: turn each NATS request into a call, and its answer into one reply. Runs in the
 * bridge. */
#include "services/nats/calls.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/common/clock.h"
#include "services/common/util.h"
#include "services/jobs/jetstream/job_methods.h"
#include "services/nats/catalog.h"
#include "services/nats/group.h"
#include "services/nats/headers.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"

/* Half of the calls that a worker may have unanswered; the rest are for jobs. */
#define CALLS_MAX 8192
#define CALL_BYTES_MAX (256 * MIB)
#define METHOD_MAX 255
#define BACKLOG_S 0.5

static struct {
    TAILQ_HEAD(, call) list; /* oldest first */
    size_t count, bytes;
} calls = {.list = TAILQ_HEAD_INITIALIZER(calls.list)};

static struct body too_large(enum body_format format, size_t size)
{
    char message[160];

    (void)snprintf(message, sizeof(message),
                   "the reply takes %zu bytes, and the NATS server's max_payload leaves %zu", size,
                   link_max_payload());
    return old_body_of_error(format, MW_TOO_LARGE, true, message);
}

static void finish(struct call *call, struct body body)
{
    if (body.size > link_max_payload()) {
        free(body.data);
        body = too_large(call->format, body.size);
    }
    if (call->reply[0] != '\0')
        link_reply(call->reply, body);
    else
        free(body.data);
    TAILQ_REMOVE(&calls.list, call, entry);
    calls.count--;
    calls.bytes -= call->size;
    free(call);
}

static void return_encoded(struct call *call, msgpack_sbuffer *result)
{
    enum mw_code code = call->typed ? MW_OK : mw_service_spell_plainly(result);

    if (code == MW_OK)
        finish(call, body_of_result(call->format, result->data, result->size));
    else
        call_fail(call, code == MW_TOO_LARGE ? code : MW_HANDLER, true, "the result %s",
                  mw_last_error());
    msgpack_sbuffer_destroy(result);
}

void call_return(struct call *call, msgpack_object result)
{
    msgpack_sbuffer encoded = {0};

    encode(&encoded, result);
    return_encoded(call, &encoded);
}

void call_fail(struct call *call, enum mw_code code, bool started, const char *format, ...)
{
    char message[1024];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    for (size_t size = strlen(message); !mw_is_utf8(message, size);)
        message[--size] = '\0';
    finish(call, old_body_of_error(call->format, code, started, message));
}

static void pass_on(void *context, const struct mw_answer *answer)
{
    struct call *call = context;

    finish(call, body_of_answer(call->format, answer));
}

static void pass_on_allowed_methods(void *context, const struct mw_answer *answer)
{
    msgpack_sbuffer allowed = {0};

    if (mw_answer_result(answer) == NULL) {
        pass_on(context, answer);
        return;
    }
    catalog_encode_allowed(&allowed, *mw_answer_result(answer));
    return_encoded(context, &allowed);
}

static void start(struct call *call, const char *name, struct body params, msgpack_object kwargs,
                  msgpack_object meta)
{
    const struct method *method = catalog_method(name);
    const struct mw_service_call what = {
        .method = name,
        .params = mw_encoded(params.data, params.size),
        .kwargs = kwargs,
        .meta = meta,
        .timeout_ms = call->timeout_ms,
        .typed = call->typed,
    };

    if (starts_with(name, "job.") && kwargs.type != MSGPACK_OBJECT_NIL) {
        call_fail(call, MW_BAD_REQUEST, false, "%s takes no " HEADER_KWARGS, name);
        return;
    }
    if (starts_with(name, "job.")) {
        job_methods_serve(call, name, params, meta);
        return;
    }
    if (method != NULL) {
        call->pool = method->pool;
        call->weight = method->weight;
    }

    enum mw_code code = mw_service_call_start(
        &what, strcmp(name, "pool.methods") == 0 ? pass_on_allowed_methods : pass_on, call, NULL);
    if (code != MW_OK)
        call_fail(call, code, false, "%s", mw_last_error());
}

static void read_and_start(struct call *call, const char *method, natsMsg *message,
                           const struct headers *headers)
{
    struct mw_json_error why;
    struct body params;
    const char *data = natsMsg_GetData(message);
    const size_t first_size = headers->has_kwargs ? mw_service_value_size(data, call->size) : 0;
    const size_t size = first_size > 0 ? first_size : call->size;
    const msgpack_object kwargs =
        size < call->size ? mw_encoded(data + size, call->size - size) : mw_nil();
    enum mw_code code = body_read_params(call->format, data, size, &params, &why);

    if (code == MW_OK)
        start(call, method, params, kwargs, headers->meta);
    else
        call_fail(call, code, false, "%s", why.message);
    free(params.data);
}

static struct call *call_create(natsMsg *message, const struct headers *headers)
{
    const char *reply = natsMsg_GetReply(message);

    /* Subjects under "$" are the server's API, where a reply would be an order in our name. */
    if (reply == NULL || reply[0] == '$')
        reply = "";

    struct call *call = zeroed(sizeof(*call) + strlen(reply) + 1);
    memcpy(call->reply, reply, strlen(reply) + 1);
    call->format = headers->format;
    call->typed = headers->typed;
    call->timeout_ms = headers->timeout_ms;
    call->size = (size_t)natsMsg_GetDataLength(message);
    call->arrived_at = steady_s();
    call->pulse_at =
        headers->wants_pulses && reply[0] != '\0' ? call->arrived_at + clock_seconds(PULSE_NS) : 0;
    TAILQ_INSERT_TAIL(&calls.list, call, entry);
    calls.count++;
    calls.bytes += call->size;
    return call;
}

void calls_receive(natsMsg *message)
{
    const char *method = natsMsg_GetSubject(message) + strlen(settings.prefix) + 1;
    struct headers headers;
    const char *fault = headers_read(message, &headers);
    struct call *call = call_create(message, &headers);
    const char *denial = NULL;

    if (fault != NULL)
        call_fail(call, MW_BAD_REQUEST, false, "%s", fault);
    else if (strlen(method) > METHOD_MAX || !mw_is_utf8(method, strlen(method)))
        call_fail(call, MW_BAD_REQUEST, false, "a method's name is 1 to 255 bytes of UTF-8");
    else if ((denial = settings_denial(method)) != NULL)
        call_fail(call, MW_DENIED, false, "%s: %s", method, denial);
    else if (calls.count > CALLS_MAX || calls.bytes > CALL_BYTES_MAX)
        call_fail(call, MW_OVERLOADED, false, "this server has too many NATS calls unanswered");
    else
        read_and_start(call, method, message, &headers);
    headers_release(&headers);
    group_watch_closely();
}

bool calls_are_pending(void)
{
    return calls.count > 0;
}

/* A pool serves in order of arrival, so the calls that come after it is full are those that wait.
 */
void calls_review(void)
{
    const double now = steady_s();
    struct call *call;

    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next) {
        pool->call_load = 0;
        pool->has_backlog = false;
    }
    TAILQ_FOREACH (call, &calls.list, entry) {
        if (call->pulse_at != 0 && now >= call->pulse_at) {
            call->pulse_at = now + clock_seconds(PULSE_NS);
            link_publish(&(struct publication){.subject = call->reply});
        }
        if (call->pool == NULL)
            continue;
        call->pool->call_load += call->weight;
        if (call->pool->call_load > POOL_FULL && now - call->arrived_at > BACKLOG_S)
            call->pool->has_backlog = true;
    }
}
