/* sites.c: read what only a listener with `web` has, and join it to its pool. Runs in the
 * supervisor. */
#include <arpa/inet.h>

#include "base/paths.h"
#include "base/text.h"
#include "base/units.h"
#include "build_config.h"
#include "config/settings.h"

#define CALL_BODY_DEFAULT (8 * MIB)
#define SITE_BODY_DEFAULT (2048 * (uint64_t)MIB)
#define SCRIPT_NAME_VARIABLE "SCRIPT_NAME"
#define SEPARATORS ", \t\r\n"

enum {
    IPV6_BITS = 128,
    IPV4_BITS = 32,
};

/* ADDRESS, ADDRESS/BITS or `*`. */
static bool add_network(struct buf *networks, char *text)
{
    uint8_t network[sizeof(struct in6_addr) + 1] = {0};
    const char *address = strsep(&text, "/");
    const uint32_t width = strchr(address, ':') != NULL ? IPV6_BITS : IPV4_BITS;
    uint32_t bits = width;

    if (strcmp(address, "*") != 0 || text != NULL) {
        network[10] = network[11] = 0xff;
        if (inet_pton(width == IPV6_BITS ? AF_INET6 : AF_INET, address,
                      network + (IPV6_BITS - width) / 8) != 1 ||
            (text != NULL && units_parse_count(text, &bits) != NULL) || bits > width)
            return false;
        network[sizeof(struct in6_addr)] = (uint8_t)(IPV6_BITS - width + bits);
    }
    buf_append(networks, network, sizeof(network));
    return true;
}

/* An item may itself be a list with commas, as gunicorn's is. */
static bool read_some_networks(const struct reading *item)
{
    char *rest = NULL;

    if (item->node->kind != NODE_SCALAR)
        return reading_refuse(item, "expected an address; put one with colons in quotes");
    for (char *word = strtok_r(tree_copy(item->tree, span_of(item->node->text)), SEPARATORS, &rest);
         word != NULL; word = strtok_r(NULL, SEPARATORS, &rest)) {
        if (!add_network(item->field, word))
            return reading_refuse(item, "expected addresses such as 10.0.0.7, networks such as "
                                        "10.0.0.0/8, or *; names are not looked up");
    }
    return true;
}

static bool read_networks(const struct reading *reading)
{
    struct buf networks = {0};
    const bool ok =
        reading_each(&(struct reading){reading->tree, reading->setting, reading->node, &networks},
                     read_some_networks);

    *(struct span *)reading->field = tree_take(reading->tree, &networks);
    return ok;
}

/* Without the slashes at its end; or NULL if it is no path. */
static char *as_script_name(struct tree *tree, const char *text)
{
    size_t size = strlen(text);

    if ((size > 0 && text[0] != '/') || strpbrk(text, "?#\r\n") != NULL)
        return NULL;
    while (size > 0 && text[size - 1] == '/')
        size--;
    return tree_copy(tree, (struct span){text, size});
}

static bool read_script_name(const struct reading *reading)
{
    char **name = reading->field;

    *name = as_script_name(reading->tree, reading->node->text);
    return *name != NULL || reading_refuse(reading, "expected a path, such as /shop");
}

static bool read_log_file(const struct reading *reading)
{
    char *text = reading->node->text;

    *(char **)reading->field = strcmp(text, "-") == 0 ? text : reading_own_path(reading);
    return true;
}

const struct value_type type_networks = {"list", SHAPE_LIST, read_networks};
const struct value_type type_script_name = {"path", SHAPE_PLAIN, read_script_name};
const struct value_type type_log_file = {"file or -", SHAPE_PLAIN, read_log_file};

static bool check_no_site(struct tree *tree, const struct node *map)
{
    static const char *const sites_only[] = {
        "max_spool",   "max_head",   "max_websocket_message", "keep_alive",
        "script_name", "access_log", "forwarded_allow_ips",
    };

    for (size_t i = 0; i < COUNT_OF(sites_only); i++) {
        if (!section_only_with(tree, map, sites_only[i], false, "a listener with `web`"))
            return false;
    }
    return true;
}

static bool check_site(struct tree *tree, const struct node *map,
                       const struct config_listener *listener)
{
    static const char *const calls_only[] = {
        "allow", "token_file", "key", "clients", "tracebacks", "errors", "opaque", "error_reply",
    };
    const enum endpoint_kind kind = listener->endpoint.kind;

#ifndef HAVE_LLHTTP
    return tree_refuse(tree, map->origin,
                       "this build has no HTTP gateway, which needs llhttp and OpenSSL");
#endif
    if (kind != ENDPOINT_HTTP && kind != ENDPOINT_UNIX &&
        !endpoint_is_inherited(&listener->endpoint))
        return tree_refuse(tree, map->origin,
                           "a site listens on http://HOST:PORT, unix:PATH, systemd:NAME or fd://N, "
                           "not on %s",
                           listener->name);
    if (listener->auth != AUTH_NONE)
        return tree_refuse(tree, node_find(map, "auth")->origin,
                           "a site has no `auth`: its application decides who may come in");
    for (size_t i = 0; i < COUNT_OF(calls_only); i++) {
        if (!section_only_with(tree, map, calls_only[i], false,
                               "a listener for calls; one with `web` serves only its application"))
            return false;
    }
    return true;
}

static void complete_socket_file(struct tree *tree, const struct node *endpoint,
                                 struct config_listener *listener)
{
    listener->site.linked_path =
        tree_own(tree, paths_join(endpoint->origin.folder, strchr(endpoint->text, ':') + 1));
    /* Like a port on loopback, it is for a proxy that runs as another user. */
    if (!listener->has_mode)
        listener->mode = listener->group == CONFIG_NO_GROUP ? 0777 : 0770;
    listener->has_mode = true;
}

bool sites_check_listener(struct tree *tree, const struct node *map,
                          struct config_listener *listener)
{
    if (listener->max_body == 0)
        listener->max_body = listener->web != NULL ? SITE_BODY_DEFAULT : CALL_BODY_DEFAULT;
    if (listener->web == NULL)
        return check_no_site(tree, map);
    if (node_find(map, "max_spool") == NULL)
        listener->site.max_spool = MAX(listener->site.max_spool, listener->max_body);
    if (endpoint_is_file(&listener->endpoint))
        complete_socket_file(tree, node_find(map, "endpoint"), listener);
    return check_site(tree, map, listener);
}

static const char *inherited_script_name(const struct config_pool *pool)
{
    const char *name = getenv(SCRIPT_NAME_VARIABLE);

    for (size_t i = 0; i < pool->env.count; i++) {
        if (text_glob(SCRIPT_NAME_VARIABLE "=*", pool->env.items[i]))
            name = strchr(pool->env.items[i], '=') + 1;
    }
    return name != NULL ? name : "";
}

/* Other servers' [::] takes IPv4 too. That would collide with a listener for it on the port. */
static bool takes_ipv4_too(const struct config *config, const struct config_listener *listener)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct endpoint *other = &config->listeners[i].endpoint;

        if (other != &listener->endpoint && other->port == listener->endpoint.port &&
            other->port != 0)
            return false;
    }
    return strcmp(listener->endpoint.host, "::") == 0;
}

static bool join(struct tree *tree, const struct config *config, struct config_listener *listener)
{
    const struct config_pool *pool = config_find_pool(config, listener->web);
    const struct origin origin = {listener->where};
    struct config_site *site = &listener->site;

    if (pool == NULL)
        return tree_refuse(tree, origin,
                           "web: there is no pool \"%.80s\"; a listener's `web` names a pool, and "
                           "that pool's `web` names the application",
                           listener->web);
    if (pool->web == NULL)
        return tree_refuse(tree, origin, "web: the pool %s names no application with its own `web`",
                           pool->name);
    site->dual_stack = takes_ipv4_too(config, listener);
    if (site->script_name == NULL)
        site->script_name = as_script_name(tree, inherited_script_name(pool));
    return site->script_name != NULL ||
           tree_refuse(tree, origin,
                       "$" SCRIPT_NAME_VARIABLE ": \"%.80s\": expected a path, such as /shop",
                       inherited_script_name(pool));
}

static bool has_listener(const struct config *config, const struct config_pool *pool)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        if (config->listeners[i].web != NULL && strcmp(config->listeners[i].web, pool->name) == 0)
            return true;
    }
    return false;
}

bool sites_complete(struct tree *tree, struct config *config)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        if (config->listeners[i].web != NULL && !join(tree, config, &config->listeners[i]))
            return false;
    }
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct config_pool *pool = &config->pools[i];

        if (pool->web != NULL && !has_listener(config, pool))
            return tree_refuse(tree, (struct origin){pool->where},
                               "no listener serves the application of the pool %s; add one, as in "
                               "listen: [{endpoint: \"http://127.0.0.1:8000\", web: %s}]",
                               pool->name, pool->name);
    }
    return true;
}
