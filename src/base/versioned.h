/* versioned.h: read a public struct from a program that was built with another release's header. */
#ifndef MW_BASE_VERSIONED_H
#define MW_BASE_VERSIONED_H

#include <string.h>

#include "base/util.h"

#define VERSIONED_SIZE_MAX (4 * KIB)

/* Members that their version lacks are 0, as are all if `theirs` is NULL or is refused. Returns
 * NULL, or why it is refused. */
static inline const char *versioned_copy(void *ours, size_t our_size, const void *theirs,
                                         size_t their_size)
{
    memset(ours, 0, our_size);
    if (theirs == NULL)
        return NULL;
    if (their_size < sizeof(size_t) || their_size > VERSIONED_SIZE_MAX)
        return "`size` must be set to the size of the struct";
    for (size_t i = our_size; i < their_size; i++) {
        if (((const char *)theirs)[i] != 0)
            return "a member is set that this mwpool is too old to know";
    }
    memcpy(ours, theirs, MIN(our_size, their_size));
    return NULL;
}

/* For a struct with a member `size`. */
#define VERSIONED_COPY(ours, theirs)                                                               \
    versioned_copy(ours, sizeof(*(ours)), theirs, (theirs) != NULL ? (theirs)->size : 0)

#endif
