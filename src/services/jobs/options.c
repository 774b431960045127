/* options.c: check a map of options, and fill variables from it. */
#include "options.h"

#include <stdio.h>
#include <stdlib.h>

#include "refusal.h"
#include "services/common/util.h"

/* Returns what the value should have been, or NULL. */
static const char *read_option(const struct mw_arg *arg, msgpack_object value)
{
    bool is_count = value.type == MSGPACK_OBJECT_POSITIVE_INTEGER && value.via.u64 <= INT64_MAX;
    bool is_float = value.type == MSGPACK_OBJECT_FLOAT64 || value.type == MSGPACK_OBJECT_FLOAT32;

    if (arg->type == MW_TYPE_INT64) {
        if (!is_count)
            return "a whole number from 0 up";
        *(int64_t *)arg->variable = value.via.i64;
    } else if (arg->type == MW_TYPE_DOUBLE) {
        if (!is_count && !(is_float && value.via.f64 >= 0))
            return "a number of seconds since 1970";
        *(double *)arg->variable = is_count ? (double)value.via.i64 : value.via.f64;
    } else if (arg->type == MW_TYPE_ANY) {
        *(msgpack_object *)arg->variable = value;
    } else {
        msgpack_object_str text = value.via.str;

        if (value.type != MSGPACK_OBJECT_STR || text.size == 0 ||
            memchr(text.ptr, '\0', text.size) != NULL || !mw_is_utf8(text.ptr, text.size))
            return "a string that is not empty and has no NUL";
        free(*(char **)arg->variable);
        *(char **)arg->variable = copy_bytes(text.ptr, text.size);
    }
    return NULL;
}

static void refuse_unknown_option(struct mw_request *request, const struct mw_arg *args,
                                  size_t count)
{
    char known[128] = "";

    for (size_t i = 0; i < count; i++)
        (void)snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s%s",
                       i > 0 ? ", " : "", args[i].name);
    refuse(request, MW_BAD_REQUEST, "unknown option; %s takes a map with only these: %s",
           mw_info(request)->method, known);
}

bool read_options(struct mw_request *request, msgpack_object map, const struct mw_arg *args,
                  size_t count)
{
    if (map.type == MSGPACK_OBJECT_NIL)
        return true;
    if (map.type != MSGPACK_OBJECT_MAP) {
        refuse_unknown_option(request, args, count);
        return false;
    }
    for (uint32_t i = 0; i < map.via.map.size; i++) {
        const msgpack_object_kv *member = &map.via.map.ptr[i];
        const struct mw_arg *arg = args;

        while (arg < args + count && !msgpack_object_equal(member->key, mw_text(arg->name)))
            arg++;
        if (arg == args + count) {
            refuse_unknown_option(request, args, count);
            return false;
        }

        const char *wanted =
            member->val.type != MSGPACK_OBJECT_NIL ? read_option(arg, member->val) : NULL;
        if (wanted != NULL) {
            refuse(request, MW_BAD_REQUEST, "%s must be %s", arg->name, wanted);
            return false;
        }
    }
    return true;
}

bool lone_map(struct mw_request *request, msgpack_object *map)
{
    msgpack_object filter = mw_nil();

    *map = mw_params(request);
    if (map->type == MSGPACK_OBJECT_MAP && mw_member(*map, "filter").type == MSGPACK_OBJECT_NIL)
        return true;
    if (!MW_ARGS(request, MW_OPTIONAL(filter)))
        return false;
    *map = filter;
    return true;
}
