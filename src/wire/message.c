/* message.c: split and build the MessagePack-RPC envelope. */
#include "wire/message.h"

#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/scan.h"
#include "wire/token.h"

#define YEAR (SECOND * 86400 * 365)

enum {
    ARRAY_OF_FOUR = 0x94,
    NIL = 0xc0,
    UINT8 = 0xcc, /* uint16 and uint32 follow it */
    ANSWER_HEAD_MAX = 8,
};

static ALWAYS_INLINE bool read_msgid(struct span *rest, int64_t *msgid)
{
    uint64_t value = 0;

    if (!token_take_uint(rest, &value) || value > UINT32_MAX)
        return false;
    *msgid = (int64_t)value;
    return true;
}

/* The message was scanned, so its last value is all that is left and need not be walked. */
static bool take_value(struct span *rest, bool last, struct span *value)
{
    if (!last)
        return read_value(rest, value);
    *value = *rest;
    return rest->size > 0;
}

/* Nearly every name is ASCII, which one short loop shows. */
static bool is_clean_name(struct span name)
{
    for (size_t i = 0; i < name.size; i++)
        if ((signed char)name.data[i] <= 0)
            return memchr(name.data, '\0', name.size) == NULL && text_is_utf8(name);
    return true;
}

static const char *parse_method(struct span *rest, struct message *message)
{
    struct span name;

    if (!token_take_bytes(rest, TOKEN_STR, &name))
        return "the method's name must be a string";
    if (name.size == 0 || name.size > METHOD_NAME_MAX)
        return "the method's name must be 1 to 255 bytes long";
    if (!is_clean_name(name))
        return "the method's name must be UTF-8 with no NUL";
    message->method = name;
    return NULL;
}

static const char *parse_call(struct span *rest, bool has_options, struct message *message)
{
    const char *problem = parse_method(rest, message);

    if (problem != NULL)
        return problem;

    enum token_type type = token_peek(*rest).type;
    if ((type != TOKEN_ARRAY && type != TOKEN_MAP) ||
        !take_value(rest, !has_options, &message->params))
        return "params must be an array, or a map of named arguments";
    return NULL;
}

static const char *parse_timeout(struct span value, struct message *message)
{
    double timeout_ms = 0;

    if (!read_number(&value, &timeout_ms) || isnan(timeout_ms) || timeout_ms < 0)
        return "the option timeout_ms must be a number that is not negative";

    /* A deadline of 0 has passed already; it is not the same as none. */
    double timeout_ns = timeout_ms * (double)MILLISECOND;
    message->timeout_ns = timeout_ns >= (double)YEAR ? YEAR : MAX((int64_t)timeout_ns, 1);
    return NULL;
}

static const char *parse_option(struct span key, struct span value, struct message *message)
{
    struct span name;

    if (!read_str(&key, &name) || read_nil(&value))
        return NULL;
    if (span_is(name, "timeout_ms"))
        return parse_timeout(value, message);
    if (span_is(name, "typed"))
        return read_bool(&value, &message->typed) ? NULL : "the option typed must be a boolean";
    if (span_is(name, "stream"))
        return read_bool(&value, &message->stream) ? NULL : "the option stream must be a boolean";
    if (span_is(name, "ack"))
        return read_bool(&value, &message->acks) ? NULL : "the option ack must be a boolean";
    if (span_is(name, "kwargs"))
        message->kwargs = value;
    if (!span_is(name, "meta"))
        return NULL;
    if (!message_meta_is_valid(value))
        return "the option meta must be a map of UTF-8 strings to strings, of at most 4096 bytes";
    message->meta = value;
    return NULL;
}

const char *message_settle_arguments(struct span *params, struct span *kwargs)
{
    const struct token positional = token_peek(*params);
    const struct token named = token_peek(*kwargs);

    if (kwargs->size == 0)
        return NULL;
    if (named.type != TOKEN_MAP)
        return "the option kwargs must be a map of named arguments";
    if (named.value > 0 && positional.type != TOKEN_ARRAY)
        return "with the option kwargs, params must be an array";
    if (named.value > 0 && positional.value == 0)
        *params = *kwargs;
    if (named.value == 0 || positional.value == 0)
        *kwargs = (struct span){0};
    return NULL;
}

static const char *parse_options(struct span rest, struct message *message)
{
    const char *problem = NULL;
    uint32_t count = 0;

    if (!read_nil(&rest) && !read_map(&rest, &count))
        return "what follows params must be a map of options";
    for (; count > 0 && problem == NULL; count--) {
        struct span key;
        struct span value;

        if (!read_value(&rest, &key) || !read_value(&rest, &value))
            return "the options are cut short";
        problem = parse_option(key, value, message);
    }
    return problem != NULL ? problem : message_settle_arguments(&message->params, &message->kwargs);
}

static const char *parse_request(struct span rest, uint32_t count, struct message *message)
{
    bool numbered = read_msgid(&rest, &message->msgid);

    if (count != 4 && count != 5)
        return "a request is [0, msgid, method, params], which a map of options may follow";
    if (!numbered)
        return "msgid must be an integer from 0 to 4294967295";

    const char *problem = parse_call(&rest, count == 5, message);
    return problem == NULL && count == 5 ? parse_options(rest, message) : problem;
}

/* Its options are there for `kwargs`: with nobody waiting, it has no deadline or stream. */
static const char *parse_notification(struct span rest, uint32_t count, struct message *message)
{
    if (count != 3 && count != 4)
        return "a notification is [2, method, params], which a map of options may follow";

    const char *problem = parse_call(&rest, count == 4, message);
    if (problem == NULL && count == 4)
        problem = parse_options(rest, message);
    message->timeout_ns = 0;
    message->stream = false;
    return problem;
}

static const char *parse_answer(struct span rest, uint32_t count, struct message *message)
{
    bool numbered = read_nil(&rest) || read_msgid(&rest, &message->msgid);

    if (count != 4 || !numbered || (!read_nil(&rest) && !read_value(&rest, &message->error)) ||
        !take_value(&rest, true, &message->result))
        return "an answer is [1, msgid, error, result]";
    return NULL;
}

const char *message_parse(struct span bytes, struct message *message)
{
    static const struct message unknown = {.kind = MESSAGE_UNKNOWN, .msgid = NO_MSGID};
    uint32_t count = 0;
    uint64_t kind = 0;

    *message = unknown;
    if (!token_take_count(&bytes, TOKEN_ARRAY, &count))
        return "a message must be a MessagePack array, such as [0, msgid, method, params]";
    if (!token_take_uint(&bytes, &kind) || kind >= MESSAGE_UNKNOWN)
        return "a message must start with 0 (request), 1 (answer) or 2 (notification)";
    message->kind = (enum message_kind)kind;
    if (kind == MESSAGE_REQUEST)
        return parse_request(bytes, count, message);
    if (kind == MESSAGE_ANSWER)
        return parse_answer(bytes, count, message);
    return parse_notification(bytes, count, message);
}

int64_t message_peek_msgid(struct span start)
{
    uint32_t count = 0;
    uint64_t kind = 0;
    int64_t msgid = NO_MSGID;

    if (read_array(&start, &count) && count >= 2 && read_uint(&start, &kind) &&
        kind == MESSAGE_REQUEST && read_msgid(&start, &msgid))
        return msgid;
    return NO_MSGID;
}

enum mw_code message_check_params(struct span params)
{
    struct span rest = params;
    uint32_t count;

    if (!read_array(&rest, &count) && !read_map(&rest, &count))
        return MW_BAD_REQUEST;

    enum scan_result result = scan_whole(params, 1);
    if (result == SCAN_DONE)
        return MW_OK;
    return result == SCAN_TOO_DEEP ? MW_TOO_LARGE : MW_BAD_REQUEST;
}

bool message_meta_is_valid(struct span meta)
{
    uint32_t count = 0;

    if (meta.size > META_MAX || !read_map(&meta, &count))
        return false;
    for (uint64_t left = 2 * (uint64_t)count; left > 0; left--) {
        struct span text;

        if (!read_str(&meta, &text) || !text_is_utf8(text))
            return false;
    }
    return meta.size == 0;
}

void message_pack_call(struct buf *out, const struct message *message)
{
    bool request = message->kind == MESSAGE_REQUEST;
    bool timed = request && message->timeout_ns > 0;
    bool has_meta = message->meta.size > 0;
    bool has_kwargs = message->kwargs.size > 0;
    size_t options = (size_t)timed + (size_t)has_meta + (size_t)has_kwargs +
                     (size_t)message->typed + (size_t)message->stream + (size_t)message->acks;

    pack_array(out, 3 + (size_t)request + (size_t)(options > 0));
    pack_uint(out, message->kind);
    if (request)
        pack_uint(out, (uint64_t)message->msgid);
    pack_str(out, message->method);
    if (message->params.size == 0)
        pack_array(out, 0);
    buf_append(out, message->params.data, message->params.size);
    if (options > 0)
        pack_map(out, options);
    if (message->typed)
        pack_key_bool(out, "typed", true);
    if (message->stream)
        pack_key_bool(out, "stream", true);
    if (message->acks)
        pack_key_bool(out, "ack", true);
    if (has_kwargs) {
        pack_text(out, "kwargs");
        buf_append(out, message->kwargs.data, message->kwargs.size);
    }
    if (timed)
        pack_key_uint(out, "timeout_ms", (uint64_t)((message->timeout_ns - 1) / MILLISECOND) + 1);
    if (has_meta) {
        pack_text(out, "meta");
        buf_append(out, message->meta.data, message->meta.size);
    }
}

/* The shortest form, as msgpack-c's packer would choose. Returns the end. */
static unsigned char *put_msgid(unsigned char *at, int64_t msgid)
{
    if (msgid <= INT8_MAX) {
        *at++ = msgid == NO_MSGID ? NIL : (unsigned char)msgid;
        return at;
    }

    unsigned step = (unsigned)(msgid > UINT8_MAX) + (unsigned)(msgid > UINT16_MAX);
    *at++ = (unsigned char)(UINT8 + step);
    for (unsigned left = 1U << step; left > 0; left--)
        *at++ = (unsigned char)(msgid >> 8 * (left - 1));
    return at;
}

void message_pack_notice(struct buf *out, const char *method, uint64_t number)
{
    pack_array(out, 3);
    pack_uint(out, MESSAGE_NOTIFICATION);
    pack_text(out, method);
    pack_array(out, 1);
    pack_uint(out, number);
}

/* Written in place, as an answer's head is. */
void message_pack_item_head(struct buf *out, int64_t msgid)
{
    static const char opening[] = "\x93\x02\xab" STREAM_ITEM "\x92";
    unsigned char *start = (unsigned char *)buf_reserve(out, ITEM_HEAD_MAX);

    if (start == NULL)
        return;
    memcpy(start, opening, sizeof(opening) - 1);
    buf_commit(out, (size_t)(put_msgid(start + sizeof(opening) - 1, msgid) - start));
}

bool message_read_item(const struct message *message, int64_t *msgid, struct span *item)
{
    struct span rest = message->params;
    uint32_t count = 0;

    return message->kind == MESSAGE_NOTIFICATION && span_is(message->method, STREAM_ITEM) &&
           token_take_count(&rest, TOKEN_ARRAY, &count) && count == 2 && read_msgid(&rest, msgid) &&
           take_value(&rest, true, item);
}

void message_pack_ack_params(struct buf *out, int64_t msgid, uint64_t count)
{
    pack_array(out, 2);
    pack_uint(out, (uint64_t)msgid);
    pack_uint(out, count);
}

void message_pack_failure(struct buf *out, int64_t msgid, const struct wire_error *error)
{
    struct buf encoded = {0};

    error_pack(&encoded, error);
    message_pack_answer_head(out, msgid, buf_span(&encoded));
    pack_nil(out);
    out->failed |= encoded.failed;
    buf_release(&encoded);
}

/* Written in place, because the router does it for every answer. */
void message_pack_answer_head(struct buf *out, int64_t msgid, struct span error)
{
    unsigned char *start = (unsigned char *)buf_reserve(out, ANSWER_HEAD_MAX);

    if (start == NULL)
        return;
    start[0] = ARRAY_OF_FOUR;
    start[1] = MESSAGE_ANSWER;

    unsigned char *end = put_msgid(start + 2, msgid);
    if (error.size == 0)
        *end++ = NIL;
    buf_commit(out, (size_t)(end - start));
    buf_append(out, error.data, error.size);
}
