/* handle.c: open and close a client, and give each process its own core. Runs in libmwpool. */
#include "client/handle.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>
#include <zmq.h>

#include "base/clock.h"
#include "base/versioned.h"

/* With a call's grace this stays within the second that mw_client_close promises. */
#define CLOSE_TIMEOUT_NS (700 * MILLISECOND)
#define DEFAULT_TIMEOUT_NS (60 * SECOND)
#define DEFAULT_MAX_MESSAGE (64 * MIB)
#define DEFAULT_MAX_PENDING ((size_t)65536)
#define DEFAULT_MAX_PENDING_SIZE (256 * MIB)
#define DEFAULT_MAX_EVENT_SIZE (16 * MIB)

static _Thread_local char last_error[1024];

/* Cores inherited by forking. Their descriptors may have been closed and the numbers reused, and
 * their sockets are the parent's, so they are never touched. The list tells leak checkers so. */
static _Atomic(struct core *) abandoned;

const char *mw_client_error(void)
{
    return last_error;
}

enum mw_code client_fail(enum mw_code code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    (void)vsnprintf(last_error, sizeof last_error, format, args);
    va_end(args);
    return code;
}

static enum mw_code read_endpoint(struct client_settings *settings, const char *text)
{
    struct endpoint *endpoint = &settings->endpoint;
    struct endpoint_text why;
    char directory[PATH_MAX];

    if (text == NULL)
        return client_fail(MW_BAD_REQUEST, "no endpoint was given");
    /* An absolute path, where that fits, still names the same socket after a chdir. */
    if (!endpoint_parse(text, getcwd(directory, sizeof directory), endpoint, &why) &&
        !endpoint_parse(text, NULL, endpoint, &why))
        return client_fail(MW_BAD_REQUEST, "%s", why.text);
    settings->name = endpoint_format(endpoint);
    if (endpoint->kind == ENDPOINT_UNIX || endpoint->kind == ENDPOINT_TCP ||
        endpoint_is_zmq(endpoint) || settings->dial != NULL)
        return MW_OK;
    return client_fail(MW_BAD_REQUEST,
                       "cannot connect to %s: this client speaks unix:, tcp://, zmq+ipc:// and "
                       "zmq+tcp://, not %.*s",
                       settings->name.text, (int)strcspn(settings->name.text, ":"),
                       settings->name.text);
}

static bool read_key(char key[CURVE_KEY_LENGTH + 1], const char *text)
{
    uint8_t binary[32];

    if (text == NULL || strlen(text) != CURVE_KEY_LENGTH || zmq_z85_decode(binary, text) == NULL)
        return false;
    explicit_bzero(binary, sizeof binary);
    memcpy(key, text, CURVE_KEY_LENGTH + 1);
    return true;
}

static enum mw_code read_keys(struct client_settings *settings,
                              const struct mw_client_options *options)
{
    if (options->curve_server_key == NULL && options->curve_secret_key == NULL)
        return MW_OK;
    if (!endpoint_is_zmq(&settings->endpoint))
        return client_fail(MW_BAD_REQUEST, "CURVE keys need a ZeroMQ endpoint, and %s is not one",
                           settings->name.text);
    if (!read_key(settings->server_key, options->curve_server_key))
        return client_fail(MW_BAD_REQUEST, "the server's CURVE key must be 40 characters of Z85");
    if (!read_key(settings->secret_key, options->curve_secret_key))
        return client_fail(MW_BAD_REQUEST, "the secret CURVE key must be 40 characters of Z85");
    if (zmq_curve_public(settings->public_key, settings->secret_key) < 0)
        return client_fail(MW_BAD_REQUEST, "this libzmq was built without CURVE");
    return MW_OK;
}

static size_t limit_or(size_t given, size_t fallback)
{
    return given > 0 ? MIN(given, SIZE_MAX / 4) : fallback; /* sums of limits cannot overflow */
}

enum mw_code client_read_settings(struct client_settings *settings, const char *endpoint,
                                  const struct mw_client_options *options)
{
    struct mw_client_options given;
    const char *problem = VERSIONED_COPY(&given, options);

    if (problem != NULL)
        return client_fail(MW_BAD_REQUEST, "the client's options: %s", problem);
    settings->timeout_ns =
        given.timeout_ms > 0 ? given.timeout_ms * MILLISECOND : DEFAULT_TIMEOUT_NS;
    settings->fail_fast = given.fail_fast;
    settings->max_message = limit_or(given.max_message, DEFAULT_MAX_MESSAGE);
    settings->max_pending = limit_or(given.max_pending, DEFAULT_MAX_PENDING);
    settings->max_pending_size = limit_or(given.max_pending_size, DEFAULT_MAX_PENDING_SIZE);
    settings->max_event_size = limit_or(given.max_event_size, DEFAULT_MAX_EVENT_SIZE);
    return read_endpoint(settings, endpoint) == MW_OK ? read_keys(settings, &given)
                                                      : MW_BAD_REQUEST;
}

static void free_client(struct mw_client *client)
{
    explicit_bzero(client->settings.secret_key, sizeof client->settings.secret_key);
    free(client);
}

struct mw_client *client_open_through(client_dial *dial, const char *endpoint,
                                      const struct mw_client_options *options)
{
    struct mw_client *client = calloc(1, sizeof *client);

    if (client == NULL) {
        client_fail(MW_OVERLOADED, "out of memory");
        return NULL;
    }
    client->settings.dial = dial;
    if (client_read_settings(&client->settings, endpoint, options) == MW_OK)
        return client;
    free_client(client);
    return NULL;
}

struct mw_client *mw_client_open(const char *endpoint, const struct mw_client_options *options)
{
    return client_open_through(NULL, endpoint, options);
}

static void abandon(struct core *core)
{
    if (core != NULL)
        core->next_abandoned = atomic_exchange(&abandoned, core);
}

/* Without a lock, since a fork could catch that held. */
static struct core *own_core(struct mw_client *client)
{
    struct core *known = atomic_load(&client->core);

    if (known != NULL && !core_is_inherited(known))
        return known;

    struct core *fresh = core_create(client, &client->settings);
    if (fresh == NULL)
        return NULL;
    if (known != NULL)
        fresh->calls.last_id = known->calls.last_id; /* so an id of the parent's names nothing */
    if (atomic_compare_exchange_strong(&client->core, &known, fresh)) {
        abandon(known);
        return fresh;
    }
    core_destroy(fresh);
    return known;
}

enum mw_code client_enter(struct mw_client *client, struct core **core)
{
    *core = own_core(client);
    if (*core == NULL) {
        client_fail(MW_OVERLOADED, "cannot set up the client: %m");
        return MW_OVERLOADED;
    }
    core_enter(*core);
    if (!(*core)->closed)
        return MW_OK;
    client_leave(*core);
    client_fail(MW_CANCELLED, "the client was closed");
    return MW_CANCELLED;
}

void client_leave(struct core *core)
{
    if (!core_leave(core))
        return;
    free_client(core->client);
    core_destroy(core);
}

static void shut_down(struct core *core)
{
    struct subscription *subscription;

    core->closed = true;
    if (core->loop != NULL)
        ev_io_stop(core->loop, &core->watcher);
    while ((subscription = LIST_FIRST(&core->subscriptions.list)) != NULL)
        subscriptions_remove(subscription, clock_now_ns());
    calls_abort(&core->calls, false);
    readers_shut_down(&core->readers);
    if (calls_unconfirmed(&core->calls)) {
        core->connection.retry_ns = 0;
        (void)client_round_trip(core, CLOSE_TIMEOUT_NS, true);
    }
    calls_abort(&core->calls, true);
    connection_drop(&core->connection, clock_now_ns());
}

void mw_client_close(struct mw_client *client)
{
    if (client == NULL)
        return;

    struct core *core = atomic_load(&client->core);
    if (core == NULL || core_is_inherited(core)) {
        abandon(core);
        free_client(client);
    } else if (client_enter(client, &core) == MW_OK) {
        shut_down(core);
        if (core_step(core))
            client_leave(core);
    }
}
