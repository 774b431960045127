/* options.h: the maps that methods take: the options of a submit, and filters. */
#ifndef MW_SERVICES_JOBS_OPTIONS_H
#define MW_SERVICES_JOBS_OPTIONS_H

#include <mwpool/worker.h>

/* Checks a map of options against `args`, or refuses the request. Nil is an empty map. A variable
 * is an int64_t, a double for a time, a msgpack_object, or a TEXT_OPTION, which is the caller's to
 * free, even on failure. */
bool read_options(struct mw_request *request, msgpack_object map, const struct mw_arg *args,
                  size_t count);
/* clang-format off */
#define TEXT_OPTION(variable) {#variable, &(variable), MW_TYPE_TEXT, true}
/* clang-format on */
#define READ_OPTIONS(request, map, ...)                                                            \
    read_options(request, map, MW_LIST_(struct mw_arg, __VA_ARGS__))

/* A filter: the arguments by name, or the one argument. False once the request has been refused. */
bool lone_map(struct mw_request *request, msgpack_object *map);

#endif
