/* settings.c: take over the settings that the supervisor has read and checked. Runs in the
 * gateway's template, and in the gateway at a reload. */
#include "services/gateway/settings.h"

#include <mwpool/worker.h>
#include <openssl/ssl.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "services/gateway/address.h"
#include "services/gateway/transport.h"

#define CALLS_HEAD_BYTES_MAX (16 * KIB)

enum {
    CALLS_BODY_BYTES_A_SECOND = 16384,
    SITE_BODY_BYTES_A_SECOND = 512, /* a telephone on a bad line must get through */
};

struct settings settings;

static struct span text_in(msgpack_object value)
{
    return (struct span){value.via.str.ptr, value.via.str.size};
}

static void read_tokens(msgpack_object_array list)
{
    settings.token_digests =
        xreallocarray(settings.token_digests, list.size + 1, SHA256_DIGEST_LENGTH);
    settings.token_count = list.size;
    for (size_t i = 0; i < list.size; i++)
        xcheck(SHA256((const void *)list.ptr[i].via.str.ptr, list.ptr[i].via.str.size,
                      settings.token_digests[i]));
}

static void read_allow(msgpack_object_array globs)
{
    buf_release(&settings.allow);
    for (size_t i = 0; i < globs.size; i++) {
        buf_append(&settings.allow, globs.ptr[i].via.str.ptr, globs.ptr[i].via.str.size);
        buf_append(&settings.allow, "", 1);
    }
    xcheck(settings.allow.failed ? NULL : &settings);
}

/* A connection that is open keeps the certificate that it began with. */
static const char *read_tls(msgpack_object certificate, msgpack_object key)
{
    const char *why = NULL;
    SSL_CTX *tls = key.type == MSGPACK_OBJECT_STR
                       ? transport_prepare_tls(text_in(certificate), text_in(key), &why)
                       : NULL;

    if (why == NULL) {
        SSL_CTX_free(settings.tls);
        settings.tls = tls;
    }
    return why;
}

/* NULL for nil. */
static void replace_text(char **text, msgpack_object value)
{
    free(*text);
    *text =
        value.type == MSGPACK_OBJECT_STR ? xmemdup(value.via.str.ptr, value.via.str.size) : NULL;
}

static void trust(struct span networks)
{
    buf_clear(&settings.trusted);
    buf_append(&settings.trusted, networks.data, networks.size);
    xcheck(settings.trusted.failed ? NULL : &settings);
}

static void read_site(msgpack_object map)
{
    const msgpack_object_bin trusted = mw_member(map, "trusted").via.bin;
    struct site_settings *site = &settings.site;

    replace_text(&site->method, mw_member(map, "method"));
    replace_text(&site->spool_dir, mw_member(map, "spool_dir"));
    replace_text(&site->script_name, mw_member(map, "script_name"));
    replace_text(&site->access_log, mw_member(map, "access_log"));
    if (site->script_name == NULL)
        site->script_name = xstrdup("");
    site->max_spool = mw_member(map, "max_spool").via.u64;
    site->max_websocket_message = mw_member(map, "max_websocket_message").via.u64;
    site->keep_alive_ns = mw_member(map, "keep_alive_ns").via.i64;
    settings.max_head = mw_member(map, "max_head").via.u64;
    settings.body_ns_per_byte = SECOND / SITE_BODY_BYTES_A_SECOND;
    trust((struct span){trusted.ptr, trusted.size});
}

static void limit_calls(void)
{
    settings.max_body = MIN(settings.max_body, settings.max_message);
    settings.max_head = CALLS_HEAD_BYTES_MAX;
    settings.body_ns_per_byte = SECOND / CALLS_BODY_BYTES_A_SECOND;
    trust(address_loopback_networks());
}

const char *settings_read(void)
{
    const msgpack_object config = mw_setting("config"), site = mw_member(config, "site");

    read_tokens(mw_member(config, "tokens").via.array);
    read_allow(mw_member(config, "allow").via.array);
    settings.loopback = mw_member(config, "loopback").via.boolean;
    settings.max_message = mw_setting("max_message").via.u64;
    settings.max_body = mw_member(config, "max_body").via.u64;
    settings.send_timeout_ns = mw_member(config, "send_timeout_ns").via.i64;
    settings.is_site = site.type == MSGPACK_OBJECT_MAP;
    if (settings.is_site)
        read_site(site);
    else
        limit_calls();
    return read_tls(mw_member(config, "tls_certificate"), mw_member(config, "tls_key"));
}
