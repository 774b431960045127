/* generation.h: one start of a pool's template, and the workers that it forks. */
#ifndef MW_SUPERVISOR_GENERATION_H
#define MW_SUPERVISOR_GENERATION_H

#include "supervisor/model.h"

/* Starts the template, with `settings` for the server's part of its brief. The new generation is
 * the pool's next, and has as many seats as the serving one, as far as `range` allows. */
void generation_start(struct pool *pool, const struct config *settings,
                      const struct config_pool *config, struct worker_range range);

/* Dismisses its workers, and clears the pointer. It goes once they and the template have. */
void generation_retire(struct generation **generationp);

/* Closes and frees what is due. May free the generation. */
void generation_tidy(struct generation *generation);

/* For the end of the program: frees it, whatever is still running. */
void generation_destroy(struct generation *generation);

bool generation_can_fork(const struct generation *generation);

/* Orders a worker for a seat. False with errno. */
bool generation_order_worker(struct generation *generation, uint32_t index);

/* Adds the lowest free seats, or takes away the highest, within its range. */
void generation_resize(struct generation *generation, uint32_t seat_count);

enum readiness {
    READINESS_PENDING,
    READINESS_READY,
    READINESS_FAILED, /* its `failure` says why */
};

/* Whether a pool's next generation may take over. */
enum readiness generation_readiness(struct generation *generation);

#endif
