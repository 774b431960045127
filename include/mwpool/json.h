/* json.h: convert between JSON text and MessagePack. Safe from any thread, and in any locale.
 *
 *   MessagePack                  JSON                            back again
 *   nil, boolean, array          the same                        yes
 *   integer, int64 or uint64     every digit                     yes
 *   float                        with a point or an exponent     yes, as a float64
 *   NaN and the infinities       {"$float": "nan"|"inf"|"-inf"}  yes
 *   string                       string                          yes
 *   string that is not UTF-8     {"$bytes": "BASE64"}            as binary
 *   binary                       {"$bytes": "BASE64"}            yes
 *   timestamp                    RFC 3339 string, in UTC         from {"$timestamp": "RFC 3339"}
 *   any other extension          {"$ext": [TYPE, "BASE64"]}      yes
 *   map                          object, in the same order       yes
 *   key that is not a string     its JSON text, as a string      as that string
 *
 * A `$` form is an object with that one member. A plain string always stays a string, even if it
 * looks like a date. JSON text may start with a byte order mark. An object that repeats a key or
 * has U+0000 in one is refused, as is nesting past 30 containers. So is a map with two keys that
 * JSON spells alike, such as 1 and "1", or with a key over 64K that is not a string. */
#ifndef MWPOOL_JSON_H
#define MWPOOL_JSON_H

#include <msgpack.h>
#include <mwpool/error.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Without a flag the text is one line, with a space after each comma and colon. */
enum {
    MW_JSON_PRETTY = 1,  /* one member a line, indented */
    MW_JSON_COMPACT = 2, /* no spaces */
};

/* Says what is wrong with some JSON text, and where. */
struct mw_json_error {
    char message[256];
};

/* The JSON text of exactly one encoded value, to be released with free. Control characters are
 * escaped, so it is safe on a terminal. NULL sets errno: EINVAL if the value is malformed, ERANGE
 * if JSON cannot hold it, or ENOMEM. */
MW_PUBLIC char *mw_json_from_msgpack(const void *data, size_t size, unsigned flags);
MW_PUBLIC char *mw_json_from_object(const msgpack_object *object, unsigned flags);

/* Why one of those two last failed in this thread. It names a repeated key. */
MW_PUBLIC const char *mw_json_last_error(void);

/* The encoding of one JSON value, to be released with free. NULL fills in `error`, unless that is
 * NULL, and sets errno: EINVAL if the text is not JSON, ERANGE if it is JSON that cannot be
 * converted, or ENOMEM. */
MW_PUBLIC void *mw_json_to_msgpack(const char *text, size_t size, size_t *packed_size,
                                   struct mw_json_error *error);

/* The same, unpacked. The object's memory belongs to `zone`. */
MW_PUBLIC bool mw_json_to_object(const char *text, size_t size, msgpack_zone *zone,
                                 msgpack_object *object, struct mw_json_error *error);

#ifdef __cplusplus
}
#endif

#endif
