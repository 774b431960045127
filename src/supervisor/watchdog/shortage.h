/* shortage.h: when memory is nearly out, and whose doing that is. Pure. */
#ifndef MW_SUPERVISOR_WATCHDOG_SHORTAGE_H
#define MW_SUPERVISOR_WATCHDOG_SHORTAGE_H

#include <stdbool.h>

#include "base/clock.h"

/* Of the machine or of a cgroup, in bytes. Page cache counts as available. */
struct memory_room {
    int64_t limit;
    int64_t available;
};

/* What can still be taken before memory is nearly out; negative once it is. */
int64_t shortage_margin(struct memory_room room);

/* Whether a worker has grown so much since its boot that to replace it would be a real relief. */
bool shortage_blames(struct memory_room room, int64_t boot_bytes, int64_t bytes);

/* How long until the next look, given what the last one saw. */
int64_t shortage_gap_ns(struct memory_room room, struct memory_room before);

#endif
