/* events.h: hand the router's events to this worker's subscriptions. All under the lock. */
#ifndef MW_WORKER_EVENTS_H
#define MW_WORKER_EVENTS_H

#include <stdint.h>

#include "base/buf.h"

/* The body of a RECORD_EVENT. */
void events_receive(struct span body);

/* The router dropped this many; any subscription may have wanted them. */
void events_note_missed(uint64_t count);

#endif
