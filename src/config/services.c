/* services.c: the pools that the server adds for itself, one for each service that the settings
 * call for. Runs in the supervisor. */
#include <assert.h>

#include "base/alloc.h"
#include "config/settings.h"

/* One worker of a built-in module, with the pools' defaults. The caller encodes its `config`. */
struct config_pool *services_add(struct tree *tree, struct config *config, const char *name,
                                 const char *module)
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
    pool->where = origin_text(nothing->origin);
    pool->name = xasprintf(CONFIG_SERVICE_PREFIX "%s", name);
    pool->directory = xstrdup("/");
    pool->workers = (struct worker_range){1, 1};
    pool->quarantine_after = 0;
    strings_add(&pool->modules, xstrdup(module));
    buf_clear(&pool->config);
    return pool;
}
