/* values.h: compare values as their senders mean them. */
#ifndef MW_COMMON_VALUES_H
#define MW_COMMON_VALUES_H

#include <msgpack.h>
#include <stdbool.h>

/* Maps of up to 512 members are the same in any order, and NaN is the same as itself. */
bool values_are_same(msgpack_object a, msgpack_object b);

#endif
