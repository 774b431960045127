/* listeners.c: read `listen`, and refuse what would be unsafe or meaningless. Runs in the
 * supervisor. */
#include <grp.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/units.h"
#include "build_config.h"
#include "config/files.h"
#include "config/keys.h"
#include "config/settings.h"

enum {
    LISTENERS_MAX = 128,
    REPLY_FILE_MAX = 64 * 1024,
};

static bool read_endpoint(const struct reading *reading)
{
    const struct node *node = reading->node;
    struct endpoint *endpoint = reading->field;
    struct endpoint_text why;

    if (!endpoint_parse(node->text, node->origin.anchor, endpoint, &why))
        return tree_refuse(reading->tree, node->origin, "%s", why.text);
#ifndef HAVE_LLHTTP
    if (endpoint->kind == ENDPOINT_HTTP)
        return reading_refuse(
            reading, "this build has no HTTP gateway, which needs llhttp, wslay and OpenSSL");
#endif
    return true;
}

static bool read_mode(const struct reading *reading)
{
    const char *digits = reading->node->text;

    if (strncasecmp(digits, "0o", 2) == 0)
        digits += 2;
    else if (strlen(digits) == 4 && digits[0] == '0')
        digits++;
    if (strlen(digits) != 3 || strspn(digits, "01234567") != 3)
        return reading_refuse(reading, "expected three octal digits, as in 0660");
    *(mode_t *)reading->field = (mode_t)strtoul(digits, NULL, 8);
    return true;
}

static bool read_group(const struct reading *reading)
{
    const struct group *entry = getgrnam(reading->node->text);
    uint32_t number = 0;

    if (entry == NULL && units_parse_count(reading->node->text, &number) != NULL)
        return reading_refuse(reading, "there is no such group");
    *(gid_t *)reading->field = entry != NULL ? entry->gr_gid : number;
    return true;
}

static bool read_secret_key(const struct reading *reading)
{
    struct buf why = {0};

    return keys_read_secret(reading_path(reading), reading->field, &why) ||
           tree_refuse(reading->tree, reading->node->origin, "key: %s",
                       tree_take(reading->tree, &why).data);
}

static bool read_client_keys(const struct reading *reading)
{
    struct buf keys = {0}, why = {0};
    const bool ok = keys_read_folder(reading_path(reading), &keys, &why);

    *(struct span *)reading->field = tree_take(reading->tree, &keys);
    return ok || tree_refuse(reading->tree, reading->node->origin, "clients: %s",
                             tree_take(reading->tree, &why).data);
}

static bool read_method_name(const struct reading *reading)
{
    *(char **)reading->field = reading->node->text;
    return reading_check_method(reading, reading->node->text);
}

static bool read_reply_file(const struct reading *reading)
{
    struct span *reply = reading->field;

    *reply = reading_file(reading, REPLY_FILE_MAX, files_read);
    return reply->data != NULL;
}

static const char *auth_advice(const struct endpoint *endpoint)
{
    if (endpoint->kind == ENDPOINT_HTTP)
        return "\"auth: token\" checks bearer tokens, and ";
    return endpoint_is_zmq(endpoint) ? "\"auth: curve\" checks keys, and " : "";
}

static bool check_auth(struct tree *tree, const struct node *map,
                       const struct config_listener *listener)
{
    const struct endpoint *endpoint = &listener->endpoint;
    bool curve = listener->auth == AUTH_CURVE;

    if (!listener->has_auth && listener->web == NULL && !endpoint_is_inherited(endpoint) &&
        !endpoint_is_loopback(endpoint))
        return tree_refuse(tree, map->origin,
                           "%s can be reached from other machines, so the file must name its "
                           "auth: %s\"auth: none\" lets in anyone who can connect",
                           listener->name, auth_advice(endpoint));
    if (curve && !endpoint_is_zmq(endpoint))
        return tree_refuse(tree, map->origin, "auth: curve is for ZeroMQ, which %s is not",
                           listener->name);
    if (curve && (node_find(map, "key") == NULL || node_find(map, "clients") == NULL))
        return tree_refuse(tree, map->origin, "auth: curve needs both key and clients");
    return section_only_with(tree, map, "key", curve, "auth: curve") &&
           section_only_with(tree, map, "clients", curve, "auth: curve");
}

static bool check_http(struct tree *tree, const struct node *map,
                       const struct config_listener *listener)
{
    bool http = config_listener_has_gateway(listener);
    bool token = listener->auth == AUTH_TOKEN;

    if (token && !http)
        return tree_refuse(tree, map->origin, "auth: token is for HTTP, which %s is not",
                           listener->name);
    if (token && listener->tokens.count == 0)
        return tree_refuse(tree, map->origin, "auth: token needs a token_file");
    if (http && (listener->tls_certificate == NULL) != (listener->tls_key == NULL))
        return tree_refuse(tree, map->origin, "TLS needs both tls_certificate and tls_key");
    return section_only_with(tree, map, "token_file", token, "auth: token") &&
           section_only_with(tree, map, "tls_certificate", http, "an http:// listener") &&
           section_only_with(tree, map, "tls_key", http, "an http:// listener") &&
           section_only_with(tree, map, "max_body", http, "an http:// listener") &&
           section_only_with(tree, map, "errors", !http, "a stream or ZeroMQ") &&
           section_only_with(tree, map, "opaque", !http, "a stream or ZeroMQ");
}

static bool check_listener(struct tree *tree, const struct node *map,
                           const struct config_listener *listener)
{
    bool is_file = endpoint_is_file(&listener->endpoint);

    return check_auth(tree, map, listener) && check_http(tree, map, listener) &&
           section_only_with(tree, map, "nats", listener->endpoint.kind == ENDPOINT_NATS,
                             "a nats:// listener") &&
           section_only_with(tree, map, "tracebacks", config_listener_has_service(listener),
                             "HTTP and NATS; streams and ZeroMQ always get them") &&
           section_only_with(tree, map, "mode", is_file, "a socket file") &&
           section_only_with(tree, map, "group", is_file, "a socket file") &&
           section_only_with(tree, map, "error_reply", listener->opaque != NULL,
                             "an opaque listener");
}

/* A bare endpoint is short for {endpoint: ...}. */
static const struct node *as_map(struct tree *tree, const struct node *node)
{
    if (node->kind != NODE_SCALAR)
        return node;

    struct node *map = node_create(tree, NODE_MAP, node->origin);
    node_add(tree, map, node_create_scalar(tree, span_of("endpoint"), node->origin),
             node_create_scalar(tree, span_of(node->text), node->origin));
    return map;
}

static bool read_listener(const struct reading *item)
{
    struct config *config = item->field;
    const struct node *map = as_map(item->tree, item->node);

    if (config->listener_count == LISTENERS_MAX)
        return reading_refuse(item, "a server has at most %d listeners", LISTENERS_MAX);
    config->listeners =
        xreallocarray(config->listeners, config->listener_count + 1, sizeof(*config->listeners));

    struct config_listener *listener = &config->listeners[config->listener_count++];
    *listener =
        (struct config_listener){tree_where(item->tree, map->origin), .group = CONFIG_NO_GROUP};
    if (!section_read(item->tree, &section_listener, map, listener))
        return false;
    if (node_find(map, "endpoint") == NULL)
        return tree_refuse(item->tree, map->origin, "a listener needs an endpoint");
    listener->name = tree_copy(item->tree, span_of(endpoint_format(&listener->endpoint).text));

    const struct config_listener *first = config_find_listener(config, listener->name);
    if (first != listener)
        return tree_refuse(item->tree, map->origin, "%s is listed twice; also at %s",
                           listener->name, first->where);
    if (listener->endpoint.kind == ENDPOINT_NATS && !bridge_complete(item->tree, map, listener))
        return false;
    return sites_check_listener(item->tree, map, listener) &&
           check_listener(item->tree, map, listener);
}

bool config_listener_has_gateway(const struct config_listener *listener)
{
    return listener->endpoint.kind == ENDPOINT_HTTP || listener->web != NULL;
}

bool config_listener_has_service(const struct config_listener *listener)
{
    return config_listener_has_gateway(listener) || listener->endpoint.kind == ENDPOINT_NATS;
}

bool config_listener_is_zeromq(const struct config_listener *listener)
{
    return endpoint_is_zmq(&listener->endpoint) || listener->auth == AUTH_CURVE;
}

const struct value_type type_listeners = {"list", SHAPE_LIST, .read_item = read_listener};
const struct value_type type_endpoint = {"endpoint", SHAPE_PLAIN, read_endpoint};
const struct value_type type_mode = {"octal", SHAPE_PLAIN, read_mode};
const struct value_type type_group = {"group", SHAPE_PLAIN, read_group};
const struct value_type type_secret_key = {"file", SHAPE_PLAIN, read_secret_key};
const struct value_type type_client_keys = {"folder", SHAPE_PLAIN, read_client_keys};
const struct value_type type_method_name = {"method", SHAPE_PLAIN, read_method_name};
const struct value_type type_reply_file = {"file", SHAPE_PLAIN, read_reply_file};
