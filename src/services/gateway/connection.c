/* connection.c: take each connection through its requests, and drop one that costs too much. Runs
 * in the gateway. libmicrohttpd owns the sockets, so to drop one is to shut it down. */
#include "services/gateway/connection.h"

#include <math.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <unistd.h>

#include "services/common/clock.h"
#include "services/gateway/events.h"
#include "services/gateway/gateway.h"
#include "services/gateway/routes.h"
#include "services/gateway/settings.h"

#define BUDGET_BYTES ((size_t)256 << 20)
#define SLOWEST_BYTES_A_SECOND 16384.0 /* each of so many earns a body one more second */
#define LONGEST_STEP_SECONDS 0.5       /* two sweeps */

enum {
    HANG_UPS_PER_SWEEP = 4096
};

enum phase {
    PHASE_IDLE,     /* until a request's head has come */
    PHASE_READING,  /* its body */
    PHASE_SERVING,  /* no reply yet */
    PHASE_REPLYING, /* under libmicrohttpd's own timeout */
};

struct connection {
    struct exchange exchange;
    int fd;
    enum phase phase;
    double deadline_seconds;
    size_t held_bytes;
    bool suspended;
    bool dropped;
    TAILQ_ENTRY(connection) entry;
};

/* The one that has gone longest without finishing a request is first. */
static TAILQ_HEAD(, connection) connections = TAILQ_HEAD_INITIALIZER(connections);
static size_t count;
static size_t held_bytes;
static int hang_ups_fd = -1; /* an epoll set of every connection */

/* Leaves out most of any time in which the gateway did not run, since neither a client nor the
 * router could be heard then. The sweep reads it often, for as long as there is a deadline. */
static double awake_seconds(void)
{
    static double awake, last_read;
    const double now = (double)read_clock_us(CLOCK_MONOTONIC_COARSE) / 1e6;

    awake += MIN(now - last_read, LONGEST_STEP_SECONDS);
    last_read = now;
    return awake;
}

void connection_set_patience(struct connection *connection, double seconds)
{
    connection->deadline_seconds = awake_seconds() + seconds;
}

static void enter(struct connection *connection, enum phase phase)
{
    connection->phase = phase;
    if (phase == PHASE_IDLE || phase == PHASE_READING)
        connection_set_patience(connection, settings.send_timeout_seconds);
    else
        connection->deadline_seconds = INFINITY;
}

static void drop(struct connection *connection)
{
    held_bytes -= connection->held_bytes;
    connection->held_bytes = 0;
    connection->dropped = true;
    (void)shutdown(connection->fd, SHUT_RDWR); /* it fails only if the peer was quicker */
}

bool connection_is_gone(const struct connection *connection)
{
    return connection->dropped;
}

/* One holder alone is bounded by max_body or max_message, which may be set above the budget. */
static void keep_to_budget(void)
{
    while (held_bytes > BUDGET_BYTES) {
        struct connection *largest = TAILQ_FIRST(&connections), *each;

        TAILQ_FOREACH (each, &connections, entry)
            if (each->held_bytes > largest->held_bytes)
                largest = each;
        if (largest == NULL || held_bytes - largest->held_bytes <= BUDGET_BYTES)
            return;
        drop(largest);
    }
}

void connection_hold(struct connection *connection, size_t bytes)
{
    bool grows = bytes > connection->held_bytes;

    if (connection->dropped)
        return;
    held_bytes = held_bytes - connection->held_bytes + bytes;
    connection->held_bytes = bytes;
    if (grows)
        keep_to_budget();
}

/* Silent connections must not keep out those that have something to ask. */
static void make_room(void)
{
    struct connection *each;

    TAILQ_FOREACH (each, &connections, entry) {
        if (!each->dropped && each->phase <= PHASE_READING) {
            drop(each);
            return;
        }
    }
}

static struct connection *create(struct MHD_Connection *http)
{
    struct connection *connection = calloc(1, sizeof(*connection));

    if (connection == NULL)
        return NULL;
    if (++count >= gateway.connection_limit)
        make_room();
    connection->exchange = (struct exchange){.connection = connection, .http = http};
    connection->fd = MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    enter(connection, PHASE_IDLE);
    TAILQ_INSERT_TAIL(&connections, connection, entry);
    if (epoll_ctl(hang_ups_fd, EPOLL_CTL_ADD, connection->fd,
                  &(struct epoll_event){EPOLLRDHUP, {connection}}) != 0)
        drop(connection);
    return connection;
}

void connection_on_change(void *context, struct MHD_Connection *http, void **socket_context,
                          enum MHD_ConnectionNotificationCode change)
{
    struct connection *connection = *socket_context;

    (void)context;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *socket_context = create(http);
    } else if (connection != NULL) {
        exchange_release(&connection->exchange);
        (void)epoll_ctl(hang_ups_fd, EPOLL_CTL_DEL, connection->fd, NULL); /* unless never added */
        TAILQ_REMOVE(&connections, connection, entry);
        free(connection);
        *socket_context = NULL;
        if (count-- >= gateway.connection_limit)
            gateway.run_is_due = true; /* to accept again */
    }
}

void connection_suspend(struct connection *connection)
{
    connection->suspended = true;
    MHD_suspend_connection(connection->exchange.http);
}

void connection_resume(struct connection *connection)
{
    if (!connection->suspended)
        return;
    connection->suspended = false;
    MHD_resume_connection(connection->exchange.http);
    gateway.run_is_due = true; /* its descriptor does not say so */
}

static enum MHD_Result send_reply(struct connection *connection)
{
    struct exchange *exchange = &connection->exchange;

    enter(connection, PHASE_REPLYING);
    if (exchange->response == NULL)
        return MHD_NO;
    if (gateway.draining)
        exchange_add_header(exchange, MHD_HTTP_HEADER_CONNECTION, "close");
    return MHD_queue_response(exchange->http, exchange->status, exchange->response);
}

static void refuse_size(struct exchange *exchange)
{
    exchange_refuse(exchange, MW_TOO_LARGE, "the body is larger than max_body, %zu bytes",
                    settings.max_body);
}

/* A reply before the body's end closes the connection, and the client may never read it. So a
 * refusal waits, unless the body is too large to wait for, or the client waits to be asked. */
static enum MHD_Result take_head(struct connection *connection, const char *verb, const char *url)
{
    struct exchange *exchange = &connection->exchange;

    enter(connection, PHASE_READING);
    bool welcome = exchange_read_headers(exchange) && routes_admit(exchange, verb, url);
    const char *length = exchange->headers[HEADER_CONTENT_LENGTH];
    bool too_large = length != NULL && strtoull(length, NULL, 10) > settings.max_body;

    if (welcome && too_large)
        refuse_size(exchange);
    if (too_large || (!welcome && exchange->headers[HEADER_EXPECT] != NULL))
        return send_reply(connection);
    return MHD_YES;
}

static void take_data(struct connection *connection, const char *data, size_t size)
{
    struct exchange *exchange = &connection->exchange;

    if (exchange->status != 0)
        return;
    if (size > settings.max_body - exchange->payload.size) {
        refuse_size(exchange);
    } else if (msgpack_sbuffer_write(&exchange->payload, data, size) != 0) {
        exchange_refuse(exchange, MW_OVERLOADED, "the gateway is out of memory");
    } else {
        connection->deadline_seconds += (double)size / SLOWEST_BYTES_A_SECOND;
        connection_hold(connection, exchange->payload.size);
    }
}

enum MHD_Result connection_on_request(void *context, struct MHD_Connection *http, const char *url,
                                      const char *verb, const char *version, const char *data,
                                      size_t *size, void **request_context)
{
    struct connection *connection =
        MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;

    (void)context, (void)version;
    if (connection == NULL || connection->dropped)
        return MHD_NO;
    if (*request_context == NULL) {
        *request_context = connection;
        return take_head(connection, verb, url);
    }
    if (*size > 0) {
        take_data(connection, data, *size);
        *size = 0;
        return MHD_YES;
    }
    if (connection->exchange.status == 0 && connection->phase == PHASE_READING) {
        enter(connection, PHASE_SERVING);
        routes_serve(&connection->exchange);
    }
    if (connection->exchange.status != 0)
        return send_reply(connection);
    connection_suspend(connection);
    return MHD_YES;
}

void connection_on_completed(void *context, struct MHD_Connection *http, void **request_context,
                             enum MHD_RequestTerminationCode reason)
{
    struct connection *connection = *request_context;

    (void)context, (void)http, (void)reason;
    if (connection == NULL)
        return;
    *request_context = NULL;
    exchange_release(&connection->exchange);
    enter(connection, PHASE_IDLE);
    TAILQ_REMOVE(&connections, connection, entry);
    TAILQ_INSERT_TAIL(&connections, connection, entry);
}

/* libmicrohttpd sees no hang-up while a connection is suspended, nor one that comes together with
 * the last bytes of an unfinished request. */
static void take_hang_up(struct connection *connection)
{
    int unread = 0;

    if (connection->suspended) {
        exchange_cancel(&connection->exchange);
        events_end(&connection->exchange);
    } else if (connection->phase <= PHASE_READING &&
               (ioctl(connection->fd, FIONREAD, &unread) != 0 || unread == 0)) {
        drop(connection);
    }
}

void connections_sweep(void)
{
    static struct epoll_event hang_ups[HANG_UPS_PER_SWEEP];
    const double now = awake_seconds();
    struct connection *each;

    TAILQ_FOREACH (each, &connections, entry) {
        if (now > each->deadline_seconds && each->phase == PHASE_SERVING)
            exchange_give_up(&each->exchange);
        else if (now > each->deadline_seconds)
            drop(each);
    }
    for (int left = epoll_wait(hang_ups_fd, hang_ups, HANG_UPS_PER_SWEEP, 0); left > 0; left--)
        take_hang_up(hang_ups[left - 1].data.ptr);
}

bool connections_open(void)
{
    hang_ups_fd = epoll_create1(EPOLL_CLOEXEC);
    return hang_ups_fd >= 0;
}

void connections_close(void)
{
    if (hang_ups_fd >= 0)
        (void)close(hang_ups_fd);
    hang_ups_fd = -1;
}

size_t connections_count(void)
{
    return count;
}

bool connections_are_idle(void)
{
    const struct connection *each;

    TAILQ_FOREACH (each, &connections, entry)
        if (each->phase != PHASE_IDLE)
            return false;
    return true;
}
