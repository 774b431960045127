/* zeromq_budget.c: keep the ZeroMQ peers as a whole within the router's memory and descriptors.
 *
 * libzmq takes in a message of any size without waking the router. So the router's memory is
 * looked at many times a second, and when it has grown, a *sweep* asks the kernel who has sent
 * what. A sweep also comes about once a second, for peers that have stalled or ended. */
#include <errno.h>
#include <limits.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/allocator.h"
#include "base/fd.h"
#include "base/proc.h"
#include "base/text.h"
#include "router/doors/zeromq.h"

#define SWEEP_NS SECOND
#define LOOK_MIN_NS (5 * MILLISECOND)
#define LOOK_MAX_NS (100 * MILLISECOND)
#define QUIET_NS SECOND           /* a peer that has moved nothing for this long has stopped */
#define PURGE_NS (2 * SECOND)     /* in which libzmq frees what a peer that was cut off held */
#define ABANDONED_NS (5 * SECOND) /* in which it closes a connection, if it ever does */

/* What one peer may hold where `router_memory` sets no limit on them all. */
#define LONE_BUDGET_BYTES (512 * MIB)

/* More than libzmq takes in while a loaded router is kept from looking. */
#define HEADROOM_BYTES (768 * MIB)

/* What libzmq spends on a connection that does nothing. Those may take half of the memory. */
#define CONNECTION_BYTES (40 * KIB)

enum {
    BYTES_PER_NS = 8,    /* faster than libzmq can fill memory */
    STALLED_WEIGHT = 16, /* in choosing who pays, against one whose bytes are on the move */
    UPLOADER_DISCOUNT = 4,
};

size_t budget_bytes(const struct zeromq *zeromq)
{
    const struct router_settings *settings = &zeromq->core->settings;
    const size_t share =
        settings->router_memory > 0 ? settings->router_memory / 4 : LONE_BUDGET_BYTES;

    return MAX(share, 2 * settings->max_message + 8 * MIB);
}

/* An eighth stays free for the workers, and a quarter for what libzmq accepts before we can refuse
 * it: up to a thousand connections, after which it waits for its reports to be read. */
size_t budget_descriptors(const struct zeromq *zeromq)
{
    const uint64_t memory = zeromq->core->settings.router_memory;
    const size_t affordable =
        memory > 0 ? memory / 2 / CONNECTION_BYTES * PEER_DESCRIPTORS : SIZE_MAX;
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return affordable; /* copying one will say when they have run out */
    const size_t shared = files.rlim_cur / 8 * 5;
    const size_t left = shared - MIN(zeromq->core->stream_count, shared);
    const size_t allowed = CLAMP(left, files.rlim_cur / 16, files.rlim_cur / 2);
    return MIN(allowed, affordable);
}

static bool read_tcp_info(int fd, struct tcp_info *info)
{
    socklen_t size = sizeof(*info);

    *info = (struct tcp_info){0};
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &size) == 0;
}

/* A Unix socket keeps no such count. But every read moves its peek offset back, and libzmq never
 * peeks, so that counts down from wherever it is put. */
static bool rewind_unix_count(struct peer *peer)
{
    peer->kernel_count = 0;
    return fd_set_option(peer->fd, SOL_SOCKET, SO_PEEK_OFF, INT_MAX);
}

static uint64_t read_kernel_count(const struct peer *peer)
{
    socklen_t size = sizeof(int);
    struct tcp_info info;
    int offset;

    if (peer->port->listener.spec.tcp)
        return read_tcp_info(peer->fd, &info) ? info.tcpi_bytes_received : peer->kernel_count;
    if (getsockopt(peer->fd, SOL_SOCKET, SO_PEEK_OFF, &offset, &size) != 0 || offset < 0)
        return peer->kernel_count;
    return (uint64_t)(INT_MAX - offset);
}

void budget_watch(struct peer *peer)
{
    struct tcp_info info = {0};

    if (!(peer->port->listener.spec.tcp ? read_tcp_info(peer->fd, &info) : rewind_unix_count(peer)))
        log_warning("%s: the kernel does not count what a peer sends: %s", peer->connection.origin,
                    strerror(errno));
    peer->port->round_trip_ns = (int64_t)info.tcpi_rtt * MICROSECOND;
}

void budget_read_meter(struct peer *peer)
{
    const uint64_t count = peer->fd >= 0 ? read_kernel_count(peer) : peer->kernel_count;

    meter_catch_up(&peer->input, peer->port->drains);
    meter_read(&peer->input, count - peer->kernel_count, peer->connection.core->now_ns);
    peer->kernel_count = count;
    if (peer->fd >= 0 && !peer->port->listener.spec.tcp && count > INT_MAX / 2)
        (void)rewind_unix_count(peer); /* it has worked before */
}

static int64_t quiet_ns(const struct peer *peer)
{
    return peer->connection.core->now_ns - peer->input.moved_ns;
}

static bool socket_shows(const struct peer *peer, short events)
{
    struct pollfd socket = {peer->fd, events};

    return poll(&socket, 1, 0) > 0;
}

/* Not if bytes wait in the socket: it is then libzmq's thread that has been held up. */
static bool has_stalled(const struct peer *peer)
{
    return peer->input.unread > peer->input.slack &&
           quiet_ns(peer) > peer->connection.core->settings.send_timeout_ns &&
           !socket_shows(peer, POLLIN);
}

/* What is held for a peer that has been cut off is about to be freed. */
static uint64_t known_bytes(const struct peer *peer)
{
    return peer->cut_off ? 0 : peer->input.unread + outbox_own_bytes(peer);
}

/* Before its bytes stop being counted, which must not look like growth. */
static void write_off(const struct peer *peer)
{
    peer->port->zeromq->budget.unexplained_bytes += (int64_t)known_bytes(peer);
}

/* May destroy it. */
static void review(struct peer *peer)
{
    const int64_t timeout_ns = peer->connection.core->settings.send_timeout_ns;

    if (peer->ended_at != 0 && quiet_ns(peer) >= QUIET_NS) {
        write_off(peer);
        peer->input.unread = peer->input.overhead = 0; /* the rest was never finished */
        if (peer->connection.request_count == 0)
            peer_destroy(peer);
    } else if (peer->fd >= 0 && has_stalled(peer)) {
        log_warning("%s: cutting off a peer that has left a message unfinished for %s "
                    "(send_timeout)",
                    peer->connection.origin, text_duration(timeout_ns).text);
        peer_cut_off(peer);
    } else if (peer->fd >= 0 && quiet_ns(peer) > ABANDONED_NS && socket_shows(peer, POLLRDHUP)) {
        peer_cut_off(peer); /* libzmq may be about to notice, or it may have stopped reading */
    }
}

/* libzmq stops reading a connection whose routing id another has taken, and so never closes it.
 * Only a peer that holds back its handshake can bring that about (see zap.c), and only a new socket
 * ends it. */
static void clear_abandoned(struct port *port, bool is_urgent)
{
    const int64_t patience_ns = is_urgent ? ABANDONED_NS / 10 : ABANDONED_NS;
    const struct peer *peer;
    size_t count = 0;
    uint64_t bytes = 0;

    TAILQ_FOREACH (peer, &port->peers, entry) {
        if (peer->cut_off && peer->ended_at == 0 && quiet_ns(peer) > patience_ns) {
            count++;
            bytes += peer->input.unread;
        }
    }
    if (count == 0 ||
        (bytes <= budget_bytes(port->zeromq) && count <= budget_descriptors(port->zeromq) / 8))
        return;
    log_warning("%s: starting a new socket, since libzmq keeps %zu dead connections and %s",
                port->listener.spec.endpoint, count, text_size(bytes).text);
    port->zeromq->budget.purge_until_ns = port->zeromq->core->now_ns + PURGE_NS;
    (void)port_renew(port, "this listener has had to start again; connect again"); /* logs */
}

#define FOREACH_PEER(peer, port, zeromq)                                                           \
    SLIST_FOREACH (port, &(zeromq)->ports, entry)                                                  \
        TAILQ_FOREACH (peer, &(port)->peers, entry)

/* What the router holds by its own limits, which is no peer's overhead. */
static int64_t accounted_bytes(const struct core *core)
{
    uint64_t bytes = core->zeromq_descriptors / PEER_DESCRIPTORS * CONNECTION_BYTES;
    const struct pool *pool;

    TAILQ_FOREACH (pool, &core->pools, entry)
        bytes += pool->waiting_bytes;
    return (int64_t)bytes;
}

static void measure(struct zeromq *zeromq, int64_t resident)
{
    int64_t unexplained = resident - accounted_bytes(zeromq->core);
    struct port *port;
    struct peer *peer;

    FOREACH_PEER (peer, port, zeromq) {
        budget_read_meter(peer);
        unexplained -= (int64_t)known_bytes(peer);
    }
    const int64_t growth = MAX(unexplained - zeromq->budget.unexplained_bytes, 0);
    FOREACH_PEER (peer, port, zeromq)
        meter_blame(&peer->input, (uint64_t)growth);
    zeromq->budget.unexplained_bytes = unexplained;
}

/* A peer, what cutting it off would free, and how much that weighs against it. */
struct suspect {
    struct peer *peer;
    uint64_t bytes;
    uint64_t weight;
};

struct suspects {
    struct buf list;
    uint64_t bytes;
};

static void suspect(struct suspects *suspects, struct suspect one)
{
    if (one.peer->cut_off || one.bytes == 0)
        return;
    suspects->bytes += one.bytes;
    buf_append(&suspects->list, &one, sizeof(one));
}

static int compare_suspects(const void *a, const void *b)
{
    const struct suspect *left = a, *right = b;

    return (left->weight < right->weight) - (left->weight > right->weight);
}

/* Cuts off the heaviest until the rest hold no more than `allowed`. True if any was. */
static bool shed(struct zeromq *zeromq, struct suspects *suspects, uint64_t allowed,
                 const char *why)
{
    struct suspect *all = (struct suspect *)(void *)suspects->list.data;
    const size_t count = suspects->bytes > allowed ? suspects->list.size / sizeof(*all) : 0;

    if (count > 0)
        qsort(all, count, sizeof(*all), compare_suspects);
    for (size_t i = 0; i < count && suspects->bytes > allowed; i++) {
        log_warning("%s: cutting off a peer that holds %s: %s", all[i].peer->connection.origin,
                    text_size(all[i].bytes).text, why);
        suspects->bytes -= all[i].bytes;
        write_off(all[i].peer);
        peer_cut_off(all[i].peer);
        zeromq->budget.purge_until_ns = zeromq->core->now_ns + PURGE_NS;
    }
    buf_release(&suspects->list);
    return count > 0;
}

static uint64_t weigh(const struct peer *peer, uint64_t bytes, int64_t moved_ns)
{
    return bytes * (peer->connection.core->now_ns - moved_ns >= QUIET_NS ? STALLED_WEIGHT : 1);
}

/* Its input is one message that may be legal, or else whole ones that the router is working off. */
static bool is_merely_busy(const struct peer *peer)
{
    const struct core *core = peer->connection.core;

    return (peer->input.unread <= core->settings.max_message ||
            core->now_ns - peer->input.taken_ns < QUIET_NS) &&
           (peer->input.unread == 0 || quiet_ns(peer) < QUIET_NS) &&
           (outbox_own_bytes(peer) == 0 || core->now_ns - peer->outbox.moved_ns < QUIET_NS);
}

/* A busy peer cannot be held back, and does no harm while the router has room. */
static void shed_known(struct zeromq *zeromq, int64_t resident)
{
    const uint64_t budget = budget_bytes(zeromq);
    const bool has_room =
        (uint64_t)resident + HEADROOM_BYTES <= zeromq->core->settings.router_memory;
    struct suspects suspects = {0};
    struct port *port;
    struct peer *peer;

    FOREACH_PEER (peer, port, zeromq) {
        const uint64_t weight = weigh(peer, peer->input.unread, peer->input.moved_ns) +
                                weigh(peer, outbox_own_bytes(peer), peer->outbox.moved_ns);

        if ((zeromq->core->settings.router_memory > 0 || known_bytes(peer) > budget) &&
            !(has_room && is_merely_busy(peer)))
            suspect(&suspects, (struct suspect){peer, known_bytes(peer), weight});
    }
    (void)shed(zeromq, &suspects, budget, "ZeroMQ peers have used up their share of router_memory");
}

/* All whose input grew at the same time have the same overhead, so their past decides. */
static uint64_t overhead_weight(const struct meter *input)
{
    return input->overhead / (input->has_large_frames ? UPLOADER_DISCOUNT : 1);
}

/* Overhead is a guess, so it counts only when the router is five eighths full and an eighth is
 * unexplained, and each guess is given time to prove right. What may be mere heartbeats counts only
 * from three quarters. Suspects who grew together each seem to hold it all, and from seven eighths
 * there is no room left to try them one by one. */
static void shed_overhead(struct zeromq *zeromq, int64_t resident)
{
    const int64_t share = (int64_t)budget_bytes(zeromq), now_ns = zeromq->core->now_ns;
    struct budget *budget = &zeromq->budget;
    const int64_t excess = MIN(resident - share * 5 / 2, budget->unexplained_bytes - share / 2);
    struct suspects suspects = {0};
    struct port *port;
    struct peer *peer;

    if (excess <= 0 ||
        (now_ns - budget->guessed_ns < QUIET_NS && resident < budget->guessed_at_bytes + share / 8))
        return;
    FOREACH_PEER (peer, port, zeromq)
        if (peer->input.unread > 0 || resident > 3 * share)
            suspect(&suspects, (struct suspect){peer, meter_likely_overhead(&peer->input),
                                                overhead_weight(&peer->input)});
    const int64_t spared = resident > share * 7 / 2 ? 0 : (int64_t)suspects.bytes - excess;
    const int64_t allowed = MAX(spared - share / 4, share / 4);
    if (shed(zeromq, &suspects, (uint64_t)allowed,
             "that is a guess, since the router has filled while its message grew")) {
        budget->guessed_ns = now_ns;
        budget->guessed_at_bytes = resident;
    }
}

static void sweep(struct zeromq *zeromq, int64_t resident)
{
    struct peer *next;
    struct port *port;

    measure(zeromq, resident);
    zeromq->budget.resident_bytes = resident;
    zeromq->budget.swept_ns = zeromq->core->now_ns;
    SLIST_FOREACH (port, &zeromq->ports, entry) {
        for (struct peer *peer = TAILQ_FIRST(&port->peers); peer != NULL; peer = next) {
            next = TAILQ_NEXT(peer, entry);
            review(peer);
        }
        clear_abandoned(port, (uint64_t)resident > 3 * budget_bytes(zeromq));
    }
    shed_known(zeromq, resident);
    shed_overhead(zeromq, resident);
}

static void look(struct core *core, struct timer *timer)
{
    struct zeromq *zeromq = CONTAINER_OF(timer, struct zeromq, budget.timer);
    struct budget *budget = &zeromq->budget;
    const struct port *port;

    /* Or the next flood would start from what the last one left, unseen. */
    if (core->now_ns < budget->purge_until_ns &&
        budget->resident_bytes > (int64_t)budget_bytes(zeromq))
        allocator_purge();
    const int64_t resident = proc_anonymous_bytes(getpid());
    const bool is_due =
        core->now_ns - budget->swept_ns >= MIN(core->settings.send_timeout_ns / 4, SWEEP_NS);

    if (resident == PROC_UNKNOWN)
        sweep(zeromq, budget->resident_bytes);
    else if (is_due || resident - budget->resident_bytes > (int64_t)budget_bytes(zeromq) / 16)
        sweep(zeromq, resident);
    else
        budget->resident_bytes = MIN(budget->resident_bytes, resident);
    SLIST_FOREACH (port, &zeromq->ports, entry)
        if (!TAILQ_EMPTY(&port->peers))
            budget_wake(zeromq);
}

void budget_wake(struct zeromq *zeromq)
{
    const int64_t gap_ns = (int64_t)budget_bytes(zeromq) / BYTES_PER_NS;

    timer_hasten(&zeromq->core->timers, &zeromq->budget.timer,
                 zeromq->core->now_ns + CLAMP(gap_ns, LOOK_MIN_NS, LOOK_MAX_NS));
}

void budget_begin(struct zeromq *zeromq)
{
    zeromq->budget.timer.fire = look;
    zeromq->budget.resident_bytes = MAX(proc_anonymous_bytes(getpid()), 0);
    zeromq->budget.unexplained_bytes = zeromq->budget.resident_bytes;
}
