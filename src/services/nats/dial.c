/* dial.c: see dial.h. Runs in the bridge's I/O thread and in the relay. */
#include "services/nats/dial.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/trust.h"
#include "services/nats/protocol.h"
#include "wire/endpoint.h"

#define HAS_TLS_FIRST (NATS_VERSION_NUMBER >= 0x030900)

enum {
    CONNECT_TIMEOUT_MS = 4000,
    WRITE_DEADLINE_MS = 10000,
    /* A server that has gone silent is given up after three of these. */
    PING_INTERVAL_MS = 5000,
    TLS_ALERT = 21, /* the first byte of such a record */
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

    const char *authorities = dial->tls_ca != NULL ? dial->tls_ca : trust_system_file();
    natsStatus status = natsOptions_SetSecure(options, true);
    if (status == NATS_OK && authorities != NULL)
        status = natsOptions_LoadCATrustedCertificates(options, authorities);
    if (status == NATS_OK && dial->tls_certificate != NULL)
        status = natsOptions_LoadCertificatesChain(options, dial->tls_certificate, dial->tls_key);
    return status;
}

/* The caller destroys `options` whatever this returns. */
static natsStatus make_options(const struct dial *dial, natsOptions **options)
{
    natsStatus status = natsOptions_Create(options);

    if (status == NATS_OK)
        status = natsOptions_SetName(*options, dial->name);
    if (status == NATS_OK)
        status = natsOptions_SetTimeout(*options, CONNECT_TIMEOUT_MS);
    if (status == NATS_OK)
        status = natsOptions_SetWriteDeadline(*options, WRITE_DEADLINE_MS);
    if (status == NATS_OK)
        status = natsOptions_SetPingInterval(*options, PING_INTERVAL_MS);
    if (status == NATS_OK)
        status = natsOptions_SetAllowReconnect(*options, false);
    if (status == NATS_OK)
        status = natsOptions_SetNoEcho(*options, dial->no_echo);
    if (status == NATS_OK)
        status = natsOptions_SetSendAsap(*options, dial->send_asap);
    if (status == NATS_OK)
        status = natsOptions_SetClosedCB(*options, dial->on_closed, NULL);
    if (status == NATS_OK)
        status = natsOptions_SetLameDuckModeCB(*options, dial->on_lame_duck, NULL);
    if (status == NATS_OK)
        status = natsOptions_SetErrorHandler(*options, dial->on_error, NULL);
    if (status == NATS_OK)
        status = set_identity(*options, dial);
    return status == NATS_OK ? set_tls(*options, dial) : status;
}

/* Why this thread's last use of libnats failed with `status`. */
static char *describe(natsStatus status)
{
    natsStatus last_status = NATS_OK;
    const char *text = nats_GetLastError(&last_status);

    if (text == NULL || last_status != status)
        text = natsStatus_GetText(status);
    /* libnats starts with "(file.c:line): ". */
    const char *end_of_place = text[0] == '(' ? strstr(text, "): ") : NULL;
    return xasprintf("%s", end_of_place != NULL ? end_of_place + 3 : text);
}

char *dial_check(const struct dial *dial)
{
    natsOptions *options = NULL;
    const natsStatus status = make_options(dial, &options);
    char *failure = status != NATS_OK ? describe(status) : NULL;

    natsOptions_Destroy(options);
    return failure;
}

static natsStatus connect_once(const struct dial *dial, const struct dial_target *target,
                               natsConnection **connection, char **failure)
{
    natsOptions *options = NULL;
    natsStatus status = make_options(dial, &options);

    *connection = NULL;
    if (status == NATS_OK)
        status = natsOptions_SetURL(options, target->url);
    if (status == NATS_OK && target->tls_name != NULL)
        status = natsOptions_SetExpectedHostname(options, target->tls_name);
#if HAS_TLS_FIRST
    if (status == NATS_OK && target->is_tls_first)
        status = natsOptions_TLSHandshakeFirst(options);
#endif
    if (status == NATS_OK)
        status = natsConnection_Connect(connection, options);
    /* An account's limits come after the answer to the login. */
    if (status == NATS_OK)
        status = natsConnection_FlushTimeout(*connection, CONNECT_TIMEOUT_MS);
    *failure = status != NATS_OK ? describe(status) : NULL;
    if (status != NATS_OK) {
        natsConnection_Destroy(*connection);
        *connection = NULL;
    }
    natsOptions_Destroy(options);
    return status;
}

static bool refuses_empty_hello(const struct endpoint_address *address, int64_t deadline_ns)
{
    static const char hello[] = {22, 3, 1, 0, 4, 1, 0, 0, 0};
    int fd = socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    char first = 0;

    if (fd < 0)
        return false;
    (void)connect(fd, (const struct sockaddr *)&address->storage, address->size); /* send tells */

    const bool has_answered = fd_wait(fd, POLLOUT, deadline_ns) &&
                              send(fd, hello, sizeof(hello), MSG_NOSIGNAL) == sizeof(hello) &&
                              fd_wait(fd, POLLIN, deadline_ns) && recv(fd, &first, 1, 0) == 1;
    fd_close(&fd);
    return has_answered && first == TLS_ALERT;
}

/* A server with handshake_first is as silent as a frozen one, but only it answers a TLS hello.
 * libnats cannot be left to try, since its handshake has no deadline. */
static bool speaks_tls_first(const char *url)
{
    const int64_t deadline_ns = clock_now_ns() + ROUND_TRIP_MS * MILLISECOND;
    struct endpoint endpoint;
    struct endpoint_addresses addresses;
    struct endpoint_text why;

    if (!dial_parse(url, &endpoint) || !endpoint_resolve(&endpoint, &addresses, &why))
        return false;
    for (size_t i = 0; i < addresses.count; i++)
        if (refuses_empty_hello(&addresses.items[i], deadline_ns))
            return true;
    return false;
}

char *dial_connect(const struct dial *dial, struct dial_target *target, natsConnection **connection)
{
    char *failure = NULL;

    target->is_tls_first = target->is_tls_first && speaks_tls_first(target->url);
    if (!target->is_tls_first) {
        const natsStatus status = connect_once(dial, target, connection, &failure);

        target->is_tls_first = (status == NATS_CONNECTION_CLOSED || status == NATS_TIMEOUT) &&
                               speaks_tls_first(target->url);
        if (!target->is_tls_first)
            return failure;
        free(failure);
    }
#if HAS_TLS_FIRST
    (void)connect_once(dial, target, connection, &failure);
    return failure;
#else
    *connection = NULL;
    return xstrdup("it has handshake_first, which this libnats (" NATS_VERSION_STRING ") cannot "
                   "do; build with 3.9 or later, or give NATS \"handshake_first: auto\"");
#endif
}

bool dial_parse(const char *url, struct endpoint *endpoint)
{
    char *text = xasprintf("tcp%s", url + strcspn(url, ":"));
    struct endpoint_text why;
    const bool is_valid = endpoint_parse(text, NULL, endpoint, &why);

    free(text);
    return is_valid;
}

struct endpoint_text dial_last_error(natsConnection *connection)
{
    struct endpoint_text why;
    const char *detail = NULL;
    const natsStatus status = natsConnection_GetLastError(connection, &detail);
    /* Any other status leaves the detail of an earlier one. */
    const bool is_servers =
        status == NATS_ERR || status == NATS_NOT_PERMITTED || status == NATS_CONNECTION_AUTH_FAILED;

    (void)snprintf(why.text, sizeof(why.text), "%s",
                   is_servers && detail != NULL ? detail : natsStatus_GetText(status));
    return why;
}
