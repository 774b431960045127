/* backoff.h: when to start again what keeps dying at birth. Pure. */
#ifndef MW_SUPERVISOR_CHILDREN_BACKOFF_H
#define MW_SUPERVISOR_CHILDREN_BACKOFF_H

#include <stdbool.h>

#include "base/clock.h"

/* A child that has served for this long was not part of a crash loop. */
#define PROBATION_NS SECOND
#define BACKOFF_MAX_NS (3 * SECOND)

/* A zeroed one has seen no trouble. */
struct backoff {
    unsigned strikes;
    int64_t struck_ns;
    int64_t resume_ns; /* start nothing before this */
};

/* A child died during its boot or just after it, with no request to blame. Children that were
 * alive together make one strike, so that a large pool backs off no sooner than a small one.
 * Returns whether this death counted. */
bool backoff_strike(struct backoff *backoff, int64_t born_ns, int64_t now_ns);

/* A child has passed its probation or done work. One from before the last strike proves nothing. */
void backoff_forgive(struct backoff *backoff, int64_t born_ns);

/* Whether the deaths amount to a crash loop. */
bool backoff_is_looping(const struct backoff *backoff);

#endif
