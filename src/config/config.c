/* config.c: load and free a configuration: the file, then the flags over it, then the table. Runs
 * in the supervisor. */
#include "config/config.h"

#include <pwd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "config/document.h"
#include "config/files.h"
#include "config/settings.h"
#include "config/site_folders.h"

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value != NULL && value[0] != '\0' ? value : NULL;
}

bool config_state_dir_is_named(void)
{
    return variable("MWPOOL_STATE_DIR") != NULL || variable("STATE_DIRECTORY") != NULL;
}

char *config_default_state_dir(void)
{
    const char *ours = variable("MWPOOL_STATE_DIR");
    const char *systemd = variable("STATE_DIRECTORY"); /* a list, with colons */

    if (ours != NULL)
        return xstrdup(ours);
    return systemd != NULL ? xmemdup(systemd, strcspn(systemd, ":")) : config_usual_state_dir();
}

char *config_usual_state_dir(void)
{
    const char *xdg = variable("XDG_STATE_HOME");
    const char *home = variable("HOME");

    if (xdg != NULL && xdg[0] == '/')
        return paths_join(xdg, "mwpool");
    if (home == NULL) {
        const struct passwd *entry = getpwuid(geteuid());

        home = entry != NULL ? entry->pw_dir : NULL;
    }
    return home != NULL ? paths_join(home, ".local/state/mwpool") : NULL;
}

/* A server that gains a site must not leave its jobs behind in the usual folder. */
static bool wants_site_folder(const struct config *config, const struct config_source *source)
{
    bool only_sites = true;

    for (size_t i = 0; i < config->pool_count; i++)
        only_sites &= config->pools[i].web != NULL;
    return !config_state_dir_is_named() && (source->web != NULL || only_sites);
}

static char *choose_state_dir(struct config *config, const struct config_source *source)
{
    const struct config *running = source->running;

    config->has_site_folder =
        running != NULL ? running->has_site_folder : wants_site_folder(config, source);
    if (!config->has_site_folder)
        return config_default_state_dir();
    if (running != NULL)
        return xstrdup(running->state_dir);
    return site_folders_choose(config, source->web != NULL ? source->web->name : NULL);
}

static bool complete_state_dir(struct tree *tree, struct config *config,
                               const struct config_source *source)
{
    if (config->state_dir != NULL)
        return true;

    char *state_dir = choose_state_dir(config, source);
    if (state_dir == NULL) {
        buf_printf(tree->why, "%s for the state folder; name one with --state-dir",
                   config->has_site_folder ? "neither the home, /tmp nor /dev/shm can be used"
                                           : "this user has no home");
        return false;
    }
    config->state_dir = tree_own(tree, paths_join(source->folder, state_dir));
    free(state_dir);
    if (config->has_site_folder && source->running == NULL) {
        config->site_project = tree_copy(tree, span_of(site_folders_project(config, source->web)));
        config->site_start = tree_copy(tree, span_of(config_source_folder(source)));
    }
    return true;
}

static bool read_file(struct tree *tree, const char *path, struct origin origin, struct buf *text)
{
    const char *problem = files_read_text(path, TREE_BYTES_MAX, text);

    return problem == NULL ? tree_parse(tree, buf_span(text), origin)
                           : tree_refuse(tree, origin, "cannot read it: %s", problem);
}

static bool read_tree(struct tree *tree, const struct config_source *source, struct origin origin,
                      struct config *config)
{
    if (tree->root == NULL)
        tree->root = node_create(tree, NODE_MAP, origin);
    return (tree->root->kind != NODE_MAP ||
            (source->web != NULL ? web_flags_apply : flags_apply)(tree, source)) &&
           section_read(tree, &section_server, tree->root, config);
}

static bool complete(struct tree *tree, const struct config_source *source, struct config *config)
{
    if (source->executor != NULL)
        return executor_complete(tree, config, source->executor);
    if (!user_complete(tree, &config->user) || !sites_complete(tree, config) ||
        !complete_state_dir(tree, config, source))
        return false;
    if (source->running != NULL && !running_keep_fixed(tree, config, source->running))
        return false;
    if (!jobs_add_store(tree, config))
        return false;
    gateway_add_services(tree, config);
    bridge_add_services(tree, config);
    return true;
}

const char *config_source_folder(const struct config_source *source)
{
    return source->linked_folder != NULL ? source->linked_folder : source->folder;
}

/* The folder of the file, or else `base`. Symbolic links stay. */
static char *folder_of(struct tree *tree, const char *file, const char *base)
{
    if (file == NULL)
        return tree_copy(tree, span_of(base));

    char *path = tree_own(tree, paths_join(base, file));
    path[MAX(strrchr(path, '/') - path, 1)] = '\0';
    return path;
}

struct config *config_load(const struct config_source *source, struct buf *why)
{
    struct config *config = xcalloc(1, sizeof(*config));
    struct tree tree = {.memory = xcheck(msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE)), .why = why};
    struct buf text = {0};
    const char *base = config_source_folder(source);
    const char *path =
        source->file != NULL ? tree_own(&tree, paths_join(base, source->file)) : NULL;
    const struct origin origin = {path != NULL ? source->file : "the command line", 0,
                                  folder_of(&tree, source->file, base),
                                  folder_of(&tree, source->file, source->folder)};

    config->memory = tree.memory;
    if ((path != NULL && !read_file(&tree, path, origin, &text)) ||
        !read_tree(&tree, source, origin, config) || !complete(&tree, source, config)) {
        document_mention_invisibles(buf_span(&text), why);
        config_destroy(&config);
    }
    buf_release(&text);
    return config;
}

void config_destroy(struct config **configp)
{
    struct config *config = *configp;

    if (config == NULL)
        return;
    *configp = NULL;
    for (size_t i = 0; i < config->listener_count; i++)
        explicit_bzero(config->listeners[i].secret_key, CONFIG_KEY_BYTES);
    free(config->listeners);
    msgpack_zone_free(config->memory);
    free(config->services);
    free(config);
}

struct config_listener *config_find_listener(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        if (strcmp(config->listeners[i].name, name) == 0)
            return &config->listeners[i];
    }
    return NULL;
}

const struct config_pool *config_find_pool(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        if (strcmp(config->pools[i].name, name) == 0)
            return &config->pools[i];
    }
    return NULL;
}

const struct config_pool *config_find_service(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->service_count; i++) {
        if (strcmp(config->services[i].name, name) == 0)
            return &config->services[i];
    }
    return NULL;
}

const char *config_pool_code(const struct config_pool *pool)
{
    return pool->web != NULL ? pool->web : pool->python;
}

size_t config_source_size(const char *code)
{
    if (code[0] != '/')
        return strcspn(code, ":");

    const char *end = strstr(code, ".py:");
    return end != NULL ? (size_t)(end - code) + strlen(".py") : strlen(code);
}

const char *config_interface_name(const struct config_pool *pool)
{
    return type_interface.words[pool->interface];
}

bool config_has_site(const struct config *config)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        if (config->pools[i].web != NULL)
            return true;
    }
    return false;
}

bool config_is_command(const struct config_pool *pool, const char *method)
{
    for (size_t i = 0; i < pool->exec.count; i++) {
        const char *command = pool->exec.items[i];

        if (span_is((struct span){command, strcspn(command, "=")}, method))
            return true;
    }
    return false;
}

const struct config_method *config_find_method(const struct config_pool *pool, const char *name)
{
    for (size_t i = 0; i < pool->method_count; i++) {
        if (strcmp(pool->methods[i].name, name) == 0)
            return &pool->methods[i];
    }
    return NULL;
}
