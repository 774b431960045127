/* executor.c: make a configuration that of an executor's server: one pool that runs the owner's
 * Python where the owner stands, with no state folder and no service. Runs in the supervisor. */
#include "config/settings.h"

bool executor_complete(struct tree *tree, struct config *config, const struct strings *python)
{
    struct config_pool *pool = &config->pools[0];

    if (config->state_dir != NULL || config->user.name != NULL || config->listener_count > 0 ||
        config_pool_code(pool) != NULL || pool->private_tmp)
        return tree_refuse(tree, tree->root->origin,
                           "an executor has no state_dir, user, listen, python or private_tmp");
    for (size_t i = 0; i < python->count; i++)
        strings_add(tree, &pool->executor, tree_copy(tree, span_of(python->items[i])));
    if (node_find(node_find(node_find(tree->root, "pools"), pool->name), "modules") == NULL)
        pool->modules = (struct strings){0}; /* it has code, so it needs no `test` */
    pool->directory = NULL;
    return true;
}
