/* settings.h: what the gateway's listener is configured with now. */
#ifndef MW_SERVICES_GATEWAY_SETTINGS_H
#define MW_SERVICES_GATEWAY_SETTINGS_H

#include <openssl/sha.h>
#include <openssl/types.h>
#include <stdint.h>

#include "base/buf.h"

struct settings {
    unsigned char (*token_digests)[SHA256_DIGEST_LENGTH];
    size_t token_count; /* 0 if no token is needed */
    SSL_CTX *tls;       /* or NULL */
    struct buf allow;   /* as in struct access; only to describe, since the router enforces it */
    bool loopback;
    size_t max_body, max_message;
    int64_t send_timeout_ns;
};

extern struct settings settings;

/* Reads them, at the start and after each reload. Returns NULL, or why the certificate and key
 * cannot be used; those that it had then stay. */
const char *settings_read(void);

#endif
