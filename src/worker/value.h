/* value.h: encode what users' code hands over, refusing all that the router would. */
#ifndef MW_WORKER_VALUE_H
#define MW_WORKER_VALUE_H

#include <mwpool/worker.h>

#include "base/buf.h"

/* Under the lock. `value` will stand inside `enclosing` containers, beside `beside` other bytes.
 * `encoded` lasts until the next call or value_trim. On failure mw_last_error has a phrase that
 * can follow the value's name: "is nested too deeply". */
enum mw_code value_encode(const msgpack_object *value, unsigned enclosing, size_t beside,
                          struct span *encoded);

/* The same, in `limit` bytes. */
enum mw_code value_encode_within(const msgpack_object *value, unsigned enclosing, size_t limit,
                                 struct span *encoded);

/* The bytes of what mw_encoded has made; empty for any other value. */
struct span value_if_encoded(const msgpack_object *value);

/* Under the lock: gives back the memory of a large value. */
void value_trim(void);

/* "a string", "an array" */
const char *value_kind(const msgpack_object *value);

#endif
