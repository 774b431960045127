/* private_pool.h: a server that lives only as long as one `mwpool run`. It has a folder and a
 * session of its own, its log goes to the console, and it stops if this process is killed. */
#ifndef MW_PLAN_PRIVATE_POOL_H
#define MW_PLAN_PRIVATE_POOL_H

#include <ev.h>

#include "base/buf.h"

struct private_pool;

/* Blocks until it serves. `settings` are those of its one pool, as YAML on one line, and `flags`
 * are up to 8 words for `mwpool serve`, then NULL. NULL on failure, with a reason. */
struct private_pool *private_pool_start(struct ev_loop *loop, const char *settings,
                                        const char *const *flags, struct buf *why);
const char *private_pool_endpoint(const struct private_pool *pool);
const char *private_pool_folder(const struct private_pool *pool);

/* Blocks until all its processes have gone, for a few seconds at most. */
void private_pool_destroy(struct private_pool **poolp);

#endif
