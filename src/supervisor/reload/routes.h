/* routes.h: which pool serves each method, and with what limits. */
#ifndef MW_SUPERVISOR_RELOAD_ROUTES_H
#define MW_SUPERVISOR_RELOAD_ROUTES_H

#include "supervisor/model.h"

/* The message TO_ROUTER_ROUTES, in the making. A zeroed one is empty. */
struct routes {
    struct buf pools;   /* pool_spec */
    struct buf methods; /* method_spec */
    struct buf schemas;
};

/* Adds a generation that has had a ready worker. These two return false with one line in `why`. */
bool routes_add(struct routes *routes, const struct generation *generation, struct buf *why);

/* Checks that no method is served twice. */
bool routes_finish(struct routes *routes, struct buf *why);

/* Once they are finished. */
bool routes_have_method(const struct routes *routes, const char *name);

struct routes_head routes_head(const struct routes *routes);
void routes_release(struct routes *routes);

#endif
