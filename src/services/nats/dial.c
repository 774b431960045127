/* dial.c: see dial.h. Runs in the bridge's I/O thread and in the relay. */
#include "services/nats/dial.h"

#include <string.h>

#include "base/alloc.h"

enum {
    CONNECT_TIMEOUT_MS = 4000,
    WRITE_DEADLINE_MS = 10000,
    /* A server that has gone silent is given up after three of these. */
    PING_INTERVAL_MS = 5000,
};

static natsStatus set_identity(natsOptions *options, const struct dial *dial)
{
    natsStatus status = NATS_OK;

    if (dial->user != NULL)
        status = natsOptions_SetUserInfo(options, dial->user, dial->password);
    if (status == NATS_OK && dial->token != NULL)
        status = natsOptions_SetToken(options, dial->token);
    if (status == NATS_OK && dial->credentials_file != NULL)
        status = natsOptions_SetUserCredentialsFromFiles(options, dial->credentials_file, NULL);
    if (status == NATS_OK && dial->nkey != NULL)
        status = natsOptions_SetNKeyFromSeed(options, dial->nkey, dial->nkey_file);
    return status;
}

static natsStatus set_tls(natsOptions *options, const struct dial *dial)
{
    if (!dial->tls && dial->tls_ca == NULL && dial->tls_certificate == NULL)
        return NATS_OK;

    natsStatus status = natsOptions_SetSecure(options, true);
    if (status == NATS_OK && dial->tls_ca != NULL)
        status = natsOptions_LoadCATrustedCertificates(options, dial->tls_ca);
    if (status == NATS_OK && dial->tls_certificate != NULL)
        status = natsOptions_LoadCertificatesChain(options, dial->tls_certificate, dial->tls_key);
    return status;
}

natsStatus dial_options(const struct dial *dial, natsOptions **options)
{
    natsStatus status = natsOptions_Create(options);

    if (status == NATS_OK)
        status = natsOptions_SetServers(*options, dial->urls, dial->url_count);
    if (status == NATS_OK)
        status = natsOptions_SetName(*options, dial->name);
    if (status == NATS_OK)
        status = natsOptions_SetTimeout(*options, CONNECT_TIMEOUT_MS);
    if (status == NATS_OK)
        status = natsOptions_SetWriteDeadline(*options, WRITE_DEADLINE_MS);
    if (status == NATS_OK)
        status = natsOptions_SetPingInterval(*options, PING_INTERVAL_MS);
    if (status == NATS_OK)
        status = set_identity(*options, dial);
    return status == NATS_OK ? set_tls(*options, dial) : status;
}

char *dial_failure(natsStatus status)
{
    natsStatus last_status = NATS_OK;
    const char *text = nats_GetLastError(&last_status);

    if (text == NULL || last_status != status)
        text = natsStatus_GetText(status);
    /* libnats starts with "(file.c:line): ". */
    const char *end_of_place = text[0] == '(' ? strstr(text, "): ") : NULL;
    return xasprintf("%s", end_of_place != NULL ? end_of_place + 3 : text);
}
