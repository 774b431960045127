/* spares.h: workers that have loaded their code and wait for a seat, so that a replacement does not
 * have to load it. A pool does without them whenever they are any trouble. */
#ifndef MW_SUPERVISOR_CHILDREN_SPARES_H
#define MW_SUPERVISOR_CHILDREN_SPARES_H

#include "channel/child.h"
#include "supervisor/model.h"

/* Spawns a spare, if one is missing. Call it while none of the generation's workers is starting. */
void spares_replenish(struct generation *generation);

/* Gives a seat to a spare. False if there is none. */
bool spares_promote(struct generation *generation, uint32_t index);

/* A worker or a spare has loaded its code. */
void spares_note_load(const struct child *worker, const struct loaded *loaded);

/* A promoted spare has found that `what` has changed since it loaded. Its seat is free again. */
void spares_note_stale(struct child *worker, struct span what);

/* Whether its end is a spare's, which is nothing against the pool. Then call spares_note_loss. */
bool spares_include(const struct child *child);
void spares_note_loss(const struct child *spare, const char *why);

/* Whether the code loads only where no worker has it loaded, as when it takes a port or a lock; or
 * must not be loaded ahead. */
bool spares_are_impossible(const struct generation *generation);

/* Workers wait for that: what a spare or a trial saves at its exit is old, and must not come last.
 */
bool spares_are_closing(const struct pool *pool);

void spares_report(const struct generation *generation, struct pool_health *health);

#endif
