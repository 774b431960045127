/* pools.c: read `pools`: each one's code, environment and methods. Runs in the supervisor. */
#include <ctype.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "base/text.h"
#include "build_config.h"
#include "config/cpus.h"
#include "config/settings.h"

enum {
    POOLS_MAX = 256,
    POOL_NAME_MAX = 63,
    WEB_CONCURRENCY = 1000,
};

#define PROGRAM_POOL_SUFFIX ".stdio"

static bool read_module(const struct reading *item)
{
    const char *name = reading_text(item);

    if (name == NULL)
        return false;
#ifndef HAVE_CURL
    if (strcmp(name, "http") == 0)
        return reading_refuse(item, "this build has no HTTP client, which needs libcurl");
#endif
    if (strchr(name, '/') != NULL || text_glob("*.so", name))
        strings_add(item->tree, item->field, reading_path(item));
    else if (strcmp(name, "test") == 0 || strcmp(name, "fault") == 0 || strcmp(name, "http") == 0)
        strings_add(item->tree, item->field, name);
    else
        return reading_refuse(item, "expected test, fault, http or the path of a .so file");
    return true;
}

static bool read_command(const struct reading *item)
{
    const char *method = item->node->key->text;
    const char *command = reading_text(item);

    if (command == NULL || !reading_check_method(item, method))
        return false;
    if (strchr(method, '=') != NULL)
        return reading_refuse(item, "the method's name cannot hold \"=\"");
    strings_add(item->tree, item->field, tree_own(item->tree, xasprintf("%s=%s", method, command)));
    return true;
}

static bool read_variable(const struct reading *item)
{
    const char *name = item->node->key->text;

    if (name[0] == '\0' || strchr(name, '=') != NULL)
        return reading_refuse(item, "\"%.80s\" cannot be a variable's name", name);
    if (item->node->kind != NODE_SCALAR)
        return reading_refuse(item, "the value of %.80s must be text; put it in quotes", name);
    strings_add(item->tree, item->field,
                tree_own(item->tree, xasprintf("%s=%s", name, item->node->text)));
    return true;
}

static bool read_python(const struct reading *reading)
{
#ifndef HAVE_PYTHON
    return reading_refuse(reading, "this build has no Python workers, which need Python's headers");
#endif
    char *text = reading->node->text;
    bool is_file = strchr(text, '/') != NULL || text_glob("*.py", text) || strstr(text, ".py:");

    *(char **)reading->field = is_file ? reading_path(reading) : text;
    return true;
}

/* A factory's arguments may hold anything, so only what precedes the colon can be a path. */
static bool read_web(const struct reading *reading)
{
    const char *text = reading->node->text;
    const char *name = text + config_source_size(text);
    struct reading code = *reading;

    if (name == text || strcmp(name, ":") == 0)
        return reading_refuse(reading, "expected MODULE or MODULE:NAME, as in shop.wsgi");
    code.node = node_create_scalar(reading->tree, (struct span){text, (size_t)(name - text)},
                                   reading->node->origin);
    if (!read_python(&code))
        return false;
    *(char **)code.field = tree_own(code.tree, xasprintf("%s%s", *(char **)code.field, name));
    return true;
}

static bool read_interpreter(const struct reading *reading)
{
    char *text = reading->node->text;

    *(char **)reading->field = strchr(text, '/') != NULL ? reading_path(reading) : text;
    return true;
}

static bool read_method(const struct reading *item)
{
    struct config_pool *pool = item->field;
    const struct node *key = item->node->key;
    struct config_method *method = &pool->methods[pool->method_count++];

    method->where = tree_where(item->tree, key->origin);
    method->name = key->text;
    return reading_check_method(item, key->text) &&
           section_read(item->tree, &section_method, item->node, method);
}

static bool read_methods(const struct reading *reading)
{
    struct config_pool *pool = reading->field;

    pool->methods = tree_allocate(reading->tree, reading->node->count * sizeof(*pool->methods));
    return reading_each(reading, read_method);
}

static char *default_interpreter(void)
{
    const char *environment = getenv("VIRTUAL_ENV");

    if (paths_launching_python() != NULL)
        return xstrdup(paths_launching_python());
    if (environment != NULL && environment[0] == '/')
        return xasprintf("%s/bin/python", environment);
    return xstrdup("python3");
}

/* Where the code was named, since module names and commands are looked up from there. */
static const char *default_directory(const struct config_pool *pool, const struct node *map)
{
    const struct node *code = node_find(map, pool->stdio.command.count > 0 ? "stdio" : "python");

    if (code == NULL)
        code = node_find(map, "web");
    if (code == NULL)
        code = node_find(map, "exec");
    return (code != NULL ? code : map)->origin.folder;
}

/* The defaults that depend on other settings, or on the machine. */
static void complete(struct tree *tree, struct config_pool *pool, const struct node *map)
{
    const bool is_python = config_pool_code(pool) != NULL;

    if (pool->exec.count > 0)
        strings_add(tree, &pool->modules, "exec");
    if (pool->stdio.command.count > 0)
        strings_add(tree, &pool->modules, "stdio");
    if (pool->modules.count == 0 && !is_python)
        strings_add(tree, &pool->modules, "test");
    if (is_python && pool->interpreter == NULL)
        pool->interpreter = tree_own(tree, default_interpreter());
    if (!pool->has_max_requests_jitter || pool->max_requests == 0)
        pool->max_requests_jitter = pool->max_requests / 10;
    if (!pool->has_preload)
        pool->preload = !is_python;
    if (pool->directory == NULL)
        pool->directory = tree_copy(tree, span_of(default_directory(pool, map)));
    if (pool->workers.max == 0) {
        uint32_t usable = cpus_usable();

        pool->workers.min = pool->workers.max = CLAMP(usable, 2, CONFIG_WORKERS_MAX);
    }
}

static bool complete_web(struct tree *tree, struct config_pool *pool, const struct node *map)
{
    if (pool->web == NULL)
        return section_only_with(tree, map, "threads", false, "a pool with `web`") &&
               section_only_with(tree, map, "interface", false, "a pool with `web`");
    if (pool->python != NULL)
        return tree_refuse(tree, node_find(map, "python")->origin,
                           "a pool has either `web` or `python`; give each a pool of its own");
    /* Quarantine would refuse a page to everyone because one visitor's request had hung. */
    if (node_find(map, "quarantine_after") == NULL)
        pool->quarantine_after = 0;
    if (node_find(map, "concurrency") == NULL)
        pool->concurrency = WEB_CONCURRENCY;
    return true;
}

static bool check_allow_options(struct tree *tree, const struct config_pool *pool,
                                const struct node *map)
{
    for (size_t i = 0; i < pool->method_count; i++) {
        const char *name = pool->methods[i].name;

        if (pool->methods[i].allow_options && !config_is_command(pool, name))
            return tree_refuse(tree, node_find(node_find(map, "methods"), name)->origin,
                               "allow_options is for commands, and `exec` has no \"%.80s\"", name);
    }
    return true;
}

/* It ends up in paths, process titles and metrics. */
static bool is_pool_name(const char *name)
{
    size_t length = 0;

    while (isalnum((unsigned char)name[length]) || name[length] == '_' ||
           (length > 0 && (name[length] == '-' || name[length] == '.')))
        length++;
    return name[length] == '\0' && length > 0 && length <= POOL_NAME_MAX;
}

static void share_out_methods(struct tree *tree, struct config_pool *pool, struct config_pool *warm)
{
    const size_t count = pool->method_count;

    warm->methods = tree_allocate(tree, count * sizeof(*warm->methods));
    warm->method_count = pool->method_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct config_pool *owner =
            strings_have(&warm->stdio.methods, pool->methods[i].name) ? warm : pool;

        owner->methods[owner->method_count++] = pool->methods[i];
    }
}

/* A worker dies with its warm program, and would take other code's requests and state along. So
 * beside other code, the program gets a pool of its own, with the same settings. */
static bool split_off_program(const struct reading *item, struct config_pool *pool)
{
    struct config *config = item->field;
    char *name = tree_own(item->tree, xasprintf("%s" PROGRAM_POOL_SUFFIX, pool->name));

    if (!is_pool_name(name) || node_find(node_find(item->tree->root, "pools"), name) != NULL)
        return tree_refuse(item->tree, item->node->key->origin,
                           "this pool's `stdio` program needs a pool of its own, and the name "
                           "\"%s\" is taken or too long",
                           name);

    struct config_pool *warm = &config->pools[config->pool_count++];
    *warm = *pool;
    pool->stdio = (struct config_stdio){0};
    warm->name = name;
    warm->modules = warm->exec = (struct strings){0};
    warm->python = warm->web = warm->interpreter = NULL;
    warm->has_preload = warm->has_spares = false;
    share_out_methods(item->tree, pool, warm);
    complete(item->tree, warm, item->node);
    return check_allow_options(item->tree, warm, item->node);
}

static bool read_pool(const struct reading *item)
{
    struct config *config = item->field;
    const struct node *key = item->node->key;
    struct config_pool *pool = &config->pools[config->pool_count++];

    pool->where = tree_where(item->tree, key->origin);
    pool->name = key->text;
    if (!is_pool_name(key->text))
        return tree_refuse(item->tree, key->origin,
                           "\"%.80s\" cannot name a pool: use up to %d letters, digits and _, "
                           "with - or . after the first",
                           key->text, POOL_NAME_MAX);
    if (text_glob(CONFIG_SERVICE_PREFIX "*", key->text))
        return tree_refuse(item->tree, key->origin, "pools named %s* are the server's own",
                           CONFIG_SERVICE_PREFIX);
    if (item->node->kind != NODE_MAP && section_find(&section_pool, key->text) != NULL)
        return tree_refuse(item->tree, key->origin,
                           "%s is a pool's setting; put a name, such as default:, above it",
                           key->text);
    if (!section_read(item->tree, &section_pool, item->node, pool))
        return false;

    const bool has_code =
        pool->modules.count > 0 || config_pool_code(pool) != NULL || pool->exec.count > 0;
    if (has_code && pool->stdio.command.count > 0 && !split_off_program(item, pool))
        return false;
    complete(item->tree, pool, item->node);
    return complete_web(item->tree, pool, item->node) &&
           check_allow_options(item->tree, pool, item->node);
}

static bool read_pools(const struct reading *reading)
{
    struct config *config = reading->field;

    if (reading->node->count > POOLS_MAX)
        return reading_refuse(reading, "a server has at most %d pools", POOLS_MAX);
    /* Each may be split in two. */
    config->pools = tree_allocate(reading->tree, 2 * reading->node->count * sizeof(*config->pools));
    return reading_each(reading, read_pool);
}

const struct value_type type_pools = {"map", SHAPE_MAP, read_pools};
const struct value_type type_modules = {"list", SHAPE_LIST, .read_item = read_module};
const struct value_type type_commands = {"map", SHAPE_MAP, .read_item = read_command};
const struct value_type type_python = {"module or file", SHAPE_PLAIN, read_python};
const struct value_type type_web = {"module or file", SHAPE_PLAIN, read_web};
const struct value_type type_interpreter = {"program", SHAPE_PLAIN, read_interpreter};
const struct value_type type_environment = {"map", SHAPE_MAP, .read_item = read_variable};
const struct value_type type_methods = {"map", SHAPE_MAP, read_methods};
