/* arguments.h: read what the engine's methods are given. A function that returns false has refused
 * the request. */
#ifndef MW_SERVICES_JOBS_ENGINE_ARGUMENTS_H
#define MW_SERVICES_JOBS_ENGINE_ARGUMENTS_H

#include <mwpool/worker.h>

enum field_type {
    FIELD_COUNT,    /* int64_t, from 0 to `most` */
    FIELD_DURATION, /* int64_t milliseconds, up to a year */
    FIELD_TIME,     /* int64_t milliseconds, from seconds since 1970 */
    FIELD_TEXT,     /* char[most + 1] */
    FIELD_VALUE,    /* msgpack_object */
};

/* A member of a map of options, and where in a struct it goes. A table ends with no name. */
struct field {
    const char *name;
    enum field_type type;
    size_t offset;
    int64_t most;
};

/* Nil is an empty map, and a member that is nil leaves its field as it is. */
bool arguments_read_map(struct mw_request *request, msgpack_object map, const struct field *fields,
                        void *target);

/* The same for a filter: the arguments by name, or the one argument. */
bool arguments_read_filter(struct mw_request *request, const struct field *fields, void *target);

bool arguments_check_id(struct mw_request *request, const char *id);

#endif
