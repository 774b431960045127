/* dial.h: connect to one NATS server, and prove who we are. */
#ifndef MW_SERVICES_NATS_DIAL_H
#define MW_SERVICES_NATS_DIAL_H

#include <nats/nats.h>

#include "wire/endpoint.h"

/* Those that do not apply are NULL. */
struct dial {
    const char *name; /* of this connection, in the server's monitoring */
    const char *user, *password, *token;
    const char *credentials_file;
    const char *nkey, *nkey_file;
    bool tls; /* insist on it; each file below does too */
    const char *tls_ca, *tls_certificate, *tls_key;

    bool no_echo, send_asap;
    natsConnectionHandler on_closed, on_lame_duck;
    natsErrHandler on_error;
};

struct dial_target {
    char *url;
    char *tls_name;    /* what its certificate must say, or NULL for the URL's host */
    bool is_tls_first; /* when it was last reached, it had handshake_first */
};

/* These return NULL, or why not, which the caller frees. The first only loads the files.
 *
 * The connection knows its account's max_payload, and never reconnects: libnats would do that with
 * the files as they once were, and would not say why it fails. */
char *dial_check(const struct dial *dial);
char *dial_connect(const struct dial *dial, struct dial_target *target,
                   natsConnection **connection);

/* The host and port of nats://HOST:PORT. */
bool dial_parse(const char *url, struct endpoint *endpoint);

/* What NATS last complained of, or why the connection has closed. */
struct endpoint_text dial_last_error(natsConnection *connection);

#endif
