/* util.h: small things that every service needs. Safe from any thread. */
#ifndef MW_SERVICES_COMMON_UTIL_H
#define MW_SERVICES_COMMON_UTIL_H

#include <msgpack.h>
#include <stdbool.h>

#include "base/util.h"

/* What a service holds is bounded, and it loses nothing by being replaced; so these abort when
 * there is no memory. */
void *must(void *allocated);
void *zeroed(size_t size);
char *copy_bytes(const void *data, size_t size); /* with a NUL after them */
char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool starts_with(const char *text, const char *start);

/* Appends the encoding of `value`, which must hold no mw_encoded. */
void encode(msgpack_sbuffer *out, msgpack_object value);

#endif
