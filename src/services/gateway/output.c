/* output.c: queue blocks of bytes. Runs in the gateway. A block is freed by its last holder. */
#include "services/gateway/output.h"

#include <stdlib.h>

#include "base/alloc.h"

#define SHARED_BYTES_MIN (4 * KIB)    /* less is cheaper to copy than to write by itself */
#define GATHERED_BYTES_MAX (64 * KIB) /* so that a backlog is freed as it is sent */

static size_t total_bytes;

struct block *block_create(struct buf *bytes)
{
    struct block *block = xmalloc(sizeof(*block));

    *block = (struct block){*bytes, 1};
    *bytes = (struct buf){0};
    total_bytes += block->bytes.size;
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

static struct block **first(const struct output *output)
{
    return (struct block **)(void *)output->blocks.data;
}

static void push(struct output *output, struct block *block)
{
    buf_append(&output->blocks, (void *)&block, sizeof(struct block *));
    output->failed |= output->blocks.failed || block->bytes.failed;
    if (output->blocks.failed)
        block_release(&block);
    else
        output->size += block->bytes.size;
}

void output_append(struct output *output, struct span bytes)
{
    const size_t count = output->blocks.size / sizeof(struct block *);
    struct block *last = count > 0 ? first(output)[count - 1] : NULL;

    if (last == NULL || last->holders > 1 || last->bytes.size >= GATHERED_BYTES_MAX) {
        struct buf copy = {0};

        buf_append(&copy, bytes.data, bytes.size);
        push(output, block_create(&copy));
        return;
    }
    buf_append(&last->bytes, bytes.data, bytes.size);
    output->failed |= last->bytes.failed;
    if (!last->bytes.failed) {
        output->size += bytes.size;
        total_bytes += bytes.size;
    }
}

void output_share(struct output *output, struct block *block)
{
    if (block->bytes.size < SHARED_BYTES_MIN) {
        output_append(output, buf_span(&block->bytes));
    } else {
        block->holders++;
        push(output, block);
    }
}

struct span output_peek(const struct output *output)
{
    return span_after(buf_span(&(*first(output))->bytes), output->sent);
}

static void pop(struct output *output)
{
    block_release(first(output));
    buf_consume(&output->blocks, sizeof(struct block *));
    output->sent = 0;
}

void output_consume(struct output *output, size_t size)
{
    output->size -= size;
    output->sent += size;
    if (output->sent == (*first(output))->bytes.size)
        pop(output);
}

void output_release(struct output *output)
{
    while (output->blocks.size > 0)
        pop(output);
    buf_release(&output->blocks);
    output->size = 0;
}
