/* allocator.h: control the process's allocator: jemalloc, or else the C library's. */
#ifndef MW_BASE_ALLOCATOR_H
#define MW_BASE_ALLOCATOR_H

#include <stdbool.h>
#include <stdint.h>

struct allocator_figures {
    uint64_t allocated_bytes;
    uint64_t resident_bytes;
};

/* Gives freed memory back to the system. */
void allocator_purge(void);

/* False without jemalloc. */
bool allocator_measure(struct allocator_figures *figures);

#endif
