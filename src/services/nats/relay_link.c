/* relay_link.c: connect to NATS, and move to another node when this one is about to stop. Runs in
 * mwpool-nats, which ends if the connection is lost.
 *
 * For a moment two connections listen. Each reply then comes twice, which its subject shows. Each
 * event comes once, since the two form a queue group. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "services/nats/nodes.h"
#include "services/nats/protocol.h"
#include "services/nats/relay.h"
#include "services/nats/unique.h"

struct session {
    natsConnection *connection; /* or NULL */
    natsSubscription *replies, *events;
};

static struct {
    struct dial dial;
    struct nodes nodes;
    char *failure; /* of the last attempt to connect */
    struct session current, previous;
    natsConnection *_Atomic lame_duck; /* the last whose server said that it will stop */
    int64_t due_ns;                    /* to retire `previous`, or to try again */
    struct unique events_group;
} own;

/* ---- libnats calls these from threads of its own ---- */

static void on_message(natsConnection *connection UNUSED, natsSubscription *subscription UNUSED,
                       natsMsg *message, void *is_event)
{
    pthread_mutex_lock(&relay.lock);
    (is_event != NULL ? relay_take_event : relay_take_reply)(message);
    pthread_mutex_unlock(&relay.lock);
    natsMsg_Destroy(message);
}

/* Replies may have been lost, and the end of our connection is how the command learns that. */
static void on_closed(natsConnection *connection, void *closure UNUSED)
{
    pthread_mutex_lock(&relay.lock);
    if (connection == relay.connection) {
        if (strcasestr(dial_last_error(connection).text, "maximum payload") != NULL)
            relay_blame_last_call();
        _exit(EXIT_FAILURE);
    }
    pthread_mutex_unlock(&relay.lock);
}

static void on_lame_duck(natsConnection *connection, void *closure UNUSED)
{
    own.lame_duck = connection;
}

/* A user who may not publish to inboxes cannot cancel, which is no reason to lose other calls. */
static void on_error(natsConnection *connection, natsSubscription *subscription UNUSED,
                     natsStatus status, void *closure UNUSED)
{
    const struct endpoint_text detail = dial_last_error(connection);

    if (strstr(detail.text, CANCEL_INBOX) != NULL)
        return;
    (void)fprintf(stderr, "mwpool: NATS reports: %s\n",
                  status == NATS_NOT_PERMITTED ? detail.text : natsStatus_GetText(status));
    _exit(EXIT_FAILURE);
}

/* ---- The main thread ---- */

static natsStatus hear_events(struct session *session)
{
    char *subject = xasprintf("%s" EVENTS_SUFFIX ".>", relay.prefix);
    const natsStatus status = natsConnection_QueueSubscribe(
        &session->events, session->connection, subject, own.events_group.text, on_message, &own);

    free(subject);
    return status;
}

static natsStatus hear_replies(struct session *session)
{
    natsStatus status = relay.inbox == NULL ? natsInbox_Create(&relay.inbox) : NATS_OK;

    if (status != NATS_OK)
        return status;

    char *subject = xasprintf("%s.>", relay.inbox);
    status =
        natsConnection_Subscribe(&session->replies, session->connection, subject, on_message, NULL);
    free(subject);
    return status;
}

static void drain(natsSubscription *subscription)
{
    /* These fail only if there is none, or it has ended anyway. */
    if (natsSubscription_DrainTimeout(subscription, ROUND_TRIP_MS) == NATS_OK)
        (void)natsSubscription_WaitForDrainCompletion(subscription, ROUND_TRIP_MS);
    natsSubscription_Destroy(subscription);
}

static void end_session(struct session *session)
{
    natsConnection *connection = session->connection;

    drain(session->events);
    drain(session->replies);
    (void)atomic_compare_exchange_strong(&own.lame_duck, &connection, NULL);
    natsConnection_Destroy(session->connection);
    *session = (struct session){0};
}

static void note_failure(const char *url UNUSED, const char *why)
{
    free(own.failure);
    own.failure = xstrdup(why);
}

/* False if there is no new connection. */
static bool reconnect(void)
{
    struct session next = {nodes_connect(&own.nodes, &own.dial, note_failure)};

    if (next.connection == NULL)
        return false;

    natsStatus status = hear_replies(&next);
    if (status == NATS_OK && own.current.events != NULL)
        status = hear_events(&next);
    pthread_mutex_lock(&relay.lock);
    if (status == NATS_OK && natsConnection_IsClosed(next.connection))
        status = NATS_CONNECTION_CLOSED; /* on_closed has taken it for none of ours */
    if (status == NATS_OK) {
        own.previous = own.current;
        own.current = next;
        relay.connection = next.connection;
    }
    pthread_mutex_unlock(&relay.lock);
    if (status != NATS_OK) {
        note_failure(NULL, natsStatus_GetText(status));
        end_session(&next);
    }
    return status == NATS_OK;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value != NULL && value[0] != '\0' ? value : NULL;
}

/* NULL, or what is missing. libnats would go on without, and be refused. */
static char *check_variables(void)
{
    static const char *const needs[][2] = {
        {"NATS_PASSWORD", "NATS_USER"},    {"NATS_NKEY", "NATS_NKEY_PUBLIC"},
        {"NATS_NKEY_PUBLIC", "NATS_NKEY"}, {"NATS_CERT", "NATS_KEY"},
        {"NATS_KEY", "NATS_CERT"},
    };

    for (size_t i = 0; i < COUNT_OF(needs); i++)
        if (variable(needs[i][0]) != NULL && variable(needs[i][1]) == NULL)
            return xasprintf("%s needs %s", needs[i][0], needs[i][1]);
    return NULL;
}

const char *relay_connect(struct span url)
{
    own.dial = (struct dial){
        .name = "mwpool command",
        .user = variable("NATS_USER"),
        .password = variable("NATS_PASSWORD"),
        .token = variable("NATS_TOKEN"),
        .credentials_file = variable("NATS_CREDS"),
        .nkey = variable("NATS_NKEY_PUBLIC"),
        .nkey_file = variable("NATS_NKEY"),
        .tls = variable("NATS_TLS") != NULL,
        .tls_ca = variable("NATS_CA"),
        .tls_certificate = variable("NATS_CERT"),
        .tls_key = variable("NATS_KEY"),
        .send_asap = true,
        .on_closed = on_closed,
        .on_lame_duck = on_lame_duck,
        .on_error = on_error,
    };
    own.events_group = unique_create();
    own.failure = check_variables();
    nodes_give(&own.nodes, url);
    return own.failure == NULL && reconnect() ? NULL : own.failure;
}

natsStatus relay_hear_events(void)
{
    const natsStatus status = own.current.events == NULL ? hear_events(&own.current) : NATS_OK;

    return status == NATS_OK ? natsConnection_FlushTimeout(relay.connection, 5 * ROUND_TRIP_MS)
                             : status;
}

void relay_tend_connection(void)
{
    if (clock_now_ns() < own.due_ns)
        return;
    if (own.previous.connection != NULL)
        end_session(&own.previous);
    if (own.current.connection == own.lame_duck) {
        nodes_learn(&own.nodes, own.current.connection);
        (void)reconnect(); /* or this one serves until the next attempt */
        own.due_ns = clock_now_ns() + MOVE_OVERLAP_NS;
    }
}
