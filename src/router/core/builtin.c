/* builtin.c: the methods that the router serves itself. They need no worker and no place in a
 * queue, so they answer however overloaded or wedged the pools are. */
#include "router/core/internal.h"
#include "wire/pack.h"
#include "wire/read.h"

enum audience {
    ANYONE,  /* whatever the listener's allow list says */
    ALLOWED, /* like a user's method */
    ADMIN,
};

struct builtin {
    const char *name;
    enum audience audience;
    void (*serve)(const struct call *call);
    const char *doc;
};

static const struct span encoded_nil = {"\xc0", 1};

bool builtin_argument(const struct call *call, uint32_t position, const char *name,
                      struct span *value)
{
    struct span rest = call->params;
    uint32_t count;

    if (!read_array(&rest, &count))
        return read_member(call->params, name, value);
    for (uint32_t i = 0; i < count && read_value(&rest, value); i++)
        if (i == position)
            return true;
    return false;
}

static void answer_bool(const struct call *call, bool value)
{
    admit_result(call, (struct span){value ? "\xc3" : "\xc2", 1});
}

static void answer_and_release(const struct call *call, struct buf *result)
{
    if (result->failed)
        admit_refusal(call, MW_OVERLOADED, "the router is out of memory");
    else
        admit_result(call, buf_span(result));
    buf_release(result);
}

static void serve_status(const struct call *call)
{
    struct buf result = {0};
    struct span value;
    bool histograms = builtin_argument(call, 0, "histograms", &value) && span_is(value, "\xc3");

    status_pack(call->client->core, histograms, &result);
    answer_and_release(call, &result);
}

static void serve_health(const struct call *call)
{
    struct buf result = {0};

    health_pack(call->client->core, &result);
    answer_and_release(call, &result);
}

static void serve_quarantine(const struct call *call)
{
    struct buf result = {0};

    quarantine_pack(call->client->core, &result);
    answer_and_release(call, &result);
}

static void serve_quarantine_clear(const struct call *call)
{
    struct buf result = {0};

    pack_uint(&result, quarantine_clear(call->client->core));
    answer_and_release(call, &result);
}

static void serve_cancel(const struct call *call)
{
    struct span value;
    uint64_t msgid;

    if (builtin_argument(call, 0, "msgid", &value) && read_uint(&value, &msgid) &&
        msgid <= UINT32_MAX)
        answer_bool(call, client_cancel(call->client, (int64_t)msgid, call->to.envelope));
    else
        admit_refusal(call, MW_BAD_REQUEST, "pool.cancel takes the msgid of a request");
}

/* Reads the first argument as a tag or a glob, or refuses the call. */
static bool take_tag(const struct call *call, const char *name, struct span *tag)
{
    const char *problem = "must be a string";
    struct span value;

    if (builtin_argument(call, 0, name, &value) && read_str(&value, tag))
        problem = events_check_tag(*tag);
    if (problem != NULL)
        admit_refusal(call, MW_BAD_REQUEST, "the %s %s", name, problem);
    return problem == NULL;
}

static void serve_fire(const struct call *call)
{
    struct span tag;
    struct span data;

    if (!take_tag(call, "tag", &tag))
        return;
    if (events_tag_is_reserved(tag)) {
        admit_refusal(call, MW_DENIED, "tags that start with \"mwpool/\" are reserved");
        return;
    }
    events_fire(call->client->core, tag,
                builtin_argument(call, 1, "data", &data) ? data : encoded_nil);
    answer_bool(call, true);
}

static void serve_subscribe(const struct call *call)
{
    struct span glob;

    if (!take_tag(call, "glob", &glob))
        return;
    const char *problem = events_subscribe(call, glob);
    if (problem == NULL)
        answer_bool(call, true);
    else
        admit_refusal(call, MW_TOO_LARGE, "%s", problem);
}

static void serve_unsubscribe(const struct call *call)
{
    struct span glob;

    if (!take_tag(call, "glob", &glob))
        return;
    events_unsubscribe(call, glob);
    answer_bool(call, true);
}

static void serve_methods(const struct call *call);

static const struct builtin builtins[] = {
    {"event.fire", ALLOWED, serve_fire, "Fire an event: [tag, data]."},
    {"event.subscribe", ALLOWED, serve_subscribe, "Receive the events that match: [glob]."},
    {"event.unsubscribe", ALLOWED, serve_unsubscribe, "End a subscription: [glob]."},
    {"pool.cancel", ANYONE, serve_cancel, "Cancel a request of this connection: [msgid]."},
    {"pool.health", ADMIN, serve_health, "Say whether every pool could serve a call now."},
    {"pool.incidents", ADMIN, admin_incidents, "List the incidents, or one: [id]."},
    {"pool.methods", ALLOWED, serve_methods, "List the methods that this connection may call."},
    {"pool.quarantine", ADMIN, serve_quarantine, "List the quarantined calls."},
    {"pool.quarantine_clear", ADMIN, serve_quarantine_clear, "End every quarantine."},
    {"pool.reload", ADMIN, admin_reload, "Read the settings and the code again."},
    {"pool.scale", ADMIN, admin_scale, "Set the workers: [n], [pool, n] or [pool, min, max]."},
    {"pool.stack", ADMIN, admin_stack, "Show a live worker's stack: [pid]."},
    {"pool.status", ADMIN, serve_status, "Describe the pools, their workers and their methods."},
    {"pool.stop", ADMIN, admin_stop, "Drain and stop the server."},
};

static bool may_call(const struct client *client, const struct builtin *builtin)
{
    return builtin->audience == ANYONE ||
           client_may_call(client, span_of(builtin->name), builtin->audience == ADMIN);
}

/* `method` is NULL for one that is built in. */
static void pack_method(struct buf *out, const char *name, const char *doc,
                        const struct method *method)
{
    pack_map(out, 7);
    pack_key_text(out, "name", name);
    pack_key_text(out, "pool", method != NULL ? method->pool->spec.name : NULL);
    pack_key_text(out, "doc", doc);
    pack_key_bool(out, "idempotent", method != NULL && method->spec.idempotent);
    pack_key_bool(out, "deferred", method != NULL && method->spec.deferred);
    pack_key_uint(out, "retries", method != NULL ? method->pool->spec.retries : 0);
    pack_key_uint(out, "slots", method != NULL ? background_slots(method) : 0);
}

static void serve_methods(const struct call *call)
{
    struct buf items = {0};
    struct buf result = {0};
    size_t count = 0;

    for (struct method *m = call->client->core->methods; m != NULL; m = m->hh.next) {
        if (m->pool != NULL && client_may_call(call->client, span_of(m->spec.name), false)) {
            pack_method(&items, m->spec.name, m->spec.doc, m);
            count++;
        }
    }
    for (size_t i = 0; i < COUNT_OF(builtins); i++) {
        if (may_call(call->client, &builtins[i])) {
            pack_method(&items, builtins[i].name, builtins[i].doc, NULL);
            count++;
        }
    }
    pack_array(&result, count);
    buf_append(&result, items.data, items.size);
    result.failed |= items.failed;
    buf_release(&items);
    answer_and_release(call, &result);
}

bool builtin_serve(const struct call *call)
{
    for (const struct builtin *b = builtins; b < builtins + COUNT_OF(builtins); b++) {
        if (!span_is(call->method, b->name))
            continue;
        if (call->kwargs.size > 0)
            admit_refusal(call, MW_BAD_REQUEST, "%s " MIXED_ARGUMENTS_REFUSAL, b->name);
        else if (may_call(call->client, b))
            b->serve(call);
        else if (b->audience == ADMIN)
            admit_refusal(call, MW_DENIED,
                          "%s is served only on the control socket, or where `allow` names it",
                          b->name);
        else
            admit_refusal(call, MW_DENIED, "this listener's allow list does not name \"%s\"",
                          b->name);
        return true;
    }
    return false;
}
