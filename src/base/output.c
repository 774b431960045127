/* output.c: queue a peer's own bytes and shared blocks, in one order. */
#include "base/output.h"

#define TRIFLING_BYTES (16 * KIB)

/* Its bytes are in a block, or else its own. */
struct piece {
    struct span unsent;
    struct block *block;
    struct buf own;
};

static struct piece *pieces_of(const struct output *output)
{
    return (struct piece *)(void *)output->pieces.data;
}

static void release_piece(struct piece *piece)
{
    block_release(&piece->block);
    buf_release(&piece->own);
}

static void push(struct output *output, struct piece piece)
{
    buf_append(&output->pieces, &piece, sizeof(piece));
    if (output->pieces.failed) {
        output->tail.failed = true;
        release_piece(&piece);
        return;
    }
    output->piece_bytes += piece.unsent.size;
    if (piece.block != NULL)
        output->shared_bytes += piece.unsent.size;
}

static void push_own(struct output *output, struct buf *bytes)
{
    const struct buf own = *bytes;

    if (own.size == 0)
        return;
    *bytes = (struct buf){0};
    output->tail.failed |= own.failed;
    push(output, (struct piece){buf_span(&own), NULL, own});
}

void output_take(struct output *output, struct buf *bytes)
{
    push_own(output, &output->tail);
    push_own(output, bytes);
    output->tail.failed |= bytes->failed;
    buf_release(bytes);
}

void output_share(struct output *output, struct block *block)
{
    output->tail.failed |= block->bytes.failed;
    if (block->bytes.size < BLOCK_WORTH_BYTES) {
        output_append(output, buf_span(&block->bytes));
        return;
    }
    push_own(output, &output->tail);
    push(output, (struct piece){buf_span(&block->bytes), block_hold(block)});
}

size_t output_peek(const struct output *output, struct iovec *parts, size_t capacity)
{
    size_t count = MIN(output->pieces.size / sizeof(struct piece), capacity);

    for (size_t i = 0; i < count; i++) {
        const struct span unsent = pieces_of(output)[i].unsent;

        parts[i] = (struct iovec){(void *)unsent.data, unsent.size};
    }
    if (count < capacity && output->tail.size > 0)
        parts[count++] = (struct iovec){output->tail.data, output->tail.size};
    return count;
}

void output_consume(struct output *output, size_t size)
{
    while (size > 0 && output->piece_bytes > 0) {
        struct piece *first = pieces_of(output);
        const size_t sent = MIN(size, first->unsent.size);

        size -= sent;
        first->unsent = span_after(first->unsent, sent);
        output->piece_bytes -= sent;
        if (first->block != NULL)
            output->shared_bytes -= sent;
        if (first->unsent.size == 0) {
            release_piece(first);
            buf_consume(&output->pieces, sizeof(*first));
        }
        if (output->piece_bytes == 0)
            buf_release(&output->pieces);
    }
    buf_consume(&output->tail, size);
}

void output_trim(struct output *output)
{
    struct buf *tail = &output->tail, smaller = {0};

    if (tail->failed || tail->consumed + tail->room <= 2 * tail->size + TRIFLING_BYTES)
        return;
    buf_append(&smaller, tail->data, tail->size);
    if (smaller.failed)
        return;
    buf_release(tail);
    *tail = smaller;
}

void output_release(struct output *output)
{
    output_consume(output, output->piece_bytes);
    buf_release(&output->tail);
    *output = (struct output){0};
}
