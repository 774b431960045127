/* nodes.c: see nodes.h. Runs in the bridge's I/O thread and in the relay. */
#include "services/nats/nodes.h"

#include <arpa/inet.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"

static void add(struct nodes *nodes, struct span url, const char *tls_name)
{
    for (size_t i = 0; i < nodes->count; i++)
        if (span_is(url, nodes->items[i].url))
            return;
    if (nodes->count < NODES_MAX)
        nodes->items[nodes->count++] = (struct dial_target){
            xmemdup(url.data, url.size), tls_name != NULL ? xstrdup(tls_name) : NULL};
}

static void keep_first(struct nodes *nodes, size_t count)
{
    for (; nodes->count > count; nodes->count--) {
        free(nodes->items[nodes->count - 1].url);
        free(nodes->items[nodes->count - 1].tls_name);
    }
}

void nodes_give(struct nodes *nodes, struct span url)
{
    add(nodes, url, NULL);
    nodes->given_count = nodes->count;
}

void nodes_release(struct nodes *nodes)
{
    keep_first(nodes, 0);
    nodes->given_count = nodes->current = 0;
}

/* NULL if the URL has an address instead. */
static const char *host_name(const char *url, struct endpoint *endpoint)
{
    struct in6_addr address;

    return dial_parse(url, endpoint) && inet_pton(AF_INET, endpoint->host, &address) != 1 &&
                   inet_pton(AF_INET6, endpoint->host, &address) != 1
               ? endpoint->host
               : NULL;
}

/* A cluster names its members by their addresses. As in every NATS client, their certificates must
 * then have the name by which we reached it. */
void nodes_learn(struct nodes *nodes, natsConnection *connection)
{
    struct dial_target *items = nodes->items;
    struct endpoint reached, member;
    char **urls = NULL;
    int count = 0;

    if (natsConnection_GetDiscoveredServers(connection, &urls, &count) != NATS_OK)
        return;
    if (nodes->current > nodes->given_count) {
        const struct dial_target current = items[nodes->current];

        items[nodes->current] = items[nodes->given_count];
        items[nodes->current = nodes->given_count] = current;
    }
    keep_first(nodes, MAX(nodes->given_count, nodes->current + 1));

    const struct dial_target *current = &items[nodes->current];
    const char *name = current->tls_name ? current->tls_name : host_name(current->url, &reached);
    for (int i = 0; i < count; i++) {
        add(nodes, span_of(urls[i]), host_name(urls[i], &member) == NULL ? name : NULL);
        free(urls[i]);
    }
    free((void *)urls);
}

static natsConnection *try_range(struct nodes *nodes, size_t start, size_t count,
                                 const struct dial *dial,
                                 void (*failed)(const char *url, const char *why))
{
    const size_t offset = (size_t)(clock_now_ns() / MICROSECOND); /* which is random enough */
    natsConnection *connection = NULL;

    for (size_t i = 0; i < count && connection == NULL; i++) {
        const size_t index = start + (offset + i) % count;
        char *why = dial_connect(dial, &nodes->items[index], &connection);

        if (why != NULL)
            failed(nodes->items[index].url, why);
        else
            nodes->current = index;
        free(why);
    }
    return connection;
}

natsConnection *nodes_connect(struct nodes *nodes, const struct dial *dial,
                              void (*failed)(const char *url, const char *why))
{
    const size_t given = nodes->given_count;
    natsConnection *connection = try_range(nodes, 0, given, dial, failed);

    return connection != NULL ? connection
                              : try_range(nodes, given, nodes->count - given, dial, failed);
}
