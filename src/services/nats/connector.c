/* connector.c: replace the connection when it is lost, when its server is about to stop, and when
 * its settings or its limit have changed. Runs in the bridge's I/O thread. Owns the connections.
 *
 * The new one joins the group before the old one leaves it, so that every call finds one of them.
 * Meanwhile both listen, and so a message that is not a call may be heard twice. */
#include "services/nats/connector.h"

#include <mwpool/worker.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "services/nats/credentials.h"
#include "services/nats/nodes.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"
#include "services/nats/subscriptions.h"
#include "wire/read.h"

#define LIMIT_CHECK_GAP_NS (5 * SECOND)
#define CAUSES_BYTES_MAX (64 * KIB)

static struct {
    struct session current;
    struct session previous; /* it also carries the replies while new settings do not connect */
    int64_t retire_ns;       /* when `previous` goes, once there is a `current` */
    natsConnection *_Atomic watched;   /* the current one, for libnats' threads */
    natsConnection *_Atomic lame_duck; /* the last whose server said that it will stop */

    struct buf subjects, config; /* the loop's latest */
    struct buf sources;          /* of the current connection's credentials */
    struct buf urls;             /* of which `nodes` was made */
    struct nodes nodes;
    bool is_reloaded, doubts_limit;
    int64_t dial_ns, limit_check_ns; /* the earliest times for the next */

    struct buf causes;  /* those logged since the last connection was made, each with its NUL */
    size_t causes_told; /* the size of those that have been */
} connector;

/* ---- libnats calls these from a thread of its own ---- */

static void on_closed(natsConnection *connection UNUSED, void *closure UNUSED)
{
    exchange_post_news();
}

static void on_lame_duck(natsConnection *connection, void *closure UNUSED)
{
    connector.lame_duck = connection;
    exchange_post_news();
}

static void on_error(natsConnection *connection, natsSubscription *subscription UNUSED,
                     natsStatus status UNUSED, void *closure UNUSED)
{
    if (connection == connector.watched)
        mw_log(NULL, MW_LOG_WARNING, "NATS reports: %s", dial_last_error(connection).text);
}

/* ---- Saying what is wrong ---- */

static void set_trouble(const char *why)
{
    const struct span endpoint = member_text(buf_span(&connector.config), "endpoint");
    char *trouble =
        xasprintf("the bridge is cut off from %.*s: %s", (int)endpoint.size, endpoint.data, why);

    exchange_set_trouble(trouble);
    free(trouble);
}

static void note_cause(const char *url, const char *why)
{
    struct buf *causes = &connector.causes;
    char *cause = xasprintf("%s: %s", url, why);
    const size_t size = strlen(cause) + 1;

    if (causes->size < CAUSES_BYTES_MAX &&
        (causes->size == 0 || memmem(causes->data, causes->size, cause, size) == NULL))
        buf_append(causes, cause, size);
    free(cause);
}

/* That one node fails is no cause for alarm if another has taken us. */
static void tell_causes(bool has_failed)
{
    const struct span endpoint = member_text(buf_span(&connector.config), "endpoint");

    while (connector.causes_told < connector.causes.size) {
        const char *cause = connector.causes.data + connector.causes_told;

        if (has_failed)
            mw_log(NULL, MW_LOG_WARNING, "cannot connect to %.*s: %s; trying on",
                   (int)endpoint.size, endpoint.data, cause);
        else
            mw_log(NULL, MW_LOG_INFO, "passed over the NATS server %s", cause);
        if (has_failed && connector.current.connection == NULL)
            set_trouble(cause);
        connector.causes_told += strlen(cause) + 1;
    }
}

/* ---- Connections ---- */

static bool is_open(const struct session *session)
{
    return session->connection != NULL && !natsConnection_IsClosed(session->connection);
}

static void end_session(struct session *session, bool drain)
{
    natsConnection *connection = session->connection;

    subscriptions_end(session, drain && is_open(session));
    (void)atomic_compare_exchange_strong(&connector.lame_duck, &connection, NULL);
    natsConnection_Destroy(session->connection);
    session->connection = NULL;
}

static void set_current_aside(void)
{
    if (connector.current.connection == NULL)
        return;
    end_session(&connector.previous, true);
    connector.previous = connector.current;
    connector.current = (struct session){0};
    connector.watched = NULL;
}

static void adopt(natsConnection *connection)
{
    set_current_aside();
    connector.watched = connector.current.connection = connection;
    subscriptions_listen(&connector.current);
    subscriptions_join(&connector.current, buf_span(&connector.subjects));
    (void)natsConnection_FlushTimeout(connection, ROUND_TRIP_MS); /* or it will be seen to close */
    connector.retire_ns = clock_now_ns() + MOVE_OVERLAP_NS;
    buf_release(&connector.causes);
    connector.causes_told = 0;
    exchange.max_payload = (size_t)natsConnection_GetMaxPayload(connection);
    exchange_set_trouble(NULL);
    mw_log(NULL, MW_LOG_INFO, "connected to NATS at %s, for the subjects %s.>",
           connector.nodes.items[connector.nodes.current].url, settings.prefix);
}

static void notice_loss(void)
{
    const struct endpoint_text why = dial_last_error(connector.current.connection);

    set_trouble(why.text);
    mw_log(NULL, MW_LOG_WARNING, "lost the connection to NATS: %s; reconnecting", why.text);
    nodes_learn(&connector.nodes, connector.current.connection);
    connector.watched = NULL;
    end_session(&connector.current, false);
}

static void update_nodes(void)
{
    const struct span urls = member_value(buf_span(&connector.config), "urls");
    struct span url;

    if (span_equal(urls, buf_span(&connector.urls))) {
        if (connector.current.connection != NULL)
            nodes_learn(&connector.nodes, connector.current.connection);
        return;
    }
    buf_clear(&connector.urls);
    buf_append(&connector.urls, urls.data, urls.size);
    nodes_release(&connector.nodes);
    for (struct span list = items_of(urls); read_str(&list, &url);)
        nodes_give(&connector.nodes, url);
}

/* The files are read for each attempt, so renewing or mending one needs no reload. */
static void read_credentials(struct credentials *credentials)
{
    *credentials = (struct credentials){{.name = "mwpool bridge",
                                         .no_echo = true,
                                         .on_closed = on_closed,
                                         .on_lame_duck = on_lame_duck,
                                         .on_error = on_error}};
    credentials_read(credentials, buf_span(&connector.config));
}

/* False if there is no new connection. */
static bool reconnect(struct credentials *credentials)
{
    natsConnection *connection = NULL;

    connector.dial_ns = clock_now_ns() + REDIAL_NS;
    update_nodes();
    if (credentials->failure != NULL)
        note_cause(connector.nodes.items[0].url, credentials->failure);
    else
        connection = nodes_connect(&connector.nodes, &credentials->dial, note_cause);
    if (connection == NULL)
        return false;
    tell_causes(false);
    buf_clear(&connector.sources);
    buf_append(&connector.sources, credentials->sources.data, credentials->sources.size);
    adopt(connection);
    return true;
}

static bool must_move(void)
{
    return connector.current.connection == NULL ||
           connector.current.connection == connector.lame_duck;
}

/* What a reload has replaced takes no more calls, even if its successor is refused. */
static void update_connection(void)
{
    struct credentials credentials;

    read_credentials(&credentials);

    const bool is_replaced = connector.is_reloaded && !span_equal(buf_span(&credentials.sources),
                                                                  buf_span(&connector.sources));
    connector.is_reloaded = false;
    if ((is_replaced || must_move()) && !reconnect(&credentials)) {
        if (is_replaced && connector.current.connection != NULL) {
            set_current_aside();
            subscriptions_end(&connector.previous, is_open(&connector.previous));
            set_trouble("the new settings do not connect");
        }
        tell_causes(true);
    }
    credentials_release(&credentials);
}

/* Only a new connection is told the limit that a reload of NATS has set. */
static void check_limit(void)
{
    struct dial_target *node = &connector.nodes.items[connector.nodes.current];
    natsConnection *connection = NULL;
    struct credentials credentials;

    connector.doubts_limit = false;
    read_credentials(&credentials);
    if (credentials.failure == NULL)
        free(dial_connect(&credentials.dial, node, &connection)); /* the limit then stands */
    if (connection != NULL && natsConnection_GetMaxPayload(connection) !=
                                  natsConnection_GetMaxPayload(connector.current.connection))
        adopt(connection);
    else
        natsConnection_Destroy(connection);
    credentials_release(&credentials);
    connector.limit_check_ns = clock_now_ns() + LIMIT_CHECK_GAP_NS;
}

static void replace(struct buf *own, struct buf latest)
{
    buf_release(own);
    *own = latest;
}

void connector_take(const struct changes *changes)
{
    connector.doubts_limit |= changes->doubts_limit;
    connector.is_reloaded |= changes->has_config;
    if (changes->has_config)
        replace(&connector.config, changes->config);
    if (!changes->has_subjects)
        return;
    replace(&connector.subjects, changes->subjects);
    if (is_open(&connector.current))
        subscriptions_join(&connector.current, buf_span(&connector.subjects));
    if (is_open(&connector.previous) && connector.previous.subscriptions != NULL)
        subscriptions_join(&connector.previous, buf_span(&connector.subjects));
}

void connector_tend(void)
{
    const int64_t now_ns = clock_now_ns();

    if (connector.current.connection != NULL && !is_open(&connector.current))
        notice_loss();
    if (connector.is_reloaded || (must_move() && now_ns >= connector.dial_ns))
        update_connection();
    else if (!must_move() && connector.doubts_limit && now_ns >= connector.limit_check_ns)
        check_limit();
    if (connector.current.connection != NULL && connector.previous.connection != NULL &&
        now_ns >= connector.retire_ns)
        end_session(&connector.previous, true);
}

int64_t connector_due_ns(void)
{
    const bool overlaps =
        connector.current.connection != NULL && connector.previous.connection != NULL;
    const int64_t retire_ns = overlaps ? connector.retire_ns : NEVER;

    if (must_move())
        return MIN(retire_ns, connector.dial_ns);
    return MIN(retire_ns, connector.doubts_limit ? connector.limit_check_ns : NEVER);
}

natsConnection *connector_carrier(void)
{
    if (is_open(&connector.current))
        return connector.current.connection;
    return is_open(&connector.previous) ? connector.previous.connection : NULL;
}

void connector_close(void)
{
    connector.watched = NULL;
    end_session(&connector.current, false);
    end_session(&connector.previous, false);
}
