/* body.c: convert payloads to parameters and answers to replies. Runs in a service's worker. */
#include "services/common/body.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"
#include "wire/pack.h"
#include "wire/read.h"

#define TIMEOUT_MAX_MS (INT64_C(365) * 86400 * 1000)

/* An array of one binary value, whose size is filled in at the end. */
static const char binary_head[] = {'\x91', '\xc6', 0, 0, 0, 0};

static const struct {
    const char *name;
    enum body_format format;
} media_types[] = {
    [BODY_JSON] = {"application/json", BODY_JSON},
    [BODY_MSGPACK] = {"application/msgpack", BODY_MSGPACK},
    [BODY_BYTES] = {"application/octet-stream", BODY_BYTES},
    {"application/x-msgpack", BODY_MSGPACK},
    {"application/vnd.msgpack", BODY_MSGPACK},
};

bool body_format_named(const char *media_type, enum body_format *format)
{
    const char *name = media_type + strspn(media_type, " \t");
    size_t size = strcspn(name, " \t;,");

    for (size_t i = 0; i < COUNT_OF(media_types); i++) {
        if (strlen(media_types[i].name) == size &&
            strncasecmp(name, media_types[i].name, size) == 0) {
            *format = media_types[i].format;
            return true;
        }
    }
    return false;
}

const char *body_media_type(enum body_format format)
{
    return media_types[format].name;
}

const char *body_read_timeout(const char *text, int64_t *timeout_ns)
{
    const int64_t timeout_ms = strtoll(text, NULL, 10);

    if (!text_is_made_of(text, TEXT_DIGITS) || timeout_ms < 1 || timeout_ms > TIMEOUT_MAX_MS)
        return "X-Timeout-Ms must be a whole number of milliseconds, from 1 to a year";
    *timeout_ns = timeout_ms * MILLISECOND;
    return NULL;
}

static enum mw_code explain(struct body_reader *reader, enum mw_code code, const char *sentence)
{
    buf_append(&reader->why, sentence, strlen(sentence));
    return code;
}

static enum mw_code judge(struct body_reader *reader, int error)
{
    if (error == ENOMEM || reader->params.failed)
        return explain(reader, MW_OVERLOADED, "out of memory");
    if (error == EMSGSIZE)
        return explain(reader, MW_TOO_LARGE, "the parameters are larger than max_message");
    if (error == 0)
        return MW_OK;
    buf_printf(&reader->why, "cannot read the JSON: %s", json_reader_error(reader->json));
    return MW_BAD_REQUEST;
}

enum mw_code body_read(struct body_reader *reader, struct span piece)
{
    if (piece.size == 0)
        return MW_OK;
    if (reader->size == 0 && reader->format == BODY_BYTES)
        buf_append(&reader->params, binary_head, sizeof(binary_head));
    reader->size += piece.size;
    if (reader->format != BODY_JSON) {
        buf_append(&reader->params, piece.data, piece.size);
        return judge(reader, 0);
    }
    if (reader->json == NULL)
        reader->json = json_reader_create(reader->limit);
    return judge(reader, reader->json != NULL ? json_reader_feed(reader->json, piece) : ENOMEM);
}

static int finish_params(struct body_reader *reader)
{
    const uint32_t size = htobe32((uint32_t)reader->size);

    if (reader->size == 0 && reader->format == BODY_BYTES)
        buf_append(&reader->params, binary_head, sizeof(binary_head));
    else if (reader->size == 0)
        pack_array(&reader->params, 0);
    else if (reader->format == BODY_BYTES)
        memcpy(reader->params.data + sizeof(binary_head) - sizeof(size), &size, sizeof(size));
    else if (reader->format == BODY_JSON)
        return json_reader_finish(reader->json, &reader->params);
    return 0;
}

enum mw_code body_read_end(struct body_reader *reader)
{
    enum mw_code code = judge(reader, finish_params(reader));

    if (code != MW_OK)
        return code;
    code = message_check_params(buf_span(&reader->params));
    if (code == MW_OK)
        return code;
    if (code == MW_TOO_LARGE)
        return explain(reader, code, "the parameters are nested too deep");
    return explain(reader, code,
                   reader->format == BODY_JSON
                       ? "the parameters must be a JSON array or object"
                       : "the parameters must be one MessagePack array or map");
}

void body_reader_release(struct body_reader *reader)
{
    json_reader_destroy(&reader->json);
    buf_release(&reader->params);
    buf_release(&reader->why);
    reader->size = 0;
}

static void open_json(struct body *body, struct span value)
{
    const char *head = body->is_error  ? "{\"error\":"
                       : body->is_item ? "{\"item\":"
                                       : "{\"result\":";

    body->json = (struct json_writer){value, MW_JSON_COMPACT};
    buf_append(&body->bytes, head, strlen(head));
}

static int write_stand_in(struct body *body, struct span value)
{
    struct buf error = {0};

    json_pack_stand_in(&error, body->is_error ? value : (struct span){0}, body->json.why);
    body->is_error = true;
    buf_release(&body->bytes);
    open_json(body, buf_span(&error));

    const int outcome =
        error.failed ? ENOMEM : json_writer_next(&body->json, &body->bytes, SIZE_MAX);
    buf_release(&error);
    return outcome;
}

static void write_json(struct body *body, struct span value, size_t size)
{
    int outcome = json_writer_next(&body->json, &body->bytes, size);

    if (outcome == EAGAIN)
        return;
    if (outcome == ERANGE)
        outcome = write_stand_in(body, value);
    buf_append(&body->bytes, "}\n", 2);
    body->bytes.failed |= outcome != 0;
    buf_release(&body->source);
}

static void start_json(struct body *body, struct span value)
{
    body->format = BODY_JSON;
    if (value.size > BODY_PIECE_BYTES)
        buf_append(&body->source, value.data, value.size);
    open_json(body, body->source.size > 0 ? buf_span(&body->source) : value);
    if (body->source.size == 0)
        write_json(body, value, SIZE_MAX);
}

static void start(struct body *body, enum body_format format, struct span value)
{
    struct span binary;

    body_release(body);
    body->format = format;
    if (format == BODY_BYTES && read_bin(&value, &binary)) {
        buf_append(&body->bytes, binary.data, binary.size);
    } else if (format == BODY_MSGPACK) {
        pack_map(&body->bytes, 1);
        pack_text(&body->bytes, body->is_error ? "error" : body->is_item ? "item" : "result");
        buf_append(&body->bytes, value.data, value.size);
    } else {
        start_json(body, value);
    }
}

void body_start(struct body *body, enum body_format format, const struct message *answer)
{
    body->is_error = answer->error.size > 0;
    body->is_item = false;
    start(body, format, body->is_error ? answer->error : answer->result);
}

void body_start_item(struct body *body, enum body_format format, struct span item)
{
    body->is_error = false;
    body->is_item = true;
    start(body, format, item);
}

void body_of_error(struct body *body, enum body_format format, const struct wire_error *error)
{
    struct buf encoded = {0};

    error_pack(&encoded, error);
    body_start(body, format, &(struct message){.error = buf_span(&encoded)});
    if (body->source.size > 0)
        write_json(body, buf_span(&body->source), SIZE_MAX);
    body->bytes.failed |= encoded.failed;
    buf_release(&encoded);
}

bool body_write(struct body *body)
{
    if (body->source.size > 0)
        write_json(body, buf_span(&body->source), BODY_PIECE_BYTES);
    return body->source.size == 0;
}

void body_release(struct body *body)
{
    if (body->source.size > 0)
        json_writer_release(&body->json);
    buf_release(&body->bytes);
    buf_release(&body->source);
}
