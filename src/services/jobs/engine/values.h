/* values.h: read decoded values whose types are not to be trusted. */
#ifndef MW_SERVICES_JOBS_ENGINE_VALUES_H
#define MW_SERVICES_JOBS_ENGINE_VALUES_H

#include <msgpack.h>

#include "base/buf.h"

/* Empty if it is no string. msgpack-c gives an empty one no address, which libc must not see. */
static inline struct span string_of(msgpack_object value)
{
    if (value.type != MSGPACK_OBJECT_STR || value.via.str.size == 0)
        return span_of("");
    return (struct span){value.via.str.ptr, value.via.str.size};
}

/* 0 if it is no whole number from 0 up that fits. */
static inline int64_t count_of(msgpack_object value)
{
    const bool fits = value.type == MSGPACK_OBJECT_POSITIVE_INTEGER && value.via.u64 <= INT64_MAX;

    return fits ? value.via.i64 : 0;
}

#endif
