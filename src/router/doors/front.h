/* front.h: the front door. A door turns bytes into a call and brings it here, and turns what comes
 * back through its connection's ops into bytes. */
#ifndef MW_ROUTER_DOORS_FRONT_H
#define MW_ROUTER_DOORS_FRONT_H

#include "router/core/core.h"

#define REMOVED_REFUSAL "a reload has removed this listener"

/* front.c: takes a call, which will get exactly one answer. */
void front_take(const struct call *call);

/* nested.c: the door of workers' own calls. */
bool nested_take_record(struct worker *worker, const struct record *record);

#endif
