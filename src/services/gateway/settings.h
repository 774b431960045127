/* settings.h: what the gateway's listener was configured with. */
#ifndef MW_SERVICES_GATEWAY_SETTINGS_H
#define MW_SERVICES_GATEWAY_SETTINGS_H

#include <mwpool/service.h>

struct settings {
    char **allow;          /* globs, then NULL; none if there is no list */
    char **tokens;         /* the same; none if no token is needed */
    char *tls_certificate; /* PEM, or NULL */
    char *tls_key;
    bool loopback;
    size_t max_body;
    double send_timeout_seconds;
};

extern struct settings settings;

/* False after mw_boot_error. */
bool settings_load(void);

#endif
