/* trust.c: see trust.h. Runs in the HTTP client's workers, the NATS bridge and the relay. */
#include "base/trust.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "build_config.h"

const char *trust_system_file(void)
{
    static const char *const files[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora, Red Hat, Amazon */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",
    };
    const char *chosen = getenv("SSL_CERT_FILE");

    if ((chosen != NULL && chosen[0] != '\0') || !IS_WHEEL)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (access(files[i], R_OK) == 0)
            return files[i];
    }
    return NULL;
}
