/* gateway.c: read what only a listener for HTTP has, and give each such listener a gateway. Runs
 * in the supervisor, which reads the secrets before it gives up its privileges. */
#include <ctype.h>

#include "base/alloc.h"
#include "config/files.h"
#include "config/settings.h"
#include "wire/pack.h"
#include "wire/web.h"

#define SECRET_FILE_MAX (64 * KIB)

static bool read_tokens(const struct reading *reading)
{
    const char *text = reading_file(reading, SECRET_FILE_MAX, files_read_text).data;
    struct strings *tokens = reading->field;

    if (text == NULL)
        return false;
    for (text += strspn(text, " \t\r\n"); *text != '\0'; text += strspn(text, " \t\r\n")) {
        const char *start = text;

        if (*text == '#') {
            text += strcspn(text, "\r\n");
            continue;
        }
        while (isgraph((unsigned char)*text))
            text++;
        strings_add(reading->tree, tokens,
                    tree_copy(reading->tree, (struct span){start, (size_t)(text - start)}));
        text += strspn(text, " \t");
        if (strchr("\r\n", *text) == NULL)
            return reading_refuse(reading, "each line must be one token, in ASCII with no spaces");
    }
    return tokens->count > 0 || reading_refuse(reading, "the file holds no token");
}

static bool read_pem(const struct reading *reading, const char *label)
{
    const char *text = reading_file(reading, SECRET_FILE_MAX, files_read_text).data;

    if (text == NULL)
        return false;
    if (strstr(text, label) == NULL)
        return reading_refuse(reading, "the file is not PEM, with a line that ends \"%s\"", label);
    *(const char **)reading->field = text;
    return strstr(text, "ENCRYPTED") == NULL ||
           reading_refuse(reading, "the key must not have a passphrase");
}

static bool read_certificate(const struct reading *reading)
{
    return read_pem(reading, "CERTIFICATE-----");
}

static bool read_private_key(const struct reading *reading)
{
    return read_pem(reading, "PRIVATE KEY-----");
}

const struct value_type type_tokens = {"file", SHAPE_PLAIN, read_tokens};
const struct value_type type_certificate = {"file", SHAPE_PLAIN, read_certificate};
const struct value_type type_private_key = {"file", SHAPE_PLAIN, read_private_key};

static void pack_site(struct tree *tree, struct buf *out, const struct config *config,
                      const struct config_listener *listener)
{
    const struct config_site *site = &listener->site;

    if (listener->web == NULL) {
        pack_nil(out);
        return;
    }
    pack_map(out, 9);
    pack_key_text(out, "method", tree_own(tree, xasprintf("%s" WEB_METHOD_SUFFIX, listener->web)));
    pack_key_text(
        out, "spool_dir",
        tree_own(tree, xasprintf("%s/spool-%u", config->state_dir, listener->service_number)));
    pack_key_uint(out, "max_spool", site->max_spool);
    pack_key_uint(out, "max_head", site->max_head);
    pack_key_uint(out, "keep_alive_ns", (uint64_t)site->keep_alive_ns);
    pack_text(out, "trusted");
    pack_bin(out, site->trusted);
    pack_key_text(out, "script_name", site->script_name);
    pack_key_text(out, "access_log", site->access_log);
    pack_key_uint(out, "max_websocket_message", site->max_websocket_message);
}

/* As src/services/gateway/settings.c reads it. */
static void pack_settings(struct tree *tree, struct buf *out, const struct config *config,
                          const struct config_listener *listener)
{
    pack_map(out, 8);
    strings_pack(out, "tokens", &listener->tokens);
    strings_pack(out, "allow", &listener->allow);
    pack_key_text(out, "tls_certificate", listener->tls_certificate);
    pack_key_text(out, "tls_key", listener->tls_key);
    pack_key_bool(out, "loopback", endpoint_is_loopback(&listener->endpoint));
    pack_key_uint(out, "max_body", listener->max_body);
    pack_key_uint(out, "send_timeout_ns", (uint64_t)config->send_timeout_ns);
    pack_text(out, "site");
    pack_site(tree, out, config, listener);
}

void gateway_add_services(struct tree *tree, struct config *config)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        struct config_listener *listener = &config->listeners[i];
        struct buf settings = {0};

        if (!config_listener_has_gateway(listener))
            continue;
        if (listener->service_number == 0)
            listener->service_number = ++config->last_gateway;
        pack_settings(tree, &settings, config, listener);
        services_add(tree, config, "gateway", listener->service_number, &settings)->listener =
            listener->name;
    }
}
