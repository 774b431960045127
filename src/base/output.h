/* output.h: the bytes that wait to be written to one peer. Most are appended to `tail`; large ones
 * are queued where they lie, and a block may be in many queues at once. A zeroed one is empty. */
#ifndef MW_BASE_OUTPUT_H
#define MW_BASE_OUTPUT_H

#include <sys/uio.h>

#include "base/block.h"

struct output {
    struct buf pieces;   /* what goes ahead of the tail, in order */
    size_t piece_bytes;  /* of those, not yet sent */
    size_t shared_bytes; /* of these, in blocks */
    struct buf tail;     /* it has `failed` if any bytes are missing for want of memory */
};

static inline size_t output_size(const struct output *output)
{
    return output->piece_bytes + output->tail.size;
}

/* What no other output holds too. */
static inline size_t output_own_size(const struct output *output)
{
    return output_size(output) - output->shared_bytes;
}

static inline void output_append(struct output *output, struct span bytes)
{
    buf_append(&output->tail, bytes.data, bytes.size);
}

/* Takes over `bytes`, and leaves them zeroed. */
void output_take(struct output *output, struct buf *bytes);
void output_share(struct output *output, struct block *block);

/* Fills in the next parts to write, and returns how many. Until some bytes are consumed, the first
 * part starts with the same ones. */
size_t output_peek(const struct output *output, struct iovec *parts, size_t capacity);
void output_consume(struct output *output, size_t size);

/* Gives back the memory of what has been sent, if that is most of it. The rest may move. */
void output_trim(struct output *output);

void output_release(struct output *output);

#endif
