/* errand.c: read a job method's arguments, and answer it. Runs in the bridge. */
#include "services/jobs/jetstream/errand.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "services/common/util.h"
#include "services/common/values.h"

#define SHOWN_MAX 80U

static msgpack_object decode_copy(msgpack_zone *zone, const char *data, size_t size)
{
    const char *copy = memcpy(must(msgpack_zone_malloc(zone, size)), data, size);
    msgpack_object value;

    if (msgpack_unpack(copy, size, NULL, zone, &value) != MSGPACK_UNPACK_SUCCESS)
        abort(); /* it has been checked, so there is no memory */
    return value;
}

void *errand_create(size_t size, struct call *call, struct body params, msgpack_object meta)
{
    struct errand *errand = zeroed(size);
    msgpack_sbuffer encoded = {0};

    encode(&encoded, meta);
    errand->call = call;
    errand->zone = must(msgpack_zone_new(1024));
    errand->params = decode_copy(errand->zone, params.data, params.size);
    errand->meta = decode_copy(errand->zone, encoded.data, encoded.size);
    msgpack_sbuffer_destroy(&encoded);
    return errand;
}

static void destroy(struct errand *errand)
{
    msgpack_zone_free(errand->zone);
    free(errand->id);
    free(errand);
}

void errand_return(struct errand *errand, msgpack_object result)
{
    call_return(errand->call, result);
    destroy(errand);
}

void errand_fail(struct errand *errand, enum mw_code code, bool started, const char *format, ...)
{
    char message[1024];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    call_fail(errand->call, code, started, "%s", message);
    destroy(errand);
}

void errand_show(struct errand *errand, const struct job *job)
{
    struct job_view view;

    errand_return(errand, job_show(job, false, &view));
}

static bool check_names(struct errand *errand, msgpack_object_map map, const char *const *names)
{
    for (uint32_t i = 0; i < map.size; i++) {
        const msgpack_object key = map.ptr[i].key;
        const msgpack_object_str shown =
            key.type == MSGPACK_OBJECT_STR ? key.via.str : (msgpack_object_str){0, ""};
        const char *const *name = names;

        while (*name != NULL && !is_text(key, *name))
            name++;
        if (*name == NULL) {
            errand_fail(errand, MW_BAD_REQUEST, false, "nothing here is named \"%.*s\"",
                        (int)MIN(shown.size, SHOWN_MAX), shown.ptr);
            return false;
        }
    }
    return true;
}

bool errand_read(struct errand *errand, msgpack_object from, const char *const *names,
                 msgpack_object *values)
{
    const msgpack_object_array items = items_of(from);
    uint32_t count = 0;

    for (; names[count] != NULL; count++)
        values[count] = count < items.size ? items.ptr[count] : mw_member(from, names[count]);
    if (items.size <= count)
        return from.type != MSGPACK_OBJECT_MAP || check_names(errand, from.via.map, names);
    errand_fail(errand, MW_BAD_REQUEST, false, "it takes %" PRIu32 " arguments at most", count);
    return false;
}

bool errand_number(struct errand *errand, const char *name, msgpack_object value, int64_t most,
                   int64_t *number)
{
    if (value.type == MSGPACK_OBJECT_NIL)
        return true;
    if (value.type == MSGPACK_OBJECT_POSITIVE_INTEGER && value.via.u64 <= (uint64_t)most) {
        *number = integer_of(value);
        return true;
    }
    errand_fail(errand, MW_BAD_REQUEST, false, "%s must be a whole number from 0 to %" PRId64, name,
                most);
    return false;
}

bool errand_take_id(struct errand *errand, msgpack_object id)
{
    errand->id = text_of(id);

    size_t size = errand->id != NULL ? strlen(errand->id) : 0;
    if (size > 0 && size <= JOB_ID_MAX && mw_is_utf8(errand->id, size))
        return true;
    errand_fail(errand, MW_BAD_REQUEST, false, "id must be a string of 1 to %d bytes", JOB_ID_MAX);
    return false;
}

bool errand_found(struct errand *errand, const struct job *job, const char *trouble, bool writes)
{
    if (job == NULL)
        errand_fail(errand, MW_UNAVAILABLE, writes, "job \"%s\": %s", errand->id, trouble);
    else if (job->revision == 0)
        errand_fail(errand, MW_NOT_FOUND, false, "there is no job \"%s\"", errand->id);
    return job != NULL && job->revision != 0;
}
