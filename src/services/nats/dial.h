/* dial.h: the libnats options that reach a NATS server and prove who we are. */
#ifndef MW_SERVICES_NATS_DIAL_H
#define MW_SERVICES_NATS_DIAL_H

#include <nats/nats.h>

/* Those that do not apply are NULL. */
struct dial {
    const char *name; /* of this connection, in the server's monitoring */
    const char **urls;
    int url_count;
    const char *user, *password, *token;
    const char *credentials_file;
    const char *nkey, *nkey_file;
    bool tls; /* insist on it; each file below does too */
    const char *tls_ca, *tls_certificate, *tls_key;
};

/* The caller destroys `options` whatever this returns. */
natsStatus dial_options(const struct dial *dial, natsOptions **options);

/* Why this thread's last use of libnats failed with `status`. The caller frees it. */
char *dial_failure(natsStatus status);

#endif
