/* settings.c: take over the settings that the supervisor has read and checked. Runs in the
 * gateway's template, and in the gateway at a reload. */
#include "services/gateway/settings.h"

#include <mwpool/worker.h>
#include <openssl/ssl.h>

#include "base/alloc.h"
#include "services/gateway/transport.h"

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

const char *settings_read(void)
{
    const msgpack_object config = mw_setting("config");

    read_tokens(mw_member(config, "tokens").via.array);
    read_allow(mw_member(config, "allow").via.array);
    settings.loopback = mw_member(config, "loopback").via.boolean;
    settings.max_message = mw_setting("max_message").via.u64;
    settings.max_body = MIN(mw_member(config, "max_body").via.u64, settings.max_message);
    settings.send_timeout_ns = mw_member(config, "send_timeout_ns").via.i64;
    return read_tls(mw_member(config, "tls_certificate"), mw_member(config, "tls_key"));
}
