/* openapi_document.c: describe what this listener serves now, in OpenAPI 3.1. Runs in the gateway.
 * The document is openapi.json, less the operations whose `x-method` is not allowed and the
 * components that nothing uses, and with a path for each entry of pool.methods. It is written a
 * piece in each turn.
 *
 * A method's `schema` is a map, all of whose members may be missing:
 *
 *   params, result, item   JSON Schemas of the request's body, and of what is answered or streamed
 *   $defs                  those that they refer to as "#/$defs/KEY"; see schemas.h
 *   description            what follows the method's one line of `doc`
 */
#include "services/gateway/openapi.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "channel/access.h"
#include "services/gateway/operation.h"
#include "wire/read.h"

struct document {
    struct buf methods; /* the result of pool.methods */
    struct span rest;   /* those yet to be written */
    struct buf text;
    struct schemas schemas;
};

struct member {
    struct span key, value;
};

static struct buf base;     /* openapi.json, encoded */
static struct buf base_ids; /* its operationIds, each with a NUL after it */

static struct span members_of(struct span map)
{
    uint32_t count;

    return read_map(&map, &count) ? map : (struct span){0};
}

static struct span members_at(struct span map, const char *key)
{
    return members_of(member_value(map, key));
}

static bool next_member(struct span *rest, struct member *member)
{
    return read_str(rest, &member->key) && read_value(rest, &member->value);
}

static void note_ids(struct span path)
{
    struct member each;

    for (struct span rest = members_of(path); next_member(&rest, &each);) {
        const struct span id = member_text(each.value, "operationId");

        buf_append(&base_ids, id.data, id.size);
        buf_append(&base_ids, "", id.size > 0);
    }
}

/* False for want of memory. */
static bool read_base(void)
{
    if (base.size > 0)
        return !base_ids.failed;

    struct json_reader *reader = json_reader_create(2 * openapi_base_size);
    const struct span text = {(const char *)openapi_base, openapi_base_size};
    const bool ok = reader != NULL && json_reader_feed(reader, text) == 0 &&
                    json_reader_finish(reader, &base) == 0;
    struct member path;

    json_reader_destroy(&reader);
    for (struct span rest = members_at(buf_span(&base), "paths"); next_member(&rest, &path);)
        note_ids(path.value);
    return ok && !base_ids.failed;
}

static bool is_base_id(struct span name)
{
    for (const char *id = base_ids.data; id < base_ids.data + base_ids.size; id += strlen(id) + 1)
        if (span_is(name, id))
            return true;
    return false;
}

/* Before each member of an object. */
static void separate(struct buf *out)
{
    if (out->size > 0 && out->data[out->size - 1] != '{')
        buf_append(out, ",", 1);
}

static void write_key(struct buf *out, struct span key)
{
    separate(out);
    text_quote(out, key);
    buf_append(out, ":", 1);
}

static void copy_member(struct buf *out, struct member member)
{
    write_key(out, member.key);
    out->failed |= !json_append(out, member.value);
}

static void open_object(struct buf *out, struct span key)
{
    write_key(out, key);
    buf_append(out, "{", 1);
}

/* Any glob that matches will do, as it does when the gateway chooses the method for a route. */
static bool is_allowed(struct span method)
{
    const struct access access = {.allow = buf_span(&settings.allow)};

    return method.size == 0 || access_admits(&access, method, AUDIENCE_LISTED);
}

static void write_own_path(struct buf *out, struct member path)
{
    const size_t start = out->size;
    bool has_operation = false;
    struct member each;

    open_object(out, path.key);
    for (struct span rest = members_of(path.value); next_member(&rest, &each);) {
        if (!is_allowed(member_text(each.value, "x-method")))
            continue;
        has_operation |= !span_is(each.key, "parameters");
        copy_member(out, each);
    }
    buf_append(out, "}", 1);
    if (!has_operation)
        buf_truncate(out, start);
}

/* pool.methods also has what anybody may call, which is no part of a published list. */
static void write_method(struct document *document, struct span method)
{
    const struct span name = member_text(method, "name");

    if (!is_allowed(name))
        return;
    separate(&document->text);
    operation_write(&document->text, &document->schemas, method, !is_base_id(name));
}

static void begin(struct document *document)
{
    const struct span components = member_value(buf_span(&base), "components");
    struct buf *out = &document->text;
    struct member each;

    buf_append(out, "{", 1);
    for (struct span rest = members_of(buf_span(&base)); next_member(&rest, &each);)
        if (!span_is(each.key, "paths") && !span_is(each.key, "components"))
            copy_member(out, each);
    buf_printf(out, ",\"security\":[%s]", settings.token_count > 0 ? "{\"token\":[]}" : "");
    open_object(out, span_of("paths"));
    for (struct span rest = members_at(components, "schemas"); next_member(&rest, &each);)
        schemas_reserve(&document->schemas, each.key);
}

/* In openapi.json a component comes after all that refer to it. */
static bool is_referred_to(const struct buf *text, struct span kind, struct span name)
{
    char reference[64];
    const int size = snprintf(reference, sizeof(reference), "\"#/components/%.*s/%.*s\"",
                              (int)kind.size, kind.data, (int)name.size, name.data);

    return !text->failed && size > 0 &&
           memmem(text->data, text->size, reference, strlen(reference)) != NULL;
}

static void write_components(struct document *document, struct member kind)
{
    const bool is_security = span_is(kind.key, "securitySchemes");
    const struct buf *gathered = &document->schemas.text;
    struct buf *out = &document->text;
    struct member each;

    if (is_security && settings.token_count == 0)
        return;
    open_object(out, kind.key);
    for (struct span rest = members_of(kind.value); next_member(&rest, &each);)
        if (is_security || is_referred_to(out, kind.key, each.key))
            copy_member(out, each);
    if (span_is(kind.key, "schemas")) /* after Error, which every document has */
        buf_append(out, gathered->data, gathered->size);
    buf_append(out, "}", 1);
    out->failed |= gathered->failed;
}

static void finish(struct document *document)
{
    struct buf *out = &document->text;
    struct member each;

    for (struct span rest = members_at(buf_span(&base), "paths"); next_member(&rest, &each);)
        write_own_path(out, each);
    buf_append(out, "}", 1);
    open_object(out, span_of("components"));
    for (struct span rest = members_at(buf_span(&base), "components"); next_member(&rest, &each);)
        write_components(document, each);
    buf_append(out, "}}\n", 3);
}

static void on_turn(struct exchange *exchange)
{
    struct document *document = exchange->document;
    const char *start = document->rest.data;
    struct span method;

    while ((size_t)(document->rest.data - start) < BODY_PIECE_BYTES) {
        if (!read_value(&document->rest, &method)) {
            finish(document);
            exchange_reply(exchange, HTTP_STATUS_OK, body_media_type(BODY_JSON), &document->text);
            return;
        }
        write_method(document, method);
    }
    client_hold(&exchange->http.client,
                document->methods.size + document->text.size + document->schemas.text.size);
    client_wake(&exchange->http.client);
}

static void on_release(struct exchange *exchange)
{
    struct document *document = exchange->document;

    exchange->document = NULL;
    buf_release(&document->methods);
    buf_release(&document->text);
    schemas_release(&document->schemas);
    free(document);
}

static void take_methods(struct exchange *exchange, const struct message *answer)
{
    static const struct reply_writer writer = {on_turn, NULL, on_release};

    if (answer->error.size > 0) {
        exchange_reply_answer(exchange, answer);
        return;
    }

    struct document *document = xcalloc(1, sizeof(*document));
    exchange->document = document;
    exchange->writer = &writer;
    buf_append(&document->methods, answer->result.data, answer->result.size);
    if (document->methods.failed || !read_base()) {
        exchange_refuse(exchange, MW_OVERLOADED, "the gateway is out of memory");
        return;
    }
    document->rest = items_of(buf_span(&document->methods));
    http_set_alarm(&exchange->http, NEVER);
    begin(document);
    on_turn(exchange);
}

void openapi_serve(struct exchange *exchange)
{
    exchange_query(exchange, "pool.methods", take_methods);
}
