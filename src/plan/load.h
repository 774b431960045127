/* load.h: build a plan's whole tree: macros, contexts and skipped actors too. */
#ifndef MW_PLAN_LOAD_H
#define MW_PLAN_LOAD_H

#include "plan/actor.h"

struct loading {
    const struct plan_settings *settings;
    struct backends *backends;
    bool dry;
    bool quiet; /* its warnings have been given before */
};

/* NULL on failure, with the place and the cause appended to `why`. Blocks for remote macros and
 * hosted actors. */
struct actor *load_plan(const struct loading *loading, struct buf *why);

#endif
