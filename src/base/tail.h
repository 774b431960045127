/* tail.h: the last of what a program has written to its standard error. A zeroed one is empty. */
#ifndef MW_BASE_TAIL_H
#define MW_BASE_TAIL_H

#include "base/buf.h"

enum {
    TAIL_BYTES = 4096
};

struct tail {
    size_t size;
    char data[TAIL_BYTES];
};

void tail_add(struct tail *tail, struct span more);

/* Without the piece of a character at which it may start. Safe whatever the struct holds. */
struct span tail_text(const struct tail *tail);

#endif
