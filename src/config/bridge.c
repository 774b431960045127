/* bridge.c: read what only a nats:// listener has, and give each such listener a bridge. Runs in
 * the supervisor. The bridge reads the files itself, so here they need only exist. */
#include <errno.h>
#include <unistd.h>

#include "base/alloc.h"
#include "build_config.h"
#include "config/settings.h"
#include "wire/pack.h"

#define NATS_SCHEME "nats://"

enum {
    SERVERS_MAX = 64,
};

static bool read_text(const struct reading *reading)
{
    *(char **)reading->field = reading->node->text;
    return true;
}

static bool read_file_name(const struct reading *reading)
{
    char *path = *(char **)reading->field = reading_path(reading);

    return access(path, R_OK) == 0 ||
           reading_refuse(reading, "cannot read %s: %s", path, strerror(errno));
}

static char *url_of(struct tree *tree, struct endpoint endpoint)
{
    endpoint.kind = ENDPOINT_TCP;
    endpoint.path[0] = '\0';
    return tree_own(
        tree, xasprintf(NATS_SCHEME "%s", endpoint_format(&endpoint).text + strlen("tcp://")));
}

static bool read_server(const struct reading *item)
{
    struct strings *urls = item->field;
    const char *text = reading_text(item);
    struct endpoint endpoint;
    struct endpoint_text why;

    if (text == NULL)
        return false;
    if (urls->count == SERVERS_MAX)
        return reading_refuse(item, "at most %d servers may be named", SERVERS_MAX);
    if (strncmp(text, NATS_SCHEME, strlen(NATS_SCHEME)) == 0)
        text += strlen(NATS_SCHEME);
    if (!endpoint_parse(tree_own(item->tree, xasprintf("tcp://%s", text)), NULL, &endpoint, &why))
        return reading_refuse(item, "expected HOST:PORT");
    strings_add(item->tree, urls, url_of(item->tree, endpoint));
    return true;
}

static bool read_nats(const struct reading *reading)
{
    const struct config_nats *nats = reading->field;
    const struct origin origin = reading->node->origin;

    if (!section_read(reading->tree, &section_nats, reading->node, reading->field))
        return false;
    if ((nats->user == NULL) != (nats->password_file == NULL))
        return tree_refuse(reading->tree, origin, "user and password_file go together");
    if ((nats->nkey == NULL) != (nats->nkey_file == NULL))
        return tree_refuse(reading->tree, origin, "nkey and nkey_file go together");
    if ((nats->tls_certificate == NULL) != (nats->tls_key == NULL))
        return tree_refuse(reading->tree, origin, "tls_certificate and tls_key go together");
    if (!!nats->user + !!nats->token_file + !!nats->credentials_file + !!nats->nkey > 1)
        return tree_refuse(reading->tree, origin,
                           "give only one of user, token_file, credentials_file and nkey");
    return true;
}

const struct value_type type_nats = {"map", SHAPE_MAP, read_nats};
const struct value_type type_nats_servers = {"list", SHAPE_LIST, .read_item = read_server};
const struct value_type type_text = {"text", SHAPE_PLAIN, read_text};
const struct value_type type_file_name = {"file", SHAPE_PLAIN, read_file_name};

static bool has_credentials(const struct config_nats *nats)
{
    return nats->user != NULL || nats->token_file != NULL || nats->credentials_file != NULL ||
           nats->nkey != NULL || nats->tls_certificate != NULL;
}

/* As src/services/nats reads it. */
static void pack_settings(struct tree *tree, struct buf *out,
                          const struct config_listener *listener)
{
    const struct config_nats *nats = &listener->nats;

    pack_map(out, 17);
    pack_key_text(out, "endpoint", listener->name);
    pack_key_text(out, "prefix", listener->endpoint.path);
    pack_text(out, "urls");
    pack_array(out, 1 + nats->servers.count);
    pack_text(out, url_of(tree, listener->endpoint));
    for (size_t i = 0; i < nats->servers.count; i++)
        pack_text(out, nats->servers.items[i]);
    strings_pack(out, "events", &nats->events);
    pack_key_text(out, "user", nats->user);
    pack_key_text(out, "password_file", nats->password_file);
    pack_key_text(out, "token_file", nats->token_file);
    pack_key_text(out, "credentials_file", nats->credentials_file);
    pack_key_text(out, "nkey", nats->nkey);
    pack_key_text(out, "nkey_file", nats->nkey_file);
    pack_key_bool(out, "tls", nats->tls);
    pack_key_text(out, "tls_ca", nats->tls_ca);
    pack_key_text(out, "tls_certificate", nats->tls_certificate);
    pack_key_text(out, "tls_key", nats->tls_key);
    pack_key_uint(out, "job_lease_ns", (uint64_t)nats->job_lease_ns);
    pack_key_uint(out, "job_keep_ns", (uint64_t)nats->job_keep_ns);
    pack_key_uint(out, "job_replicas", nats->job_replicas);
}

bool bridge_complete(struct tree *tree, const struct node *map, struct config_listener *listener)
{
#ifndef HAVE_NATS
    return tree_refuse(tree, map->origin, "this build has no NATS bridge, which needs libnats");
#endif
    if (node_find(map, "nats") == NULL &&
        !section_read(tree, &section_nats, node_create(tree, NODE_MAP, map->origin),
                      &listener->nats))
        return false;
    if (listener->endpoint.port == 0)
        return tree_refuse(tree, map->origin, "%s needs the NATS server's port", listener->name);
    if (node_find(map, "errors") != NULL || node_find(map, "opaque") != NULL)
        return tree_refuse(tree, map->origin, "errors and opaque apply only to a stream or ZeroMQ");
    listener->has_auth |= has_credentials(&listener->nats);
    if (!listener->has_auth && !endpoint_is_loopback(&listener->endpoint))
        return tree_refuse(tree, map->origin,
                           "%s can be reached from other machines, so the file must give "
                           "credentials under \"nats:\", or say \"auth: none\", which lets in "
                           "anyone who can connect to NATS",
                           listener->name);
    return true;
}

void bridge_add_services(struct tree *tree, struct config *config)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        struct config_listener *listener = &config->listeners[i];
        struct buf settings = {0};

        if (listener->endpoint.kind != ENDPOINT_NATS)
            continue;
        if (listener->service_number == 0)
            listener->service_number = ++config->last_bridge;
        pack_settings(tree, &settings, listener);

        struct config_pool *pool =
            services_add(tree, config, "nats", listener->service_number, &settings);
        pool->reads_files = has_credentials(&listener->nats) || listener->nats.tls_ca != NULL;
        pool->listener = listener->name;
        jobs_make_room(config, pool);
    }
}
