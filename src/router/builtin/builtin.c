/* builtin.c: the methods that the router serves itself. They need no worker and no place in a
 * queue, so they answer however overloaded or wedged the pools are. */
#include "router/builtin/builtin.h"
#include "wire/pack.h"
#include "wire/read.h"

enum {
    PACKING_EFFORT = 10, /* of a byte */
};

static void answer_bool(const struct call *call, bool value)
{
    admit_result(call, (struct span){value ? "\xc3" : "\xc2", 1});
}

static void answer_and_release(const struct call *call, struct buf *result)
{
    call->connection->core->effort += result->size * PACKING_EFFORT;
    if (result->failed)
        admit_refusal(call, MW_OVERLOADED, "the router is out of memory");
    else
        admit_result(call, buf_span(result));
    buf_release(result);
}

static void serve_status(const struct call *call)
{
    struct buf result = {0};

    status_pack(call->connection->core, argument_is_true(call, 0, "histograms"), &result);
    answer_and_release(call, &result);
}

static void serve_health(const struct call *call)
{
    struct buf result = {0};

    health_pack(call->connection->core, &result);
    answer_and_release(call, &result);
}

static void serve_quarantine(const struct call *call)
{
    struct buf result = {0};

    quarantine_pack(call->connection->core, &result);
    answer_and_release(call, &result);
}

static void serve_quarantine_clear(const struct call *call)
{
    struct buf result = {0};

    pack_uint(&result, quarantine_clear(call->connection->core));
    answer_and_release(call, &result);
}

static bool find_number(const struct call *call, uint32_t position, const char *name,
                        uint64_t *number)
{
    struct span value;

    return argument_find(call, position, name, &value) && read_uint(&value, number);
}

static void end_request(const struct call *call,
                        bool (*end)(struct connection *, int64_t msgid, struct span envelope))
{
    uint64_t msgid;

    if (find_number(call, 0, "msgid", &msgid) && msgid <= UINT32_MAX)
        answer_bool(call, end(call->connection, (int64_t)msgid, call->to.envelope));
    else
        admit_refusal(call, MW_BAD_REQUEST, "%.*s takes the msgid of a request",
                      (int)call->method.size, call->method.data);
}

static void serve_cancel(const struct call *call)
{
    end_request(call, cancel_request);
}

static void serve_kill(const struct call *call)
{
    end_request(call, kill_request);
}

/* As a notification it is part of its stream, and is neither counted nor logged. */
static void serve_ack(const struct call *call)
{
    uint64_t msgid, count;

    if (!find_number(call, 0, "msgid", &msgid) || msgid > UINT32_MAX ||
        !find_number(call, 1, "count", &count)) {
        admit_refusal(call, MW_BAD_REQUEST, STREAM_ACK " takes a msgid and a count of items");
        return;
    }

    struct request *request =
        connection_find_request(call->connection, (int64_t)msgid, call->to.envelope);
    if (request != NULL)
        items_acknowledge(request, count);
    if (!call->to.notification)
        answer_bool(call, request != NULL);
}

/* An item for the handler. One for a request that has just ended is dropped. */
static void serve_item(const struct call *call)
{
    struct span item;
    uint64_t msgid;

    if (!call->to.notification || !find_number(call, 0, "msgid", &msgid) || msgid > UINT32_MAX ||
        !argument_find(call, 1, "item", &item)) {
        admit_refusal(call, MW_BAD_REQUEST,
                      STREAM_ITEM " is a notification that takes a msgid and an item");
        return;
    }

    struct request *request =
        connection_find_request(call->connection, (int64_t)msgid, call->to.envelope);
    const enum mw_code code = request != NULL ? items_pass_in(request, item) : MW_OK;
    if (code != MW_OK)
        answer_error(request, code,
                     code == MW_OVERLOADED ? "its worker has too many items unread"
                                           : "the caller sent an item outside its window");
}

/* Reads the first argument as a tag or a glob, or refuses the call. */
static bool take_tag(const struct call *call, const char *name, struct span *tag)
{
    const char *problem = "must be a string";
    struct span value;

    if (argument_find(call, 0, name, &value) && read_str(&value, tag))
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
    events_fire(call->connection->core, tag,
                argument_find(call, 1, "data", &data) ? data : ENCODED_NIL);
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

/* Anyone may ask, so it tells nothing of a method that the asker may not call. */
static void serve_is_command(const struct call *call)
{
    const struct connection *connection = call->connection;
    struct span value;
    struct span name;

    if (!argument_find(call, 0, "method", &value) || !read_str(&value, &name) ||
        name.size > METHOD_NAME_MAX) {
        admit_refusal(call, MW_BAD_REQUEST, "pool.is_command takes the name of a method");
    } else if (!connection->core->routed) {
        admit_refusal(call, MW_UNAVAILABLE, "the server is starting, and has no methods yet");
    } else {
        const struct method *method = methods_find(connection, name);

        answer_bool(call, method != NULL && method->spec.is_command &&
                              access_admits(connection->access, name, AUDIENCE_LISTED));
    }
}

static void serve_methods(const struct call *call);

static const struct builtin builtins[] = {
    {"event.fire", AUDIENCE_LISTED, serve_fire, "Fire an event: [tag, data]."},
    {"event.subscribe", AUDIENCE_LISTED, serve_subscribe, "Receive the events that match: [glob].",
     true},
    {"event.unsubscribe", AUDIENCE_LISTED, serve_unsubscribe, "End a subscription: [glob].", true},
    {"pool.cancel", AUDIENCE_ANYONE, serve_cancel, "Cancel a request of this connection: [msgid].",
     true, .serves_sites = true},
    {"pool.health", AUDIENCE_ADMIN, serve_health, "Say whether calls would be served, or why not."},
    {"pool.incidents", AUDIENCE_ADMIN, admin_incidents, "List the incidents, or one: [id].",
     .answers_at_length = true},
    {"pool.is_command", AUDIENCE_ANYONE, serve_is_command,
     "Say whether a method runs a command: [method]."},
    {"pool.kill", AUDIENCE_ADMIN, serve_kill,
     "Cancel a request of this connection, and kill its worker: [msgid].", true},
    {"pool.methods", AUDIENCE_LISTED, serve_methods,
     "List the methods that this connection may call: [schemas].", .answers_at_length = true},
    {"pool.quarantine", AUDIENCE_ADMIN, serve_quarantine, "List the quarantined calls.",
     .answers_at_length = true},
    {"pool.quarantine_clear", AUDIENCE_ADMIN, serve_quarantine_clear, "End every quarantine."},
    {"pool.reload", AUDIENCE_ADMIN, admin_reload, "Read the settings and the code again."},
    {"pool.scale", AUDIENCE_ADMIN, admin_scale,
     "Set the workers: [n], [pool, n] or [pool, min, max]."},
    {"pool.stack", AUDIENCE_ADMIN, admin_stack, "Show a live worker's stack: [pid]."},
    {"pool.status", AUDIENCE_ADMIN, serve_status,
     "Describe the pools, their workers and their methods.", .answers_at_length = true},
    {"pool.stop", AUDIENCE_ADMIN, admin_stop, "Drain and stop the server."},
    {STREAM_ACK, AUDIENCE_ANYONE, serve_ack,
     "Say how many of a stream's items have been read: [msgid, count].", true,
     .serves_sites = true},
    {STREAM_ITEM, AUDIENCE_ANYONE, serve_item,
     "Send an item to a request's handler: [msgid, item].", true, .serves_sites = true},
};

const struct builtin *builtin_find(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(builtins); i++)
        if (span_is(name, builtins[i].name))
            return &builtins[i];
    return NULL;
}

bool builtin_is_costly(struct span name)
{
    const struct builtin *builtin = builtin_find(name);

    return builtin != NULL && (builtin->answers_at_length || builtin->serve == serve_fire);
}

enum audience builtin_audience(const struct builtin *builtin, const struct access *access,
                               enum sender sender)
{
    if (access->site != NULL ? !builtin->serves_sites : builtin->serve == serve_item)
        return AUDIENCE_NOBODY;
    if (sender == SENDER_RELAYED && builtin->acts_on_connection)
        return AUDIENCE_NOBODY;
    /* A service must know what its callers may call, even if they may not ask. */
    if (sender == SENDER_COMPOSED && builtin->serve == serve_methods)
        return AUDIENCE_ANYONE;
    if (sender == SENDER_COMPOSED && builtin->audience == AUDIENCE_ADMIN)
        return AUDIENCE_LISTED;
    return builtin->audience;
}

/* `method` is NULL for one that is built in. */
static void pack_method(struct buf *out, const char *name, const char *doc,
                        const struct method *method, bool with_schema)
{
    with_schema = with_schema && method != NULL && method->schema != NULL;
    pack_map(out, 10 + (size_t)with_schema);
    pack_key_text(out, "name", name);
    pack_key_text(out, "pool", method != NULL ? method->pool->spec.name : NULL);
    pack_key_text(out, "doc", doc);
    pack_key_bool(out, "idempotent", method != NULL && method->spec.idempotent);
    pack_key_bool(out, "deferred", method != NULL && method->spec.deferred);
    pack_key_bool(out, "streams", method != NULL && method->spec.streams);
    pack_key_uint(out, "batch", method != NULL ? method->spec.batch : 0);
    pack_key_uint(out, "retries", method != NULL ? method->pool->spec.retries : 0);
    pack_key_uint(out, "slots", method != NULL ? job_share_slots(method) : 0);
    pack_key_uint(out, "pool_slots", method != NULL ? job_share_pool_slots(method) : 0);
    if (with_schema) {
        pack_text(out, "schema");
        buf_append(out, method->schema, method->spec.schema_size);
    }
}

static void serve_methods(const struct call *call)
{
    struct buf items = {0};
    struct buf result = {0};
    size_t count = 0;
    const enum sender asker = call->sender == SENDER_DIRECT ? SENDER_DIRECT : SENDER_RELAYED;
    const bool schemas = argument_is_true(call, 0, "schemas");

    for (struct method *m = call->connection->core->methods; m != NULL; m = m->hh.next) {
        if (m->pool != NULL && methods_find(call->connection, span_of(m->spec.name)) == m &&
            access_admits(call->connection->access, span_of(m->spec.name),
                          methods_audience(call->connection, m))) {
            pack_method(&items, m->spec.name, m->spec.doc, m, schemas);
            count++;
        }
    }
    for (size_t i = 0; i < COUNT_OF(builtins); i++) {
        if (access_admits(call->connection->access, span_of(builtins[i].name),
                          builtin_audience(&builtins[i], call->connection->access, asker))) {
            pack_method(&items, builtins[i].name, builtins[i].doc, NULL, false);
            count++;
        }
    }
    pack_array(&result, count);
    buf_append(&result, items.data, items.size);
    result.failed |= items.failed;
    buf_release(&items);
    answer_and_release(call, &result);
}
