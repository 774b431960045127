/* block.h: bytes that many hold at once, such as an event on its way to all of its subscribers.
 * They never change, and the last holder frees them. Safe from any thread. */
#ifndef MW_BASE_BLOCK_H
#define MW_BASE_BLOCK_H

#include "base/buf.h"

/* Less than this is cheaper to copy than to hold and to write by itself. */
#define BLOCK_WORTH_BYTES (4 * KIB)

struct block {
    struct buf bytes;
    _Atomic size_t holders;
};

/* Takes over `bytes`, and leaves them zeroed. The caller is the one holder. */
struct block *block_create(struct buf *bytes);

/* Returns `block`, with one more holder. */
struct block *block_hold(struct block *block);

/* Accepts a pointer to NULL. */
void block_release(struct block **block);

/* The size of all blocks, each counted once. */
size_t blocks_size(void);

#endif
