/* arguments.c: check maps of options against a table, and fill a struct from them. */
#include "services/jobs/engine/arguments.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "services/jobs/engine/replies.h"
#include "services/jobs/engine/values.h"

#define SECONDS_MAX 1e15
#define NAME_SHOWN_MAX 80

static bool read_count(struct mw_request *request, const struct field *field, msgpack_object value,
                       int64_t *count)
{
    if (value.type != MSGPACK_OBJECT_POSITIVE_INTEGER || value.via.u64 > INT64_MAX)
        return refuse(request, MW_BAD_REQUEST, "%s must be a whole number from 0 up", field->name);
    *count = value.via.i64;
    if (field->type == FIELD_DURATION)
        return *count <= YEAR_MS ||
               refuse(request, MW_BAD_REQUEST, "%s may be 365 days at most", field->name);
    return *count <= field->most || refuse(request, MW_BAD_REQUEST, "%s may be %" PRId64 " at most",
                                           field->name, field->most);
}

static bool read_time(struct mw_request *request, const struct field *field, msgpack_object value,
                      int64_t *time_ms)
{
    double seconds = NAN;

    if (value.type == MSGPACK_OBJECT_FLOAT32 || value.type == MSGPACK_OBJECT_FLOAT64)
        seconds = value.via.f64;
    else if (value.type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        seconds = (double)value.via.u64;
    else if (value.type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        seconds = 0;
    if (isnan(seconds))
        return refuse(request, MW_BAD_REQUEST, "%s must be a number of seconds since 1970",
                      field->name);
    *time_ms = (int64_t)(CLAMP(seconds, 0, SECONDS_MAX) * SECOND_MS + 0.5);
    return true;
}

static bool read_text(struct mw_request *request, const struct field *field, msgpack_object value,
                      char *copy)
{
    const struct span text = string_of(value);

    if (text.size == 0 || memchr(text.data, '\0', text.size) != NULL || !text_is_utf8(text))
        return refuse(request, MW_BAD_REQUEST,
                      "%s must be a string that is not empty and has no NUL", field->name);
    if (text.size > (size_t)field->most)
        return refuse(request, MW_BAD_REQUEST, "%s may be %" PRId64 " bytes long at most",
                      field->name, field->most);
    text_copy(copy, (size_t)field->most + 1, text);
    return true;
}

static bool read_field(struct mw_request *request, const struct field *field, msgpack_object value,
                       void *place)
{
    switch (field->type) {
    case FIELD_COUNT:
    case FIELD_DURATION:
        return read_count(request, field, value, place);
    case FIELD_TIME:
        return read_time(request, field, value, place);
    case FIELD_TEXT:
        return read_text(request, field, value, place);
    case FIELD_VALUE:
        *(msgpack_object *)place = value;
    }
    return true;
}

static bool refuse_unknown(struct mw_request *request, struct span name, const struct field *fields)
{
    const struct span shown = text_prefix(name, NAME_SHOWN_MAX);
    struct buf message = {0};

    if (shown.size > 0)
        buf_printf(&message, "unknown option \"%.*s\"; ", (int)shown.size, shown.data);
    buf_printf(&message, "%s takes a map with only these:", mw_info(request)->method);
    for (const struct field *field = fields; field->name != NULL; field++)
        buf_printf(&message, "%s %s", field > fields ? "," : "", field->name);
    refuse(request, MW_BAD_REQUEST, "%s", buf_text(&message));
    buf_release(&message);
    return false;
}

bool arguments_read_map(struct mw_request *request, msgpack_object map, const struct field *fields,
                        void *target)
{
    if (map.type != MSGPACK_OBJECT_MAP)
        return map.type == MSGPACK_OBJECT_NIL || refuse_unknown(request, span_of(""), fields);
    for (uint32_t i = 0; i < map.via.map.size; i++) {
        const msgpack_object_kv *member = &map.via.map.ptr[i];
        const struct field *field = fields;

        while (field->name != NULL && !span_is(string_of(member->key), field->name))
            field++;
        if (field->name == NULL)
            return refuse_unknown(request, string_of(member->key), fields);
        if (member->val.type != MSGPACK_OBJECT_NIL &&
            !read_field(request, field, member->val, (char *)target + field->offset))
            return false;
    }
    return true;
}

bool arguments_read_filter(struct mw_request *request, const struct field *fields, void *target)
{
    const msgpack_object params = mw_params(request);
    msgpack_object filter = mw_nil();

    if (params.type == MSGPACK_OBJECT_MAP && mw_member(params, "filter").type == MSGPACK_OBJECT_NIL)
        return arguments_read_map(request, params, fields, target);
    return MW_ARGS(request, MW_OPTIONAL(filter)) &&
           arguments_read_map(request, filter, fields, target);
}

bool arguments_check_id(struct mw_request *request, const char *id)
{
    return (id[0] != '\0' && strlen(id) <= JOB_ID_MAX && text_is_utf8(span_of(id))) ||
           refuse(request, MW_BAD_REQUEST, "id must be a string of 1 to %d bytes", JOB_ID_MAX);
}
