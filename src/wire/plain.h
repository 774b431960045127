/* plain.h: spell typed values in MessagePack's own types, for a reader that has not asked for them:
 * an array as nested lists, a set as a list, and the rest as strings. */
#ifndef MW_WIRE_PLAIN_H
#define MW_WIRE_PLAIN_H

#include <mwpool/error.h>
#include <stdint.h>

#include "base/buf.h"

struct plain_outcome {
    enum mw_code code; /* MW_OK, MW_TOO_LARGE, or MW_BAD_REQUEST for a malformed typed value */
    const char *why;   /* a phrase that can follow the value's name: "is larger than ..." */
    uint64_t work;     /* about the number of bytes read and written */
};

/* Fills the empty `out` with the plain spelling of one scanned value, which will stand inside
 * `enclosing` containers and may take `limit` bytes. Whatever the typed values claim, the work is
 * within twice the limit, and within 64 times the value's own size, and a megabyte. After a failure
 * `out` is empty. Ask typed_is_in first, to spare a copy of a value that is plain already. */
struct plain_outcome plain_spell(struct buf *out, struct span value, unsigned enclosing,
                                 size_t limit);

#endif
