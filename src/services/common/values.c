/* values.c: see values.h. Runs in a service's worker. */
#include "services/common/values.h"

#include <sys/param.h>

#include "services/common/util.h"

/* Comparing larger maps in any order would be slow. */
#define UNORDERED_MAX 512

/* msgpack-c gives an empty string no address, which memcmp and memchr must not see. */
static const char *bytes_of(msgpack_object_str text)
{
    return text.size > 0 ? text.ptr : "";
}

bool is_text(msgpack_object value, const char *text)
{
    return value.type == MSGPACK_OBJECT_STR && value.via.str.size == strlen(text) &&
           memcmp(bytes_of(value.via.str), text, value.via.str.size) == 0;
}

bool is_true(msgpack_object value)
{
    return value.type == MSGPACK_OBJECT_BOOLEAN && value.via.boolean;
}

char *text_of(msgpack_object value)
{
    if (value.type != MSGPACK_OBJECT_STR ||
        memchr(bytes_of(value.via.str), '\0', value.via.str.size))
        return NULL;
    return copy_bytes(value.via.str.ptr, value.via.str.size);
}

int64_t integer_of(msgpack_object value)
{
    if (value.type == MSGPACK_OBJECT_POSITIVE_INTEGER && value.via.u64 <= INT64_MAX)
        return (int64_t)value.via.u64;
    return value.type == MSGPACK_OBJECT_NEGATIVE_INTEGER ? value.via.i64 : 0;
}

msgpack_object_array items_of(msgpack_object value)
{
    return value.type == MSGPACK_OBJECT_ARRAY ? value.via.array : (msgpack_object_array){0};
}

const char *settle_arguments(msgpack_object *params, msgpack_object *kwargs)
{
    if (params->type != MSGPACK_OBJECT_ARRAY && params->type != MSGPACK_OBJECT_MAP)
        return "params must be an array or a map";
    if (kwargs->type == MSGPACK_OBJECT_NIL)
        return NULL;
    if (kwargs->type != MSGPACK_OBJECT_MAP)
        return "kwargs must be a map";

    const bool has_names = kwargs->via.map.size > 0;
    if (has_names && params->type != MSGPACK_OBJECT_ARRAY)
        return "with kwargs, params must be an array";
    if (has_names && params->via.array.size > 0)
        return NULL;
    if (has_names)
        *params = *kwargs;
    *kwargs = (msgpack_object){.type = MSGPACK_OBJECT_NIL};
    return NULL;
}

/* Some languages' maps have no order of their own. */
static bool same_members(msgpack_object_map a, msgpack_object_map b)
{
    for (uint32_t i = 0; i < a.size; i++) {
        uint32_t place = i;

        for (uint32_t tried = 1; !msgpack_object_equal(a.ptr[i].key, b.ptr[place].key); tried++) {
            if (tried == b.size || b.size > UNORDERED_MAX)
                return false;
            place = (place + 1) % b.size;
        }
        if (!values_are_same(a.ptr[i].val, b.ptr[place].val))
            return false;
    }
    return true;
}

bool values_are_same(msgpack_object a, msgpack_object b)
{
    if (a.type != b.type)
        return false;
    if (a.type == MSGPACK_OBJECT_MAP)
        return a.via.map.size == b.via.map.size && same_members(a.via.map, b.via.map);
    if (a.type == MSGPACK_OBJECT_FLOAT32 || a.type == MSGPACK_OBJECT_FLOAT64)
        return a.via.u64 == b.via.u64; /* NaN too is the same as itself */
    if (a.type != MSGPACK_OBJECT_ARRAY)
        return msgpack_object_equal(a, b);
    for (uint32_t i = 0; i < MIN(a.via.array.size, b.via.array.size); i++)
        if (!values_are_same(a.via.array.ptr[i], b.via.array.ptr[i]))
            return false;
    return a.via.array.size == b.via.array.size;
}
