/* place.h: choose the one line of Python that an incident names. */
#ifndef MW_SUPERVISOR_EVIDENCE_PLACE_H
#define MW_SUPERVISOR_EVIDENCE_PLACE_H

#include "base/buf.h"

/* A stack is a line of heading and then frames as faulthandler writes them, innermost first. Its
 * place is the innermost frame of the user's own code; if all is installed, the innermost. Returns
 * whether it is the user's. A `place` that is not empty gives way only to one that is. */
bool place_in_stack(struct buf *place, const char *stack);

/* The same for stacks that follow each other: the first with a frame of the user's has it. */
void place_in_stacks(struct buf *place, const char *stacks);

#endif
