/* large.h: memory for messages of many megabytes. The allocator takes each such block afresh from
 * the kernel, and filling it a small page at a time costs three times what the copy does. */
#ifndef MW_BASE_LARGE_H
#define MW_BASE_LARGE_H

#include <stdint.h>
#include <sys/mman.h>

#include "base/buf.h"

/* From here on jemalloc keeps blocks apart, so that no small ones come to lie in huge pages. */
#define LARGE_BLOCK_BYTES (8 * MIB)
#define HUGE_PAGE_BYTES (2 * MIB)

/* For a block of at least HUGE_PAGE_BYTES. */
static inline void large_ask_for_huge_pages(char *block, size_t size)
{
    const size_t skipped = -(uintptr_t)block % HUGE_PAGE_BYTES;
    const size_t whole = (size - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    (void)madvise(block + skipped, whole, MADV_HUGEPAGE); /* or the pages stay small */
}

/* Asks for huge pages, if a block that is about to be filled is large. */
static inline void large_advise(char *block, size_t size)
{
    if (size >= LARGE_BLOCK_BYTES)
        large_ask_for_huge_pages(block, size);
}

/* Makes room for `size` more bytes at once, if that is large. A failure is left in the buffer. */
static inline void large_reserve(struct buf *buf, size_t size)
{
    if (size >= LARGE_BLOCK_BYTES && buf->room < size && buf_grow(buf, size))
        large_advise(buf->data + buf->size, size);
}

#endif
