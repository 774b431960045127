/* args.c: give a handler its arguments, or tell the caller what is wrong with them. Runs in a
 * worker. A mismatch is described in mw_last_error, and never quotes a value. */
#include "worker/args.h"

#include <limits.h>

#include "wire/message.h"
#include "wire/plain.h"
#include "wire/typed.h"
#include "worker/pool_settings.h"
#include "worker/reply.h"
#include "worker/value.h"

enum {
    QUOTED_NAME_MAX = 64
};

#define KIND(name) (1U << MSGPACK_OBJECT_##name)
#define INTEGERS (KIND(POSITIVE_INTEGER) | KIND(NEGATIVE_INTEGER))

/* The values that a variable of each type takes. */
static const struct {
    const char *name;
    unsigned kinds;
} wanted[] = {
    [MW_TYPE_BOOL] = {"a boolean", KIND(BOOLEAN)},
    [MW_TYPE_INT] = {"an integer", INTEGERS},
    [MW_TYPE_INT64] = {"an integer", INTEGERS},
    [MW_TYPE_UINT64] = {"an integer", INTEGERS},
    [MW_TYPE_DOUBLE] = {"a number", INTEGERS | KIND(FLOAT32) | KIND(FLOAT64)},
    [MW_TYPE_TEXT] = {"a string", KIND(STR)},
    [MW_TYPE_BYTES] = {"binary or a string", KIND(BIN) | KIND(STR)},
    [MW_TYPE_ARRAY] = {"an array", KIND(ARRAY)},
    [MW_TYPE_MAP] = {"a map", KIND(MAP)},
};

static bool has_type(const msgpack_object *value, enum mw_type type)
{
    return type == MW_TYPE_ANY || (size_t)type >= COUNT_OF(wanted) ||
           (wanted[type].kinds & 1U << value->type) != 0;
}

static enum mw_code store_integer(const struct mw_arg *arg, const msgpack_object *value,
                                  int64_t least, uint64_t most)
{
    if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER ? value->via.i64 < least
                                                       : value->via.u64 > most)
        return explain(MW_BAD_REQUEST, "argument \"%s\" must be from %lld to %llu", arg->name,
                       (long long)least, (unsigned long long)most);
    if (arg->type == MW_TYPE_INT)
        *(int *)arg->variable = (int)value->via.i64;
    else
        *(uint64_t *)arg->variable = value->via.u64;
    return MW_OK;
}

static double number_of(const msgpack_object *value)
{
    if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        return (double)value->via.u64;
    return value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER ? (double)value->via.i64 : value->via.f64;
}

static enum mw_code store_text(struct request *request, const struct mw_arg *arg,
                               msgpack_object_str text)
{
    char *copy = request_allocate(request, (size_t)text.size + 1);

    if (copy == NULL)
        return explain(MW_TOO_LARGE, "argument \"%s\" does not fit in memory", arg->name);
    if (text.size > 0)
        memcpy(copy, text.ptr, text.size);
    copy[text.size] = '\0';
    if (strlen(copy) != text.size)
        return explain(MW_BAD_REQUEST, "argument \"%s\" must not contain a NUL", arg->name);
    *(const char **)arg->variable = copy;
    return MW_OK;
}

/* `value` is NULL if the caller gave none. */
static enum mw_code store(struct request *request, const struct mw_arg *arg,
                          const msgpack_object *value)
{
    if (arg->optional && (value == NULL || value->type == MSGPACK_OBJECT_NIL))
        return MW_OK;
    if (value == NULL)
        return explain(MW_BAD_REQUEST, "argument \"%s\" is missing", arg->name);
    if (!has_type(value, arg->type))
        return explain(MW_BAD_REQUEST, "argument \"%s\" must be %s, not %s", arg->name,
                       wanted[arg->type].name, value_kind(value));
    switch (arg->type) {
    case MW_TYPE_INT:
        return store_integer(arg, value, INT_MIN, INT_MAX);
    case MW_TYPE_INT64:
        return store_integer(arg, value, INT64_MIN, INT64_MAX);
    case MW_TYPE_UINT64:
        return store_integer(arg, value, 0, UINT64_MAX);
    case MW_TYPE_TEXT:
        return store_text(request, arg, value->via.str);
    case MW_TYPE_ANY:
        *(msgpack_object *)arg->variable = *value;
        break;
    case MW_TYPE_BOOL:
        *(bool *)arg->variable = value->via.boolean;
        break;
    case MW_TYPE_DOUBLE:
        *(double *)arg->variable = number_of(value);
        break;
    case MW_TYPE_BYTES:
        *(msgpack_object_bin *)arg->variable = value->via.bin;
        break;
    case MW_TYPE_ARRAY:
        *(msgpack_object_array *)arg->variable = value->via.array;
        break;
    case MW_TYPE_MAP:
        *(msgpack_object_map *)arg->variable = value->via.map;
        break;
    case MW_TYPE_REST:
        break;
    }
    return MW_OK;
}

static bool names(const msgpack_object *key, const struct mw_arg *arg)
{
    return key->type == MSGPACK_OBJECT_STR &&
           span_is((struct span){key->via.str.ptr, key->via.str.size}, arg->name);
}

static const msgpack_object *find_value(const msgpack_object *params, const struct mw_arg *args,
                                        size_t index)
{
    if (params->type == MSGPACK_OBJECT_ARRAY)
        return index < params->via.array.size ? &params->via.array.ptr[index] : NULL;
    for (uint32_t i = 0; i < params->via.map.size; i++) {
        if (names(&params->via.map.ptr[i].key, &args[index]))
            return &params->via.map.ptr[i].val;
    }
    return NULL;
}

static enum mw_code check_name(const msgpack_object *params, const msgpack_object_kv *member,
                               const struct mw_arg *args, size_t count)
{
    const msgpack_object *key = &member->key;

    if (key->type != MSGPACK_OBJECT_STR)
        return explain(MW_BAD_REQUEST, "an argument's name must be a string, not %s",
                       value_kind(key));
    for (size_t i = 0; i < count; i++) {
        if (!names(key, &args[i]))
            continue;
        if (find_value(params, args, i) != &member->val)
            return explain(MW_BAD_REQUEST, "argument \"%s\" is given twice", args[i].name);
        return MW_OK;
    }
    return explain(MW_BAD_REQUEST, "there is no argument \"%.*s\"",
                   (int)MIN(key->via.str.size, QUOTED_NAME_MAX),
                   key->via.str.size > 0 ? key->via.str.ptr : "");
}

static enum mw_code check_surplus(const msgpack_object *params, const struct mw_arg *args,
                                  size_t count)
{
    enum mw_code code = MW_OK;

    if (count > 0 && args[count - 1].type == MW_TYPE_REST)
        return MW_OK;
    if (params->type == MSGPACK_OBJECT_ARRAY && params->via.array.size > count)
        return explain(MW_BAD_REQUEST, "too many arguments: it takes %zu and was given %u", count,
                       params->via.array.size);
    for (uint32_t i = 0;
         code == MW_OK && params->type == MSGPACK_OBJECT_MAP && i < params->via.map.size; i++)
        code = check_name(params, &params->via.map.ptr[i], args, count);
    return code;
}

static enum mw_code decode(struct request *request)
{
    if (!request->has_params && !request_decode(request, request->params, &request->decoded_params))
        request->decoded_params = mw_nil();
    request->has_params = true;
    if (request->decoded_params.type == MSGPACK_OBJECT_NIL)
        return explain(MW_TOO_LARGE, "the arguments do not fit in the worker's memory");
    return MW_OK;
}

/* calc.add(a, [b]): argument "a" is missing */
static void reject(struct request *request, enum mw_code code, const struct mw_arg *args,
                   size_t count)
{
    struct buf message = {0};

    buf_printf(&message, "%s(", request->method->name);
    for (size_t i = 0; i < count; i++) {
        buf_printf(&message, "%s", i > 0 ? ", " : "");
        if (args[i].type == MW_TYPE_REST)
            buf_printf(&message, "...");
        else
            buf_printf(&message, args[i].optional ? "[%s]" : "%s", args[i].name);
    }
    buf_printf(&message, "): %s", mw_last_error());
    reply_failure(request, &(struct mw_failure){
                               .code = code, .not_started = true, .message = buf_text(&message)});
    buf_release(&message);
}

static enum mw_code check_unmixed(const struct request *request)
{
    return request->kwargs.size > 0 ? explain(MW_BAD_REQUEST, "it " MIXED_ARGUMENTS_REFUSAL)
                                    : MW_OK;
}

static enum mw_code spell_plainly(struct request *request)
{
    const struct plain_outcome outcome =
        plain_spell(&request->plain, request->params, AROUND_PARAMS, pool_settings.max_message);

    if (outcome.code != MW_OK)
        return explain(outcome.code, "the list of arguments %s", outcome.why);
    request->params = buf_span(&request->plain);
    return MW_OK;
}

/* A handler that reads mw_params would never see the kwargs, and nothing says beforehand whether it
 * will. So they are refused for all. */
bool args_make_plain(struct request *request)
{
    enum mw_code code = check_unmixed(request);

    if (code == MW_OK && typed_is_in(request->params))
        code = spell_plainly(request);
    if (code != MW_OK)
        reject(request, code, &(struct mw_arg)MW_REST, 1);
    return code == MW_OK;
}

bool mw_args(struct mw_request *handle, const struct mw_arg *args, size_t count)
{
    struct request *request = request_lock(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return false;

    enum mw_code code = check_unmixed(request);
    if (code == MW_OK)
        code = decode(request);
    if (code == MW_OK)
        code = check_surplus(&request->decoded_params, args, count);
    for (size_t i = 0; code == MW_OK && i < count; i++)
        code = store(request, &args[i], find_value(&request->decoded_params, args, i));
    if (code != MW_OK)
        reject(request, code, args, count);
    runtime_unlock();
    return code == MW_OK;
}

msgpack_object mw_params(struct mw_request *handle)
{
    struct request *request = request_lock(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return mw_nil();
    decode(request);

    msgpack_object params = request->decoded_params;
    runtime_unlock();
    return params;
}
