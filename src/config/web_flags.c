/* web_flags.c: write the flags of `mwpool web` into the tree, as a site's pool and its listeners.
 * Runs in the supervisor. */
#include "base/alloc.h"
#include "base/text.h"
#include "config/settings.h"
#include "wire/web.h"

#define WEB_POOL "web"
#define FIRST_ACTIVATED 3 /* descriptor */

struct site {
    struct tree *tree;
    const struct config_source *source;
    const char *pool_name;
    struct node *pool;
    struct node *listeners; /* a list of maps, which is apart from `listen` until the end */
};

static struct origin origin_of(const struct site *site, const char *name)
{
    return (struct origin){name, 0, site->source->web->linked_folder, site->source->web->folder};
}

static void set(struct tree *tree, struct node *map, const char *key, const char *value,
                struct origin origin)
{
    struct node *node = node_item_at(tree, map, key, origin);

    node_reset(node, NODE_SCALAR, origin);
    node->text = tree_copy(tree, span_of(value));
}

static const char *text_at(const struct node *map, const char *key)
{
    const struct node *node = node_find(map, key);

    return node != NULL && node->kind == NODE_SCALAR ? node->text : "";
}

static bool refuse_shape(struct tree *tree, const struct node *node)
{
    return tree_refuse(tree, node->origin, "expected a map, as in {NAME: VALUE}");
}

/* With no application on the command line, the flags describe the file's site. */
static bool adopt_pool(struct site *site, const struct node *pools)
{
    for (struct node *pool = pools->first; pool != NULL; pool = pool->next) {
        if (node_find(pool, "web") == NULL)
            continue;
        if (site->pool != NULL)
            return tree_refuse(site->tree, pool->key->origin,
                               "this is a second site; run a file with several by 'mwpool serve'");
        site->pool = pool;
        site->pool_name = pool->key->text;
    }
    return site->pool != NULL ||
           tree_refuse(site->tree, (struct origin){site->tree->root->origin.name},
                       "no pool has `web`; name the application, as in 'mwpool web shop.wsgi'");
}

static bool make_pool(struct site *site)
{
    const char *application = site->source->web->application;
    const struct origin origin = origin_of(site, "the application");
    struct node *pools = node_item_at(site->tree, site->tree->root, "pools", origin);

    if (pools->kind != NODE_MAP)
        return refuse_shape(site->tree, pools);
    if (application == NULL)
        return adopt_pool(site, pools);
    site->pool_name = WEB_POOL;
    site->pool = node_item_at(site->tree, pools, WEB_POOL, origin);
    if (site->pool->kind != NODE_MAP)
        return refuse_shape(site->tree, site->pool);
    set(site->tree, site->pool, "web", application, origin);
    return true;
}

/* `listen`, as a list even if it is missing or a lone item. */
static struct node *listen_list(struct tree *tree)
{
    struct node *listen = node_item_at(tree, tree->root, "listen", tree->root->origin);
    struct node *lone = node_create(tree, listen->kind, listen->origin);

    if (listen->kind == NODE_LIST)
        return listen;
    *lone = *listen;
    node_reset(listen, NODE_LIST, listen->origin);
    if (lone->kind == NODE_SCALAR || lone->count > 0)
        node_add(tree, listen, NULL, lone);
    return listen;
}

static void take_file_listeners(struct site *site)
{
    struct node *listen = listen_list(site->tree);
    struct node *item = listen->first;

    node_reset(listen, NODE_LIST, listen->origin);
    for (struct node *next; item != NULL; item = next) {
        const bool is_ours = strcmp(text_at(item, "web"), site->pool_name) == 0;

        next = item->next;
        node_add(site->tree, is_ours ? site->listeners : listen, NULL, item);
    }
}

static void add_listener(struct site *site, const char *endpoint, const char *origin_name)
{
    const struct origin origin = origin_of(site, origin_name);
    struct node *map = node_create(site->tree, NODE_MAP, origin);

    set(site->tree, map, "endpoint", endpoint, origin);
    set(site->tree, map, "web", site->pool_name, origin);
    node_add(site->tree, site->listeners, NULL, map);
}

static void add_binds(struct site *site, bool defaults)
{
    const struct config_web *web = site->source->web;

    for (size_t i = 0; i < web->flag_count; i++) {
        const struct config_web_flag *flag = &web->flags[i];

        if (strcmp(flag->setting, "endpoint") == 0 && flag->is_default == defaults)
            add_listener(site, flag->value, flag->origin);
    }
}

static bool has_endpoint(const struct node *list, const char *glob)
{
    for (const struct node *item = list->first; item != NULL; item = item->next) {
        if (text_glob(glob, item->kind == NODE_SCALAR ? item->text : text_at(item, "endpoint")))
            return true;
    }
    return false;
}

/* Those of systemd's sockets that no other listener names. */
static void add_activated(struct site *site)
{
    const struct strings *names = &site->source->web->activated;
    const struct node *others = listen_list(site->tree);

    for (size_t i = 0; i < names->count; i++) {
        char *by_name = tree_own(site->tree, xasprintf("systemd:%s", names->items[i]));
        char *by_number = tree_own(site->tree, xasprintf("fd://%zu", FIRST_ACTIVATED + i));

        if (!has_endpoint(others, by_name) && !has_endpoint(others, by_number))
            add_listener(site, by_number, "$LISTEN_FDS");
    }
}

/* The first of these that there are: inherited sockets that are named, systemd's, --bind, the
 * file's, and the default. systemd's come so early because gunicorn drops --bind for them. */
static void choose_listeners(struct site *site)
{
    struct node *named = site->listeners;

    site->listeners = node_create(site->tree, NODE_LIST, named->origin);
    add_binds(site, false);
    if (site->listeners->count > 0)
        named = site->listeners;
    site->listeners = node_create(site->tree, NODE_LIST, named->origin);
    if (!has_endpoint(named, "systemd:*") && !has_endpoint(named, "fd://*"))
        add_activated(site);
    if (site->listeners->count == 0)
        site->listeners = named;
    if (site->listeners->count == 0)
        add_binds(site, true);
}

static void set_flag(const struct site *site, struct node *map, const struct config_web_flag *flag)
{
    if (!flag->is_default || node_find(map, flag->setting) == NULL)
        set(site->tree, map, flag->setting, flag->value, origin_of(site, flag->origin));
}

static void set_on_listeners(const struct site *site, const struct config_web_flag *flag)
{
    const bool is_for_files =
        strcmp(flag->setting, "mode") == 0 || strcmp(flag->setting, "group") == 0;

    for (struct node *map = site->listeners->first; map != NULL; map = map->next) {
        if (!is_for_files || text_glob("unix:*", text_at(map, "endpoint")))
            set_flag(site, map, flag);
    }
}

/* It adds to the file's variables. What is no map is refused when it is read. */
static void set_variable(const struct site *site, struct node *pool,
                         const struct config_web_flag *flag)
{
    const struct origin origin = origin_of(site, flag->origin);
    const char *equals = strchr(flag->value, '=');
    const struct span name = {flag->value, (size_t)(equals - flag->value)};
    struct node *env = node_item_at(site->tree, pool, "env", origin);

    if (env->kind == NODE_MAP)
        set(site->tree, env, tree_copy(site->tree, name), equals + 1, origin);
}

/* The pool of the code that flags such as --python name, or NULL. */
static struct node *companion(const struct site *site)
{
    for (size_t i = 0; i < site->source->flag_count; i++) {
        if (flags_names_code(&site->source->flags[i]))
            return node_find(node_find(site->tree->root, "pools"), FLAG_POOL);
    }
    return NULL;
}

static void apply_web_flag(const struct site *site, const struct config_web_flag *flag)
{
    if (strcmp(flag->setting, "endpoint") == 0)
        return;
    if (flag->of_listener) {
        set_on_listeners(site, flag);
    } else if (section_find(&section_server, flag->setting) != NULL) {
        set_flag(site, site->tree->root, flag);
    } else if (strcmp(flag->setting, "env") != 0) {
        set_flag(site, site->pool, flag);
    } else {
        set_variable(site, site->pool, flag);
        if (companion(site) != NULL)
            set_variable(site, companion(site), flag);
    }
}

/* The KEY of a --set, if only listeners have such a setting; else NULL. */
static const char *listener_key(struct tree *tree, const struct config_flag *given)
{
    const size_t size = strcspn(given->value, "=");
    const char *key = tree_copy(tree, (struct span){given->value, size});

    if (strcmp(given->name, "set") != 0 || given->value[size] != '=' ||
        section_find(&section_server, key) != NULL || section_find(&section_pool, key) != NULL)
        return NULL;
    return section_find(&section_listener, key) != NULL ? key : NULL;
}

/* Code that flags name gets a pool beside the site's, with the same interpreter. */
static bool apply_serve_flag(const struct site *site, const struct config_flag *given)
{
    const bool is_set = strcmp(given->name, "set") == 0;
    const bool has_companion = companion(site) != NULL;
    const bool is_its_method = is_set && has_companion && text_glob("methods.*", given->value) &&
                               !text_glob("methods.*" WEB_METHOD_SUFFIX ".*", given->value);
    const bool is_shared = is_set && has_companion && text_glob("interpreter=*", given->value);

    if (flags_names_code(given) || listener_key(site->tree, given) != NULL)
        return true;
    if ((is_its_method || is_shared) &&
        !flags_apply_one(site->tree, site->source, given, FLAG_POOL))
        return false;
    return is_its_method || flags_apply_one(site->tree, site->source, given, site->pool_name);
}

static bool apply_serve_flags(const struct site *site)
{
    const struct config_source *source = site->source;

    for (size_t i = 0; i < source->flag_count; i++) {
        if (flags_names_code(&source->flags[i]) &&
            !flags_apply_one(site->tree, source, &source->flags[i], FLAG_POOL))
            return false;
    }
    for (size_t i = 0; i < source->flag_count; i++) {
        if (!apply_serve_flag(site, &source->flags[i]))
            return false;
    }
    return true;
}

static void apply_listener_sets(const struct site *site)
{
    for (size_t i = 0; i < site->source->flag_count; i++) {
        const struct config_flag *given = &site->source->flags[i];
        const char *key = listener_key(site->tree, given);

        if (key != NULL)
            set_on_listeners(
                site, &(struct config_web_flag){"--set", key, given->value + strlen(key) + 1});
    }
}

bool web_flags_apply(struct tree *tree, const struct config_source *source)
{
    struct site site = {tree, source,
                        .listeners = node_create(tree, NODE_LIST, tree->root->origin)};

    if (!make_pool(&site))
        return false;
    take_file_listeners(&site);
    if (!apply_serve_flags(&site))
        return false;
    choose_listeners(&site);
    apply_listener_sets(&site);
    for (size_t i = 0; i < source->web->flag_count; i++)
        apply_web_flag(&site, &source->web->flags[i]);
    for (struct node *item = site.listeners->first, *next; item != NULL; item = next) {
        next = item->next;
        node_add(tree, listen_list(tree), NULL, item);
    }
    return true;
}
