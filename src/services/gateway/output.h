/* output.h: the bytes that wait to be written to one client. Large ones are queued where they lie,
 * and may be in many queues at once. A zeroed output is empty. */
#ifndef MW_SERVICES_GATEWAY_OUTPUT_H
#define MW_SERVICES_GATEWAY_OUTPUT_H

#include "base/buf.h"

struct block {
    struct buf bytes;
    size_t holders;
};

struct output {
    struct buf blocks; /* pointers to them, in order */
    size_t sent;       /* of the first */
    size_t size;       /* of all that is not sent */
    bool failed;       /* for want of memory, bytes are missing */
};

/* Takes over `bytes`, and leaves them zeroed. The caller is the one holder. */
struct block *block_create(struct buf *bytes);
void block_release(struct block **block);

/* The size of all blocks, each counted once. */
size_t blocks_size(void);

void output_append(struct output *output, struct span bytes);
void output_share(struct output *output, struct block *block);

/* The next bytes to write. Until some are consumed, they only grow. */
struct span output_peek(const struct output *output);
void output_consume(struct output *output, size_t size);

void output_release(struct output *output);

#endif
