/* seats.h: keeps a worker in each of a pool's seats: the first ones, and their replacements. */
#ifndef MW_SUPERVISOR_CHILDREN_SEATS_H
#define MW_SUPERVISOR_CHILDREN_SEATS_H

#include "supervisor/model.h"

/* Spawns the workers that are missing and dismisses those that have been replaced. */
void seats_fill(struct pool *pool);

/* How many have no worker that serves and is to stay. */
uint32_t seats_unfilled(const struct generation *generation);

/* Whether a worker that has left its seat still has a request to finish. */
bool seats_have_drainers(const struct generation *generation);

/* Whether the worker's seat is to be filled again, but not while it lives. */
bool seats_await_end_of(const struct child *worker);

/* The worker writes what a load reads. A replacement that is on its way has loaded too soon. */
void seats_note_state(struct child *worker);

/* At a commit. Where the old worker has state, its seat's new worker loaded too soon, and has
 * only shown that the code works: another loads once the old one has ended. */
void seats_end_trials(struct generation *generation);

#endif
