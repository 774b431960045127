/* settings.h: what a client was opened with. Never changed afterwards. */
#ifndef MW_CLIENT_SETTINGS_H
#define MW_CLIENT_SETTINGS_H

#include "wire/endpoint.h"

enum {
    CURVE_KEY_LENGTH = 40,
    /* The server's limit is on a result or on parameters; the envelope comes on top. */
    ENVELOPE_ALLOWANCE = 64 * 1024,
};

struct client_settings {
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

#endif
