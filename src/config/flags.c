/* flags.c: write the flags of `serve` into the tree, where they replace what the file says and are
 * then read like the rest. Runs in the supervisor. */
#include "config/settings.h"

#define JOBS_PREFIX "jobs."
#define METHODS_PREFIX "methods."

struct flag {
    const char *option;
    const char *setting; /* NULL for --set */
    const char *form;    /* of a value that has a key */
    bool names_code;
};

static const struct flag flags[] = {
    {"--listen", "listen"},
    {"--workers", "workers"},
    {"--timeout", "timeout"},
    {"--module", "modules", .names_code = true},
    {"--python", "python", .names_code = true},
    {"--exec", "exec", "METHOD=COMMAND", .names_code = true},
    {"--stdio", "stdio", "METHOD[,METHOD]...=COMMAND", .names_code = true},
    {"--set", NULL, "KEY=VALUE"},
    {"--state-dir", "state_dir"},
};

static const struct flag *flag_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (strcmp(flags[i].option + strlen("--"), name) == 0)
            return &flags[i];
    }
    return NULL;
}

bool flags_names_code(const struct config_flag *given)
{
    const struct flag *flag = flag_named(given->name);

    return flag != NULL && flag->names_code;
}

static bool names_code(const struct config_source *source)
{
    for (size_t i = 0; i < source->flag_count; i++) {
        if (flags_names_code(&source->flags[i]))
            return true;
    }
    return false;
}

/* The pool that flags describe. NULL, and refused, if a flag would add one by accident. */
static struct node *flag_pool(struct tree *tree, const struct config_source *source,
                              const char *name, struct origin origin)
{
    struct node *pools = node_find(tree->root, "pools");
    struct node *pool = NULL;

    if (pools->kind == NODE_MAP && node_find(pools, name) == NULL && !names_code(source)) {
        tree_refuse(tree, origin, "flags describe the pool \"%s\", and %s has none", name,
                    source->file);
        return NULL;
    }
    pool = pools->kind == NODE_MAP ? node_item_at(tree, pools, name, origin) : pools;
    if (pool->kind == NODE_MAP)
        return pool;
    tree_refuse(tree, pool->origin, "expected a map, as in {NAME: VALUE}");
    return NULL;
}

/* Splits KEY=VALUE: returns the key, and leaves the value. */
static struct node *take_key(struct tree *tree, const char **value, struct origin origin)
{
    const char *start = *value;
    const char *equals = strchr(start, '=');

    if (equals == NULL || equals == start) {
        tree_refuse(tree, origin, "\"%.80s\": expected %s", start,
                    flag_named(origin.name + strlen("--"))->form);
        return NULL;
    }
    *value = equals + 1;
    return node_create_scalar(tree, (struct span){start, (size_t)(equals - start)}, origin);
}

/* Repeated flags add up to a list or a map; otherwise the last one wins. */
static bool assign(struct tree *tree, struct node *node, enum value_shape shape, const char *value,
                   struct origin origin)
{
    enum node_kind kind = shape == SHAPE_MAP ? NODE_MAP : NODE_LIST;
    const struct node *key = NULL;

    if (shape == SHAPE_PLAIN) {
        node_reset(node, NODE_SCALAR, origin);
        node->text = tree_copy(tree, span_of(value));
        return true;
    }
    if (node->origin.line > 0 || node->kind != kind)
        node_reset(node, kind, origin);
    if (shape == SHAPE_MAP) {
        key = take_key(tree, &value, origin);
        if (key == NULL)
            return false;
        if (node_find(node, key->text) != NULL)
            return tree_refuse(tree, origin, "\"%.80s\" is given twice", key->text);
    }
    node_add(tree, node, key, node_create_scalar(tree, span_of(value), origin));
    return true;
}

/* `value` is METHODS=COMMAND. */
static bool assign_stdio(struct tree *tree, struct node *node, const char *value,
                         struct origin origin)
{
    struct node *methods = take_key(tree, &value, origin);

    if (methods == NULL)
        return false;
    if (node->origin.line == 0 && node->count > 0)
        return tree_refuse(tree, origin,
                           "a pool has one program; for several, give each a pool in a file");
    node_reset(node, NODE_MAP, origin);
    node_add(tree, node, node_create_scalar(tree, span_of("methods"), origin), methods);
    return assign(tree, node_item_at(tree, node, "command", origin), SHAPE_PLAIN, value, origin);
}

/* Sets `name` in a map of that section's settings. What is no map is refused when it is read. */
static bool apply_within(struct tree *tree, struct node *map, const struct section *section,
                         const char *name, const char *value, struct origin origin)
{
    const struct setting *setting = section_find(section, name);

    if (setting == NULL)
        return section_refuse_key(tree, node_create_scalar(tree, span_of(name), origin), section,
                                  NULL);
    return map->kind != NODE_MAP ||
           assign(tree, node_item_at(tree, map, name, origin), setting->type->shape, value, origin);
}

/* `path` is METHOD.SETTING, and a method's name may have dots of its own. */
static bool apply_to_method(struct tree *tree, struct node *pool, const char *path,
                            const char *value, struct origin origin)
{
    const char *dot = strrchr(path, '.');
    struct node *map = node_item_at(tree, pool, "methods", origin);

    if (dot == NULL)
        return tree_refuse(tree, origin, "expected " METHODS_PREFIX "METHOD.SETTING=VALUE");
    if (map->kind == NODE_MAP)
        map = node_item_at(tree, map, tree_copy(tree, (struct span){path, (size_t)(dot - path)}),
                           origin);
    return apply_within(tree, map, &section_method, dot + 1, value, origin);
}

bool flags_apply_one(struct tree *tree, const struct config_source *source,
                     const struct config_flag *given, const char *pool_name)
{
    const struct flag *flag = flag_named(given->name);
    const char *value = given->value;

    if (flag == NULL)
        return tree_refuse(tree, (struct origin){given->name}, "there is no such flag");

    struct origin origin = {flag->option, 0, config_source_folder(source), source->folder};
    if (source->web != NULL && flag->names_code) /* code is found from --chdir */
        origin.folder = source->web->linked_folder;

    const struct node *key = flag->setting != NULL
                                 ? node_create_scalar(tree, span_of(flag->setting), origin)
                                 : take_key(tree, &value, origin);
    if (key == NULL)
        return false;
    if (strncmp(key->text, JOBS_PREFIX, strlen(JOBS_PREFIX)) == 0)
        return apply_within(tree, node_item_at(tree, tree->root, "jobs", origin), &section_jobs,
                            key->text + strlen(JOBS_PREFIX), value, origin);
    if (strncmp(key->text, METHODS_PREFIX, strlen(METHODS_PREFIX)) == 0) {
        struct node *pool = flag_pool(tree, source, pool_name, origin);

        return pool != NULL &&
               apply_to_method(tree, pool, key->text + strlen(METHODS_PREFIX), value, origin);
    }

    const struct setting *of_server = section_find(&section_server, key->text);
    const struct setting *setting = of_server ? of_server : section_find(&section_pool, key->text);
    if (setting == NULL)
        return section_refuse_key(tree, key, &section_server, &section_pool);

    enum value_shape shape = setting->type->shape;
    if (flag->setting == NULL && shape != SHAPE_PLAIN && shape != SHAPE_LIST)
        return tree_refuse(tree, origin, "%s is no plain setting; put it in a file", key->text);

    struct node *map = of_server != NULL ? tree->root : flag_pool(tree, source, pool_name, origin);
    if (map == NULL)
        return false;

    struct node *node = node_item_at(tree, map, key->text, origin);
    return setting->type == &type_stdio ? assign_stdio(tree, node, value, origin)
                                        : assign(tree, node, shape, value, origin);
}

bool flags_apply(struct tree *tree, const struct config_source *source)
{
    struct node *pools = node_item_at(tree, tree->root, "pools", tree->root->origin);

    if (pools->kind == NODE_MAP && pools->count == 0)
        node_item_at(tree, pools, FLAG_POOL, pools->origin);
    for (size_t i = 0; i < source->flag_count; i++) {
        if (!flags_apply_one(tree, source, &source->flags[i], FLAG_POOL))
            return false;
    }
    return true;
}
