/* load.c: the benchmarks' load generator. It checks every answer, and prints its figures as JSON.
 *
 *     load echo|mixed|fanout stream|zeromq|nats|nats-bytes PORT [NAME=VALUE]...
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "../histogram.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "connection.h"
#include "payload.h"

#define WARM_UP_NS (200 * MILLISECOND)

enum {
    PATIENCE_MS = 10000,
    MIXED_SLOTS = 4096,
    EVENT_WINDOW = 8192,
};

struct slot {
    struct payload_head head; /* its number is 0 while the slot is free */
    int64_t sent_ns;
};

struct load {
    char **settings;
    const char *method;
    struct connection *connections;
    size_t connection_count;
    size_t busy_count; /* the first of them, which carry the requests */
    size_t next_connection;
    int epoll_fd;
    char *payload;
    size_t size;

    struct slot *slots;
    size_t slot_count;
    size_t in_flight;
    uint64_t sent;
    bool refills;
    uint32_t work_us;

    int64_t now_ns;
    int64_t begin_ns;
    int64_t end_ns;
    uint64_t counted;
    uint64_t *received; /* events, by subscriber */
    struct histogram latency;
};

static const char *text_setting(const struct load *load, const char *name, const char *fallback)
{
    for (char **setting = load->settings; *setting != NULL; setting++)
        if (strncmp(*setting, name, strlen(name)) == 0 && (*setting)[strlen(name)] == '=')
            return *setting + strlen(name) + 1;
    return fallback;
}

static size_t setting(const struct load *load, const char *name, const char *fallback)
{
    return strtoul(text_setting(load, name, fallback), NULL, 10);
}

static struct span payload_with(struct load *load, const struct payload_head *head)
{
    memcpy(load->payload, head, sizeof(*head));
    return (struct span){load->payload, load->size};
}

static struct payload_head check_payload(const struct load *load, struct span payload)
{
    struct payload_head head;

    if (payload.size != load->size ||
        memcmp(payload.data + sizeof(head), load->payload + sizeof(head),
               load->size - sizeof(head)) != 0)
        errx(1, "a payload came back changed");
    memcpy(&head, payload.data, sizeof(head));
    return head;
}

/* Requests go round the busy connections, so that all of them are in use. */
static void send_request(struct load *load, size_t index, uint32_t work_us)
{
    struct slot *slot = &load->slots[index];
    struct connection *conn = &load->connections[load->next_connection++ % load->busy_count];

    if (slot->head.number != 0)
        errx(1, "the server is too far behind");
    *slot = (struct slot){{++load->sent, (uint32_t)index, work_us}, load->now_ns};
    load->in_flight++;
    connection_request(conn, load->method, payload_with(load, &slot->head));
    if (load->busy_count > 1)
        connection_flush(conn);
}

static void take_answer(void *context, UNUSED struct connection *conn, struct span payload)
{
    struct load *load = context;
    const struct payload_head head = check_payload(load, payload);

    if (head.slot >= load->slot_count || head.number == 0 ||
        load->slots[head.slot].head.number != head.number)
        errx(1, "an answer came twice, or to no request");
    load->slots[head.slot].head.number = 0;
    load->in_flight--;
    load->now_ns = clock_now_ns();
    if (load->now_ns >= load->begin_ns && load->now_ns < load->end_ns) {
        load->counted++;
        if (head.work_us < 1000)
            histogram_add(&load->latency, load->now_ns - load->slots[head.slot].sent_ns);
    }
    if (load->refills && load->now_ns < load->end_ns)
        send_request(load, head.slot, load->work_us);
}

static void receive(struct load *load, int timeout_ms, connection_handler *handler)
{
    struct epoll_event ready[64];

    connection_flush(&load->connections[0]);
    if (load->connection_count == 1) {
        connection_receive(&load->connections[0], timeout_ms, handler, load);
    } else {
        int count = epoll_wait(load->epoll_fd, ready, COUNT_OF(ready), timeout_ms);

        for (int i = 0; i < count; i++)
            connection_receive(ready[i].data.ptr, 0, handler, load);
    }
    load->now_ns = clock_now_ns();
    if (load->now_ns > load->end_ns + PATIENCE_MS * MILLISECOND)
        errx(1, "answers or events are missing");
}

/* Closed loop: each answer is followed by a new request. */
static void run_echo(struct load *load)
{
    load->slot_count = setting(load, "in_flight", "1");
    load->slots = xcalloc(load->slot_count, sizeof(struct slot));
    load->work_us = (uint32_t)setting(load, "work_us", "0");
    load->refills = true;
    for (size_t i = 0; i < load->slot_count; i++)
        send_request(load, i, load->work_us);
    while (load->in_flight > 0)
        receive(load, PATIENCE_MS, take_answer);
}

/* Open loop: one request in a hundred blocks for 50 ms, and the others compute for 50 us. */
static void run_mixed(struct load *load)
{
    const int64_t gap_ns = SECOND / (int64_t)setting(load, "rate", "1000");
    int64_t next_ns = load->now_ns;
    unsigned seed = 1;

    load->slot_count = MIXED_SLOTS;
    load->slots = xcalloc(load->slot_count, sizeof(struct slot));
    while (next_ns < load->end_ns || load->in_flight > 0) {
        for (; next_ns <= load->now_ns && next_ns < load->end_ns; next_ns += gap_ns)
            send_request(load, load->sent % MIXED_SLOTS, rand_r(&seed) % 100 == 0 ? 50000 : 50);
        receive(load, 1, take_answer);
    }
}

static void take_event(void *context, struct connection *conn, struct span payload)
{
    struct load *load = context;

    if (check_payload(load, payload).number != ++load->received[conn - load->connections])
        errx(1, "an event is missing or out of order");
    load->counted += load->now_ns >= load->begin_ns && load->now_ns < load->end_ns;
}

/* The first connection publishes, never more than a window ahead of the slowest of the others. */
static void run_fanout(struct load *load)
{
    uint64_t slowest = 0;

    load->received = xcalloc(load->connection_count, sizeof(uint64_t));
    for (size_t i = 1; i < load->connection_count; i++)
        connection_subscribe(&load->connections[i]);
    while (load->now_ns < load->end_ns || slowest < load->sent) {
        while (load->now_ns < load->end_ns && load->sent < slowest + EVENT_WINDOW)
            connection_publish(&load->connections[0],
                               payload_with(load, &(struct payload_head){++load->sent}));
        receive(load, PATIENCE_MS, take_event);
        slowest = UINT64_MAX;
        for (size_t i = 1; i < load->connection_count; i++)
            slowest = MIN(slowest, load->received[i]);
    }
}

static void connect_all(struct load *load, enum protocol protocol, int port)
{
    load->connection_count = setting(load, "connections", "1");
    load->busy_count = load->connection_count - setting(load, "idle", "0");
    load->connections = xcalloc(load->connection_count, sizeof(struct connection));
    load->epoll_fd = epoll_create1(0);
    for (struct connection *conn = load->connections;
         conn < load->connections + load->connection_count; conn++) {
        connection_open(conn, protocol, port);
        if (load->connection_count > 1 &&
            epoll_ctl(load->epoll_fd, EPOLL_CTL_ADD, conn->fd,
                      &(struct epoll_event){EPOLLIN, {.ptr = conn}}) != 0)
            err(1, "epoll_ctl");
    }
}

static void report(struct load *load)
{
    (void)printf("{\"rate\": %.0f, \"sent\": %llu, \"p50\": %.9f, \"p99\": %.9f}\n",
                 (double)load->counted / clock_seconds(load->end_ns - load->begin_ns),
                 (unsigned long long)load->sent,
                 clock_seconds(histogram_percentile_ns(&load->latency, 0.5)),
                 clock_seconds(histogram_percentile_ns(&load->latency, 0.99)));
}

static size_t choose(const char *word, const char *const *choices)
{
    for (size_t i = 0; choices[i] != NULL; i++)
        if (strcmp(word, choices[i]) == 0)
            return i;
    errx(2, "\"%s\" is neither a mode nor a protocol in its place", word);
}

int main(int argc, char **argv)
{
    static const char *const modes[] = {"echo", "mixed", "fanout", NULL};
    static void (*const runs[])(struct load *) = {run_echo, run_mixed, run_fanout};
    static const char *const protocols[] = {"stream", "zeromq", "nats", "nats-bytes", NULL};
    static struct load load;

    if (argc < 4)
        errx(2, "usage: load echo|mixed|fanout stream|zeromq|nats|nats-bytes PORT [NAME=VALUE]...");
    load.settings = argv + 4;
    load.method = text_setting(&load, "method", "test.echo");
    load.size = MAX(setting(&load, "size", "64"), sizeof(struct payload_head));
    load.payload = xmalloc(load.size);
    for (size_t i = 0; i < load.size; i++)
        load.payload[i] = (char)(i * 31);
    connect_all(&load, (enum protocol)choose(argv[2], protocols), (int)strtol(argv[3], NULL, 10));

    load.now_ns = clock_now_ns();
    load.begin_ns = load.now_ns + WARM_UP_NS;
    load.end_ns = load.begin_ns + (int64_t)setting(&load, "ms", "1000") * MILLISECOND;
    runs[choose(argv[1], modes)](&load);
    report(&load);
    return 0;
}
