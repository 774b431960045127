/* settings.h: what the gateway's listener is configured with now. */
#ifndef MW_SERVICES_GATEWAY_SETTINGS_H
#define MW_SERVICES_GATEWAY_SETTINGS_H

#include <openssl/sha.h>
#include <openssl/types.h>
#include <stdint.h>

#include "base/buf.h"

/* What only a listener that serves a web application has. */
struct site_settings {
    char *method;
    char *spool_dir;   /* less the suffix that spool_folder.c adds */
    char *script_name; /* may be empty */
    char *access_log;  /* a path, "-" for standard output, or NULL */
    uint64_t max_spool;
    size_t max_websocket_message;
    int64_t keep_alive_ns; /* 0 if each reply is its connection's last */
};

struct settings {
    unsigned char (*token_digests)[SHA256_DIGEST_LENGTH];
    size_t token_count; /* 0 if no token is needed */
    SSL_CTX *tls;       /* or NULL */
    struct buf allow;   /* as in struct access; only to describe, since the router enforces it */
    bool loopback;
    struct buf trusted; /* the networks of proxies, as address_is_in reads them */
    uint64_t max_body;
    size_t max_head, max_message;
    int64_t send_timeout_ns;
    int64_t body_ns_per_byte; /* what a body earns, beyond send_timeout */
    bool is_site;
    struct site_settings site;
};

extern struct settings settings;

/* Reads them, at the start and after each reload. Returns NULL, or why the certificate and key
 * cannot be used; those that it had then stay. */
const char *settings_read(void);

#endif
