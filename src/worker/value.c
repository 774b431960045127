/* value.c: make and encode msgpack-c's objects. Runs in templates and workers. */
#include "worker/value.h"

#include <mwpool/service.h>

#include "base/text.h"
#include "wire/message.h"
#include "wire/pack.h"
#include "wire/scan.h"
#include "worker/pool_settings.h"
#include "worker/runtime.h"

#define KEPT_BYTES (64 * KIB)

/* Two types of our own, within the range of msgpack-c's enum. */
enum {
    TYPE_OVERSIZED = 0x0e, /* its size does not fit in 32 bits */
    TYPE_ENCODED = 0x0f,
};

static struct buf encoding;

msgpack_object mw_bool(bool value)
{
    return (msgpack_object){MSGPACK_OBJECT_BOOLEAN, {.boolean = value}};
}

msgpack_object mw_int(int64_t value)
{
    return (msgpack_object){value < 0 ? MSGPACK_OBJECT_NEGATIVE_INTEGER
                                      : MSGPACK_OBJECT_POSITIVE_INTEGER,
                            {.i64 = value}};
}

msgpack_object mw_double(double value)
{
    return (msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = value}};
}

static msgpack_object_type type_if_fits(int type, size_t size)
{
    return (msgpack_object_type)(size == (uint32_t)size ? type : TYPE_OVERSIZED);
}

msgpack_object mw_text(const char *text)
{
    return text != NULL ? mw_string(text, strlen(text)) : mw_nil();
}

msgpack_object mw_string(const char *text, size_t size)
{
    return (msgpack_object){type_if_fits(MSGPACK_OBJECT_STR, size),
                            {.str = {(uint32_t)size, text}}};
}

msgpack_object mw_bytes(const void *data, size_t size)
{
    return (msgpack_object){type_if_fits(MSGPACK_OBJECT_BIN, size),
                            {.bin = {(uint32_t)size, data}}};
}

msgpack_object mw_encoded(const void *data, size_t size)
{
    return (msgpack_object){type_if_fits(TYPE_ENCODED, size), {.bin = {(uint32_t)size, data}}};
}

msgpack_object mw_array(const msgpack_object *items, size_t count)
{
    return (msgpack_object){type_if_fits(MSGPACK_OBJECT_ARRAY, count),
                            {.array = {(uint32_t)count, (msgpack_object *)items}}};
}

msgpack_object mw_map(const msgpack_object_kv *members, size_t count)
{
    return (msgpack_object){type_if_fits(MSGPACK_OBJECT_MAP, count),
                            {.map = {(uint32_t)count, (msgpack_object_kv *)members}}};
}

bool mw_is_utf8(const char *text, size_t size)
{
    return text_is_utf8((struct span){text, size});
}

msgpack_object mw_member(msgpack_object map, const char *key)
{
    for (uint32_t i = 0; map.type == MSGPACK_OBJECT_MAP && i < map.via.map.size; i++) {
        const msgpack_object_kv *member = &map.via.map.ptr[i];

        if (member->key.type == MSGPACK_OBJECT_STR &&
            span_is((struct span){member->key.via.str.ptr, member->key.via.str.size}, key))
            return member->val;
    }
    return mw_nil();
}

const char *value_kind(const msgpack_object *value)
{
    static const char *const kinds[] = {
        [MSGPACK_OBJECT_NIL] = "nil",
        [MSGPACK_OBJECT_BOOLEAN] = "a boolean",
        [MSGPACK_OBJECT_POSITIVE_INTEGER] = "an integer",
        [MSGPACK_OBJECT_NEGATIVE_INTEGER] = "an integer",
        [MSGPACK_OBJECT_FLOAT32] = "a float",
        [MSGPACK_OBJECT_FLOAT64] = "a float",
        [MSGPACK_OBJECT_STR] = "a string",
        [MSGPACK_OBJECT_ARRAY] = "an array",
        [MSGPACK_OBJECT_MAP] = "a map",
        [MSGPACK_OBJECT_BIN] = "binary",
        [MSGPACK_OBJECT_EXT] = "an extension value",
    };

    return (size_t)value->type < COUNT_OF(kinds) ? kinds[value->type] : "no value";
}

static enum mw_code too_large(void)
{
    return explain(MW_TOO_LARGE, "is larger than max_message (%s)",
                   text_size(pool_settings.max_message).text);
}

static enum mw_code too_deep(void)
{
    return explain(MW_TOO_LARGE, "is nested too deeply (a whole message may have %d levels)",
                   SCAN_DEPTH_MAX);
}

static enum mw_code check_encoded(struct span bytes, unsigned enclosing)
{
    switch (scan_whole(bytes, enclosing)) {
    case SCAN_DONE:
        return MW_OK;
    case SCAN_TOO_DEEP:
        return too_deep();
    default:
        return explain(MW_BAD_REQUEST, "is not exactly one valid MessagePack value");
    }
}

static size_t payload_size(const msgpack_object *value)
{
    switch ((int)value->type) {
    case MSGPACK_OBJECT_STR:
    case MSGPACK_OBJECT_BIN:
    case TYPE_ENCODED:
        return value->via.bin.size;
    case MSGPACK_OBJECT_EXT:
        return value->via.ext.size;
    default:
        return 0;
    }
}

static enum mw_code encode_leaf(const msgpack_object *value, unsigned enclosing)
{
    struct span bytes = {value->via.bin.ptr, value->via.bin.size};
    msgpack_packer packer = pack_into(&encoding);

    if ((int)value->type == TYPE_ENCODED) {
        buf_append(&encoding, bytes.data, bytes.size);
        return check_encoded(bytes, enclosing);
    }
    if (value->type == MSGPACK_OBJECT_STR && !text_is_utf8(bytes))
        return explain(MW_BAD_REQUEST, "holds a string that is not UTF-8; send it as binary");
    if (msgpack_pack_object(&packer, *value) != 0 && !encoding.failed)
        return explain(MW_BAD_REQUEST, "holds an object of no known type");
    return MW_OK;
}

/* Unlike msgpack_pack_object it stops at the limits, so a cycle is an error and not a crash. */
/* NOLINTNEXTLINE(misc-no-recursion): at most SCAN_DEPTH_MAX deep */
static enum mw_code encode(const msgpack_object *value, unsigned enclosing, size_t limit)
{
    enum mw_code code = MW_OK;

    if ((int)value->type == TYPE_OVERSIZED || encoding.failed ||
        encoding.size + payload_size(value) > limit)
        return too_large();
    if (value->type != MSGPACK_OBJECT_ARRAY && value->type != MSGPACK_OBJECT_MAP)
        return encode_leaf(value, enclosing);
    if (enclosing >= SCAN_DEPTH_MAX)
        return too_deep();
    if (value->type == MSGPACK_OBJECT_ARRAY) {
        pack_array(&encoding, value->via.array.size);
        for (uint32_t i = 0; code == MW_OK && i < value->via.array.size; i++)
            code = encode(&value->via.array.ptr[i], enclosing + 1, limit);
        return code;
    }
    pack_map(&encoding, value->via.map.size);
    for (uint32_t i = 0; code == MW_OK && i < value->via.map.size; i++) {
        code = encode(&value->via.map.ptr[i].key, enclosing + 1, limit);
        if (code == MW_OK)
            code = encode(&value->via.map.ptr[i].val, enclosing + 1, limit);
    }
    return code;
}

enum mw_code value_encode_within(const msgpack_object *value, unsigned enclosing, size_t limit,
                                 struct span *encoded)
{
    if ((int)value->type == TYPE_ENCODED) {
        *encoded = (struct span){value->via.bin.ptr, value->via.bin.size};
        return encoded->size > limit ? too_large() : check_encoded(*encoded, enclosing);
    }
    buf_clear(&encoding);
    enum mw_code code = encode(value, enclosing, limit);
    *encoded = buf_span(&encoding);
    if (encoding.failed)
        return explain(MW_TOO_LARGE, "does not fit in the worker's memory");
    return code == MW_OK && encoding.size > limit ? too_large() : code;
}

enum mw_code value_encode(const msgpack_object *value, unsigned enclosing, size_t beside,
                          struct span *encoded)
{
    return value_encode_within(value, enclosing,
                               pool_settings.max_message - MIN(beside, pool_settings.max_message),
                               encoded);
}

struct span value_if_encoded(const msgpack_object *value)
{
    return (int)value->type == TYPE_ENCODED ? (struct span){value->via.bin.ptr, value->via.bin.size}
                                            : (struct span){0};
}

void value_trim(void)
{
    if (encoding.size + encoding.room > KEPT_BYTES)
        buf_release(&encoding);
}
