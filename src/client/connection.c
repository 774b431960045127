/* connection.c: connect, and reconnect with back-off. Runs in libmwpool. Owns the lookup and the
 * transport. */
#include "client/connection.h"

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/text.h"
#include "client/lookup.h"

#define ADDRESS_TIMEOUT_NS (5 * SECOND)
#define BACK_OFF_MIN_NS (10 * MILLISECOND)
#define BACK_OFF_MAX_NS SECOND

static const struct pollfd unwatched = {.fd = -1};

static void set_why(struct connection *connection, const char *why)
{
    text_copy(connection->why.text, sizeof connection->why.text, span_of(why));
}

static void set_why_errno(struct connection *connection)
{
    (void)snprintf(connection->why.text, sizeof connection->why.text, "%m");
}

void connection_init(struct connection *connection, const struct client_settings *settings)
{
    *connection = (struct connection){
        .settings = settings,
        .epoll_fd = -1,
        .registered = {unwatched, unwatched},
    };
    set_why(connection, "still connecting");
}

/* Closing alone would leave a descriptor in the epoll set while a forked child holds a copy. */
static void unregister(struct connection *connection)
{
    for (size_t i = 0; i < TRANSPORT_FDS; i++) {
        if (connection->registered[i].fd >= 0)
            (void)epoll_ctl(connection->epoll_fd, EPOLL_CTL_DEL, connection->registered[i].fd,
                            NULL);
        connection->registered[i] = unwatched;
    }
}

static void close_descriptors(struct connection *connection)
{
    unregister(connection);
    connection->serial++;
    lookup_release(&connection->lookup);
    if (connection->transport != NULL && connection->transport->ended)
        set_why(connection, connection->transport->why);
    transport_close(&connection->transport);
}

void connection_drop(struct connection *connection, int64_t now_ns)
{
    int64_t half_ns = connection->back_off_ns / 2;

    close_descriptors(connection);
    connection->addresses.count = 0;
    connection->next_address = 0;
    /* The clock's low digits are random enough to keep many clients from returning together. */
    connection->retry_ns = now_ns + half_ns + now_ns % (half_ns + 1);
    connection->back_off_ns = CLAMP(2 * connection->back_off_ns, BACK_OFF_MIN_NS, BACK_OFF_MAX_NS);
}

static void find_addresses(struct connection *connection)
{
    const struct endpoint *endpoint = &connection->settings->endpoint;

    if (connection->settings->dial != NULL) {
        connection->addresses = (struct endpoint_addresses){.count = 1}; /* one attempt */
        return;
    }
    if (!endpoint_needs_lookup(endpoint)) {
        if (!endpoint_resolve(endpoint, &connection->addresses, &connection->why))
            connection->addresses.count = 0;
        return;
    }
    connection->serial++;
    connection->lookup = lookup_start(endpoint);
    if (connection->lookup == NULL)
        set_why_errno(connection);
    else
        set_why(connection, "the host name is still being looked up");
}

static void open_next_address(struct connection *connection, int64_t now_ns)
{
    connection->transport = transport_open(
        connection->settings, &connection->addresses.items[connection->next_address++]);
    if (connection->transport == NULL)
        set_why_errno(connection);
    connection->give_up_ns = now_ns + ADDRESS_TIMEOUT_NS;
    connection->serial++;
}

static void check_address(struct connection *connection, int64_t now_ns)
{
    struct transport *transport = connection->transport;

    if (!transport->ended)
        transport->kind->check_connect(transport);
    if (!transport->connected && now_ns >= connection->give_up_ns)
        transport_end_errno(transport, ETIMEDOUT);
    if (transport->ended)
        close_descriptors(connection);
}

bool connection_advance(struct connection *connection, bool wanted, int64_t now_ns)
{
    if (connection->transport != NULL) {
        check_address(connection, now_ns);
    } else if (connection->lookup != NULL) {
        struct endpoint_text why;

        if (!lookup_result(connection->lookup, &connection->addresses, &why))
            return true;
        set_why(connection, connection->addresses.count > 0 ? "still connecting" : why.text);
        close_descriptors(connection);
    } else if (wanted && now_ns >= connection->retry_ns) {
        find_addresses(connection);
    } else {
        return true;
    }
    while (connection->transport == NULL &&
           connection->next_address < connection->addresses.count) {
        open_next_address(connection, now_ns);
        if (connection->transport != NULL)
            check_address(connection, now_ns);
    }
    if (connection->transport != NULL || connection->lookup != NULL)
        return true;
    connection_drop(connection, now_ns);
    return false;
}

int64_t connection_due_ns(const struct connection *connection, bool wanted)
{
    if (connection->transport != NULL)
        return connection->transport->connected ? NEVER : connection->give_up_ns;
    return wanted && connection->lookup == NULL ? connection->retry_ns : NEVER;
}

struct watch connection_watch(const struct connection *connection)
{
    struct watch watch = {{unwatched, unwatched}, connection->serial};

    if (connection->transport != NULL)
        memcpy(watch.fds, connection->transport->watch, sizeof watch.fds);
    else if (connection->lookup != NULL)
        watch.fds[0] = (struct pollfd){.fd = lookup_fd(connection->lookup), .events = POLLIN};
    return watch;
}

bool connection_register(struct connection *connection)
{
    struct watch watch = connection_watch(connection);

    for (size_t i = 0; i < TRANSPORT_FDS; i++) {
        struct pollfd wanted = watch.fds[i];
        struct pollfd *registered = &connection->registered[i];
        struct epoll_event event = {.events = (uint32_t)wanted.events}; /* the bits are poll's */

        if (wanted.events == registered->events)
            continue;
        if (epoll_ctl(connection->epoll_fd, registered->fd < 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD,
                      wanted.fd, &event) < 0)
            return false;
        *registered = wanted;
    }
    return true;
}
