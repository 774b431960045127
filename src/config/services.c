/* services.c: the pools that the server adds for itself, one for each service that the settings
 * call for. Runs in the supervisor. */
#include <assert.h>

#include "base/alloc.h"
#include "config/settings.h"

/* One worker of a built-in module, with the pools' defaults. */
struct config_pool *services_add(struct tree *tree, struct config *config, const char *module,
                                 uint32_t number, struct buf *settings)
{
    const struct node *nothing = node_create(tree, NODE_MAP, tree->root->origin);

    config->services =
        xreallocarray(config->services, config->service_count + 1, sizeof(*config->services));
    struct config_pool *pool = &config->services[config->service_count++];
    *pool = (struct config_pool){0};
    bool has_defaults = section_read(tree, &section_pool, nothing, pool);
    assert(has_defaults);
    (void)has_defaults;

    pool->service = true;
    pool->preload = true;
    pool->where = tree_where(tree, nothing->origin);
    pool->name =
        tree_own(tree, number == 1 ? xasprintf(CONFIG_SERVICE_PREFIX "%s", module)
                                   : xasprintf(CONFIG_SERVICE_PREFIX "%s-%u", module, number));
    pool->directory = tree_copy(tree, span_of("/"));
    pool->workers = (struct worker_range){1, 1};
    pool->quarantine_after = 0;
    strings_add(tree, &pool->modules, module);
    pool->config = tree_take(tree, settings);
    return pool;
}
