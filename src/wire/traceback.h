/* traceback.h: what is left out for a listener without `tracebacks`: the paths and source lines
 * that the server itself puts into errors and events. What a handler chooses to say stays. */
#ifndef MW_WIRE_TRACEBACK_H
#define MW_WIRE_TRACEBACK_H

#include "base/buf.h"

/* Why a boot or a reload failed is one line, which a traceback may follow. */
static inline struct span traceback_headline(struct span why)
{
    return (struct span){why.data, span_find(why, 0, '\n')};
}

/* Each takes an encoded value and returns it; or, if it has a traceback, fills the empty `space`
 * with the rest and returns that, which is empty if memory ran out. */
struct span traceback_leave_out_of_error(struct buf *space, struct span error);
struct span traceback_leave_out_of_event(struct buf *space, const char *tag, struct span data);

#endif
