/* block.c: count the holders of shared bytes, and the bytes of all blocks. */
#include "base/block.h"

#include <stdlib.h>

#include "base/alloc.h"

static _Atomic size_t total_bytes;

struct block *block_create(struct buf *bytes)
{
    struct block *block = xmalloc(sizeof(*block));

    *block = (struct block){*bytes, 1};
    *bytes = (struct buf){0};
    total_bytes += block->bytes.size;
    return block;
}

struct block *block_hold(struct block *block)
{
    block->holders++;
    return block;
}

void block_release(struct block **blockp)
{
    struct block *block = *blockp;

    *blockp = NULL;
    if (block == NULL || --block->holders > 0)
        return;
    total_bytes -= block->bytes.size;
    buf_release(&block->bytes);
    free(block);
}

size_t blocks_size(void)
{
    return total_bytes;
}
