/* front.c: the one place where a call's access is checked, whatever its door. It then goes to a
 * built-in method or to a pool. */
#include "router/doors/front.h"

#include "build_config.h"
#include "router/builtin/builtin.h"

#define CARRIER_SLACK_BYTES (32 * MIB)

static void deny(const struct call *call, enum audience audience)
{
    const int size = (int)call->method.size;

    if (call->connection->access->closed)
        admit_refusal(call, MW_UNAVAILABLE, REMOVED_REFUSAL);
    else if (audience == AUDIENCE_NOBODY)
        admit_refusal(call, MW_DENIED, "%.*s " AUDIENCE_REFUSAL, size, call->method.data);
    else if (audience == AUDIENCE_ADMIN)
        admit_refusal(call, MW_DENIED,
                      "%.*s is served only on the control socket, or where `allow` names it", size,
                      call->method.data);
    else
        admit_refusal(call, MW_DENIED, "this listener's allow list does not name \"%.*s\"", size,
                      call->method.data);
}

static bool needs_missing_store(UNUSED struct span name)
{
#ifdef HAVE_SQLITE
    return false;
#else
    return (name.size > 4 && memcmp(name.data, "job.", 4) == 0) || span_is(name, "event.history") ||
           span_is(name, "event.mark");
#endif
}

/* A stream that is behind is no longer read. One of a service's connections cannot be left unread,
 * and nothing queues a built-in method. */
static bool is_swamped(const struct connection *connection)
{
    const struct connection *carrier = connection->carrier;

    return carrier != NULL && (connection->congested ||
                               carrier->unsent_bytes - carrier->event_bytes >
                                   connection->core->settings.max_message + CARRIER_SLACK_BYTES);
}

void front_take(const struct call *call)
{
    const struct connection *connection = call->connection;
    struct method *method = methods_find(connection, call->method);
    const bool is_for_job = call->class == CLASS_JOB || call->class == CLASS_RESERVE;
    const struct builtin *builtin =
        method == NULL && !is_for_job ? builtin_find(call->method) : NULL;
    const enum audience audience = builtin != NULL
                                       ? builtin_audience(builtin, connection->access, call->sender)
                                       : methods_audience(connection, method);

    if (connection->gone && !call->to.notification)
        admit_refusal(call, MW_CANCELLED, "the caller hung up");
    else if (!access_admits(connection->access, call->method, audience))
        deny(call, audience);
    else if (builtin != NULL && call->kwargs.size > 0)
        admit_refusal(call, MW_BAD_REQUEST, "%s " MIXED_ARGUMENTS_REFUSAL, builtin->name);
    else if (builtin != NULL && builtin->answers_at_length && is_swamped(connection))
        admit_refusal(call, MW_OVERLOADED, "earlier answers have yet to be read");
    else if (builtin != NULL)
        builtin->serve(call);
    else if (method == NULL && needs_missing_store(call->method))
        admit_refusal(call, MW_NOT_FOUND, "this build has no job store, which needs SQLite");
    else
        admit_call(call, method);
}
