/* backoff.h: when to start again what keeps dying as it starts. Pure. */
#ifndef MW_SUPERVISOR_CHILDREN_BACKOFF_H
#define MW_SUPERVISOR_CHILDREN_BACKOFF_H

#include <stdbool.h>

#include "base/clock.h"

/* A child that has served for this long was not part of a crash loop. */
#define MIN_UPTIME_NS SECOND
#define BACKOFF_MAX_NS (3 * SECOND)

/* A zeroed one has seen no trouble. */
struct backoff {
    unsigned failures;
    int64_t failed_ns;
    int64_t resume_ns; /* start nothing before this */
};

/* A child died during its boot or just after it, with no request to blame. Children that were
 * alive together make one failure, so that a large pool backs off no sooner than a small one.
 * Returns whether this death counted. */
bool backoff_fail(struct backoff *backoff, int64_t created_ns, int64_t now_ns);

/* A child has served that long or done work. One from before the last failure proves nothing. */
void backoff_reset(struct backoff *backoff, int64_t created_ns);

/* Whether the deaths amount to a crash loop. */
bool backoff_is_looping(const struct backoff *backoff);

#endif
