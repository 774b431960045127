/* pool.h: each pool as a whole: its growing, shrinking, backing off and health. */
#ifndef MW_SUPERVISOR_CHILDREN_POOL_H
#define MW_SUPERVISOR_CHILDREN_POOL_H

#include "supervisor/model.h"

struct pool *pool_named(const char *name); /* or NULL */
struct pool *pool_create(const char *name);
void pool_destroy(struct pool *pool);

/* Fills its seats, and does all that can wait until the loop is about to sleep. May free the pool.
 */
void pool_reconcile(struct pool *pool);

/* A worker or a template has ended unasked, or been aborted. */
void pool_lost_child(struct child *child, bool early);

/* Whether this child's failure to boot says anything that the last one's did not. */
bool pool_failure_is_new(const struct child *child);

/* Counts a failure to start against the pool. */
void pool_count_failure(struct pool *pool, int64_t created_ns, const char *fault);

void pool_grow(struct pool *pool, uint32_t waiting);
void pool_scale(struct pool *pool, struct worker_range range);

/* Those that are retired, and still have a request to finish. */
uint32_t pool_draining_generations(const struct pool *pool);

void pool_health(const struct pool *pool, struct pool_health *health);

/* Of a pool that serves: whether its pause is over. If not, the loop will wake when it is. */
bool pool_may_start(const struct pool *pool);

#endif
