/* operation.c: describe POST /call/METHOD for one method. Runs in the gateway. What it refers to is
 * in openapi.json. */
#include "services/gateway/operation.h"

#include "base/text.h"
#include "services/gateway/accept.h"
#include "services/gateway/head.h"
#include "wire/read.h"

#define PARAMETER(name) "{\"$ref\":\"#/components/parameters/" name "\"}"
#define ENVELOPE(key) "{\"type\":\"object\",\"required\":[\"" key "\"],\"properties\":{\"" key "\":"
#define MSGPACK_TYPE ",\"application/msgpack\":{}"
#define BYTES_TYPE ",\"application/octet-stream\":{}"

struct operation {
    struct buf *out;
    const struct schemas *schemas;
    struct span method, schema;
};

static void put(const struct operation *operation, const char *text)
{
    buf_append(operation->out, text, strlen(text));
}

static void write_text(const struct operation *operation, const char *key, struct span text)
{
    if (text.size == 0)
        return;
    buf_printf(operation->out, "\"%s\":", key);
    text_quote(operation->out, text);
    put(operation, ",");
}

static void write_schema(const struct operation *operation, const char *key, const char *otherwise)
{
    schemas_write(operation->schemas, operation->out, member_value(operation->schema, key),
                  otherwise);
}

/* Only as JSON, since generators make a worse client of a body with several types. */
static void write_request(const struct operation *operation)
{
    const struct span params = member_value(operation->schema, "params");
    const bool is_batch = member_uint(operation->method, "batch") > 0;
    const bool is_needed = is_batch || member_value(params, "required").size > 0 ||
                           member_uint(params, "minItems") > 0;

    buf_printf(operation->out, "\"requestBody\":{\"required\":%s,", is_needed ? "true" : "false");
    put(operation, "\"content\":{\"application/json\":{\"schema\":");
    write_schema(operation, "params",
                 is_batch ? "{\"type\":\"array\",\"items\":{},\"minItems\":1,\"maxItems\":1}"
                          : "{\"$ref\":\"#/components/schemas/Arguments\"}");
    put(operation, "}}},");
}

static void write_result(const struct operation *operation, bool streams)
{
    put(operation, "\"application/json\":{\"schema\":" ENVELOPE("result"));
    if (streams)
        put(operation, "{\"type\":\"array\",\"items\":");
    write_schema(operation, streams ? "item" : "result", "{}");
    put(operation, streams ? "}}}}" MSGPACK_TYPE : "}}}" MSGPACK_TYPE BYTES_TYPE);
}

/* OpenAPI 3.1 has no word for a sequence, so the schema is that of each line or event's data. */
static void write_stream(const struct operation *operation, enum stream_format format)
{
    buf_printf(operation->out, ",\"%s\":", stream_media_type(format));
    put(operation, "{\"schema\":{\"anyOf\":[" ENVELOPE("item"));
    write_schema(operation, "item", "{}");
    put(operation, "}},{\"$ref\":\"#/components/schemas/StreamEnd\"}]}}");
}

static void write_responses(const struct operation *operation)
{
    const bool streams = member_is_true(operation->method, "streams");

    put(operation, "\"responses\":{\"200\":{");
    write_text(operation, "description",
               span_of(streams ? "The list of its items. With a stream's type in Accept: a line or "
                                 "an event for each as it is made, and one for the end."
                               : "Its result."));
    put(operation, "\"content\":{");
    write_result(operation, streams);
    if (streams) {
        write_stream(operation, STREAM_LINES);
        write_stream(operation, STREAM_EVENTS);
    }
    put(operation, "}},\"4XX\":{\"$ref\":\"#/components/responses/Refused\"},"
                   "\"5XX\":{\"$ref\":\"#/components/responses/Failed\"}}");
}

void operation_write(struct buf *out, struct schemas *schemas, struct span method, bool has_id)
{
    const struct operation operation = {out, schemas, method, member_value(method, "schema")};
    const struct span name = member_text(method, "name");
    const struct span family = {name.data, span_find(name, 0, '.')};

    schemas_add(schemas, member_value(operation.schema, "$defs"));
    put(&operation, "\"/call/");
    head_encode(out, name);
    put(&operation, "\":{\"post\":{");
    if (has_id)
        write_text(&operation, "operationId", name);
    if (family.size > 0 && family.size < name.size) {
        put(&operation, "\"tags\":[");
        text_quote(out, family);
        put(&operation, "],");
    }
    write_text(&operation, "summary", member_text(method, "doc"));
    write_text(&operation, "description", member_text(operation.schema, "description"));
    put(&operation, "\"parameters\":[" PARAMETER("Timeout") "," PARAMETER("RequestId") ",");
    put(&operation, PARAMETER("Traceparent") "," PARAMETER("Tracestate") "],");
    write_request(&operation);
    write_responses(&operation);
    put(&operation, "}}");
}
