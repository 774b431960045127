/* generation.h: one start of a pool's template, and the workers that it forks. */
#ifndef MW_SUPERVISOR_CHILDREN_GENERATION_H
#define MW_SUPERVISOR_CHILDREN_GENERATION_H

#include "supervisor/model.h"

/* Starts the template, with `settings` for the server's part of what it is told. The new generation
 * is the pool's next, and has as many seats as the serving one, as far as `range` allows. It has
 * the code of `snapshot`, or with NULL, that on disk. */
void generation_start(struct pool *pool, const struct config *settings,
                      const struct config_pool *config, struct worker_range range,
                      struct snapshot *snapshot);

/* If these settings change anything for a service, starts a next generation with them. That is
 * only a template: its load checks them, and it forks the replacements of the running worker. */
void generation_reload_service(struct pool *pool, const struct config *settings,
                               const struct config_pool *config);

/* Gives such a generation the workers of the last one, and sends them its settings. */
void generation_inherit(struct generation *generation, struct generation *from,
                        const struct config *settings);

/* Its first worker has found a shared resource in the code, and is to be the template. */
void generation_adopt_template(struct child *worker);

/* The handler of a template's link. */
void generation_hear_template(void *template, struct link_message *message);

/* Dismisses its workers, and clears the pointer. It goes once they and the template have. */
void generation_retire(struct generation **generationp);

/* With no successor, it turns new callers away, and ends the waits that would hold it. */
void generation_drain_service(struct child *worker);

/* Closes and frees what is due. May free the generation. */
void generation_tidy(struct generation *generation);

/* For the end of the program: frees it, whatever is still running. */
void generation_destroy(struct generation *generation);

bool generation_can_fork(const struct generation *generation);
bool generation_has_serving_worker(const struct generation *generation);

/* Whether so many workers may be spawned now. If not, the loop wakes when it is worth asking. */
bool generation_prepare(const struct generation *generation, size_t count);

/* Spawns a worker for a seat, or with NO_SEAT, a spare. False with errno. */
#define NO_SEAT UINT32_MAX
bool generation_spawn_worker(struct generation *generation, uint32_t index);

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
