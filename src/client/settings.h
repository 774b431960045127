/* settings.h: what a client was opened with. Never changed afterwards. */
#ifndef MW_CLIENT_SETTINGS_H
#define MW_CLIENT_SETTINGS_H

#include <mwpool/client.h>

#include "wire/endpoint.h"

enum {
    CURVE_KEY_LENGTH = 40,
    /* The server's limit is on a result or on parameters; the envelope comes on top. */
    ENVELOPE_ALLOWANCE = 64 * 1024,
};

struct client_settings;

/* Gives a connected, non-blocking stream socket for the endpoint; or -1, and why. */
typedef int client_dial(const struct client_settings *settings, struct endpoint_text *why);

struct client_settings {
    client_dial *dial;    /* NULL, unless the command line knows a way that the library does not */
    void *zeromq_context; /* NULL, unless mwpool-stress shares one among its many transports */
    struct endpoint endpoint;
    struct endpoint_text name;
    int64_t timeout_ns;
    bool fail_fast;
    size_t max_message;
    size_t max_pending;
    size_t max_pending_size;
    size_t max_event_size;
    char server_key[CURVE_KEY_LENGTH + 1]; /* all three are "" without CURVE */
    char public_key[CURVE_KEY_LENGTH + 1];
    char secret_key[CURVE_KEY_LENGTH + 1];
};

/* Fills in all but `dial` and `zeromq_context`. A refusal is explained by mw_client_error. */
enum mw_code client_read_settings(struct client_settings *settings, const char *endpoint,
                                  const struct mw_client_options *options);

#endif
