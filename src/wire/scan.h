/* scan.h: find where a MessagePack value ends, without allocating and without trusting it.
 * msgpack-c allocates from the counts that a message claims, so nothing reaches it unscanned. */
#ifndef MW_WIRE_SCAN_H
#define MW_WIRE_SCAN_H

#include <stdint.h>

#include "base/buf.h"

enum {
    /* Containers inside each other in a whole message. msgpack-c stops at 32. */
    SCAN_DEPTH_MAX = 30,
};

enum scan_result {
    SCAN_DONE,      /* the value is the first `offset` bytes */
    SCAN_MORE,      /* call again with the same bytes and more */
    SCAN_MALFORMED, /* not MessagePack */
    SCAN_TOO_LARGE, /* what it claims cannot fit in the limit; said as soon as it is known */
    SCAN_TOO_DEEP,
};

/* Zero it to start. It resumes where it stopped, so bytes may arrive one at a time. */
struct scanner {
    size_t offset;
    uint64_t owed; /* values still to come in all open containers */
    unsigned depth;
    uint64_t owed_outside[SCAN_DEPTH_MAX]; /* for each open container */
};

static inline void scan_reset(struct scanner *scanner)
{
    scanner->offset = 0;
    scanner->owed = 0;
    scanner->depth = 0;
}

enum scan_result scan_next(struct scanner *scanner, struct span input, size_t limit);

/* Checks that `input` is exactly one value, which will stand inside `enclosing` containers.
 * Missing or trailing bytes are SCAN_MALFORMED. */
enum scan_result scan_whole(struct span input, unsigned enclosing);

#endif
