/* values.h: read and compare values whose types are not to be trusted. Safe from any thread. */
#ifndef MW_SERVICES_COMMON_VALUES_H
#define MW_SERVICES_COMMON_VALUES_H

#include <msgpack.h>
#include <stdbool.h>

bool is_text(msgpack_object value, const char *text);
bool is_true(msgpack_object value);
char *text_of(msgpack_object value);      /* a copy; NULL if it is no string, or holds a NUL */
int64_t integer_of(msgpack_object value); /* 0 if it is no integer that fits */
msgpack_object_array items_of(msgpack_object value); /* none if it is no array */

/* For a job: leaves `kwargs` nil unless there are arguments both by position and by name, so that
 * one call is stored in one way. Returns NULL, or what is wrong with them. */
const char *settle_arguments(msgpack_object *params, msgpack_object *kwargs);

/* Maps of up to 512 members are the same in any order, and NaN is the same as itself. */
bool values_are_same(msgpack_object a, msgpack_object b);

#endif
