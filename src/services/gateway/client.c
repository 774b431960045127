/* client.c: accept clients, give them turns, and close one that costs too much. Runs in the
 * gateway. Callbacks only ask for turns, which are taken before the loop sleeps: so what one pass
 * of the loop has for a client goes in one write, and no client is freed while it is in use. */
#include "services/gateway/client.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <uthash.h>

#include "base/alloc.h"
#include "services/gateway/settings.h"

#define BUDGET_BYTES (256 * MIB)
#define READ_BYTES (64 * KIB)     /* in a turn; as JSON, a few milliseconds of work at worst */
#define WRITE_BYTES (512 * KIB)   /* the same */
#define PASS_NS (5 * MILLISECOND) /* of turns, before the loop looks for news */
#define SWEEP_NS (125 * MILLISECOND)
#define LONGEST_STEP_NS (4 * SWEEP_NS)

enum {
    BRIEF_CLIENTS_MAX = 10000,
    LASTING_CLIENTS_MAX = 50000, /* together, fewer than DOOR_CONNECTIONS_MAX */
    SPARE_DESCRIPTORS = 64,
    ACCEPTS_PER_PASS = 32,
};

TAILQ_HEAD(client_list, client);

static struct client_list clients = TAILQ_HEAD_INITIALIZER(clients);
static struct client_list ready = TAILQ_HEAD_INITIALIZER(ready);
static struct client_list expendable = TAILQ_HEAD_INITIALIZER(expendable);
static size_t count, lasting_count, descriptors_max, counted_bytes;
static int64_t now_ns;
static bool accepting, accept_failed;

static const struct protocol *protocol;
static struct ev_loop *main_loop;
static ev_io acceptor;
static ev_prepare before_poll;
static ev_idle stay_awake;
static ev_timer sweeper;

size_t clients_count(void)
{
    return count;
}

struct client *clients_next(const struct client *previous)
{
    return previous != NULL ? TAILQ_NEXT(previous, entry) : TAILQ_FIRST(&clients);
}

int64_t clients_now_ns(void)
{
    return now_ns;
}

/* The sweep calls it often, for as long as there is a deadline. */
static void update_clock(void)
{
    static int64_t last_read_ns;
    const int64_t read_ns = clock_now_ns();

    now_ns += MIN(read_ns - last_read_ns, LONGEST_STEP_NS);
    last_read_ns = read_ns;
}

void client_wake(struct client *client)
{
    if (!client->is_ready)
        TAILQ_INSERT_TAIL(&ready, client, ready_entry);
    client->is_ready = true;
}

static void recount(struct client *client)
{
    const size_t bytes = client->held_bytes + output_own_size(&client->output);

    counted_bytes += bytes - client->counted_bytes;
    client->counted_bytes = bytes;
}

void client_hold(struct client *client, size_t bytes)
{
    client->held_bytes = bytes;
    recount(client);
}

bool clients_memory_is_short(void)
{
    return counted_bytes > BUDGET_BYTES / 4;
}

void client_set_expendable(struct client *client, bool is_expendable)
{
    if (client->is_expendable)
        TAILQ_REMOVE(&expendable, client, expendable_entry);
    if (is_expendable)
        TAILQ_INSERT_TAIL(&expendable, client, expendable_entry);
    client->is_expendable = is_expendable;
}

void client_set_lasting(struct client *client, bool is_lasting)
{
    lasting_count += (size_t)is_lasting - (size_t)client->is_lasting;
    client->is_lasting = is_lasting;
}

bool clients_have_lasting_room(void)
{
    return lasting_count < MIN((size_t)LASTING_CLIENTS_MAX, descriptors_max / 4 * 3);
}

/* No file is set aside for a lasting client, which can do without. */
static bool is_full(void)
{
    const size_t brief_count = count - lasting_count;

    return brief_count >= BRIEF_CLIENTS_MAX || count >= BRIEF_CLIENTS_MAX + LASTING_CLIENTS_MAX ||
           lasting_count + (brief_count + 1) * (1 + protocol->files) > descriptors_max;
}

static void destroy(struct client *client)
{
    protocol->close(client);
    counted_bytes -= client->counted_bytes;
    client_set_expendable(client, false);
    client_set_lasting(client, false);
    if (client->is_ready)
        TAILQ_REMOVE(&ready, client, ready_entry);
    TAILQ_REMOVE(&clients, client, entry);
    count--;
    ev_io_stop(main_loop, &client->io);
    transport_close(&client->transport);
    buf_release(&client->input);
    output_release(&client->output);
    free(client);
}

/* What one caller's clients hold together. */
struct holding {
    size_t bytes;
    struct client *largest;
    UT_hash_handle hh;
};

/* The largest client of the caller that holds most. */
static struct client *find_greediest(void)
{
    struct holding *all = xcalloc(count, sizeof(*all)), *next = all, *table = NULL, *most = all;
    struct client *client;

    TAILQ_FOREACH (client, &clients, entry) {
        struct holding *holding;

        HASH_FIND(hh, table, client->caller.data, client->caller.size, holding);
        if (holding == NULL) {
            holding = next++;
            HASH_ADD_KEYPTR(hh, table, client->caller.data, client->caller.size, holding);
        }
        if (holding->largest == NULL || client->counted_bytes > holding->largest->counted_bytes)
            holding->largest = client;
        holding->bytes += client->counted_bytes;
        if (holding->bytes > most->bytes)
            most = holding;
    }
    client = most->largest;
    HASH_CLEAR(hh, table);
    free(all);
    return client;
}

static size_t most_counted(void)
{
    const struct client *client;
    size_t most = 0;

    TAILQ_FOREACH (client, &clients, entry)
        most = MAX(most, client->counted_bytes);
    return most;
}

/* One holder alone is bounded by max_body or max_message, which may be set above the budget. */
static void keep_to_budget(void)
{
    while (counted_bytes > BUDGET_BYTES && counted_bytes > BUDGET_BYTES + most_counted())
        destroy(find_greediest());
}

static bool wants_input(const struct client *client)
{
    return client->input.size == 0 && !client->input_ended;
}

/* Into a buffer that all share, so that a client that waits holds none. False if it has failed. */
static bool read_input(struct client *client, struct span *fresh)
{
    static char bytes[READ_BYTES];
    const ssize_t size = transport_read(&client->transport, bytes, sizeof(bytes));

    client->readable = size > 0 && transport_has_pending(&client->transport);
    if (size == 0)
        client->hung_up = client->input_ended = true;
    *fresh = (struct span){bytes, (size_t)MAX(size, 0)};
    return size >= 0 || errno == EAGAIN;
}

static bool receive(struct client *client)
{
    const bool had_input = client->input.size > 0;
    struct span rest = had_input ? buf_span(&client->input) : span_of("");

    if (client->readable && wants_input(client) && !read_input(client, &rest))
        return false;
    protocol->receive(client, &rest);
    if (!had_input)
        buf_append(&client->input, rest.data, rest.size);
    else if (rest.size > 0)
        buf_consume(&client->input, client->input.size - rest.size);
    else
        buf_release(&client->input);
    return !client->input.failed;
}

static bool write_output(struct client *client)
{
    struct output *output = &client->output;
    size_t written = 0;

    while (output_size(output) > 0 && written < WRITE_BYTES && !output->tail.failed) {
        struct iovec part;

        (void)output_peek(output, &part, 1);
        const ssize_t size = transport_write(
            &client->transport, (struct span){part.iov_base, MIN(part.iov_len, WRITE_BYTES)});
        if (size < 0 && errno != EAGAIN)
            return false;
        if (size < 0)
            break;
        output_consume(output, (size_t)size);
        written += (size_t)size;
    }
    if (output->tail.failed)
        return false;
    client->wrote_since_hang_up |= client->hung_up && written > 0;
    if (output_size(output) == 0) {
        output_release(output);
        client->stall_ns = NEVER;
    } else if (written > 0 || client->stall_ns == NEVER) {
        client->stall_ns = now_ns + settings.send_timeout_ns;
    }
    output_trim(output); /* or a slow reader would hold far more than it is counted for */
    recount(client);
    return now_ns < client->stall_ns;
}

/* It goes on watching for input while a request is served. That shows a hang-up, and spares two
 * system calls for each request. */
static void watch(struct client *client)
{
    const bool reads = wants_input(client), handshakes = client->transport.read_needs_write;
    const bool writes = output_size(&client->output) > 0 && !client->is_ready;
    const int events =
        (reads && !handshakes ? EV_READ : 0) | (writes || (reads && handshakes) ? EV_WRITE : 0);

    if (reads && client->readable)
        client_wake(client);
    if (events == (client->io.events & (EV_READ | EV_WRITE)))
        return;
    ev_io_stop(main_loop, &client->io);
    ev_io_set(&client->io, client->transport.fd, events);
    if (events != 0)
        ev_io_start(main_loop, &client->io);
}

static void take_turn(struct client *client)
{
    const bool received = receive(client);

    /* Only now, since what it was woken for while it received is about to be written. */
    TAILQ_REMOVE(&ready, client, ready_entry);
    client->is_ready = false;
    if (received && write_output(client) && protocol->sent(client))
        watch(client);
    else
        destroy(client);
}

static void on_io(struct ev_loop *loop UNUSED, ev_io *watcher, int events)
{
    struct client *client = CONTAINER_OF(watcher, struct client, io);

    client->readable |= (events & EV_READ) != 0 || client->transport.read_needs_write;
    client_wake(client);
}

static void create(int fd, const union socket_address *peer)
{
    struct client *client = xcalloc(1, protocol->size);

    client->peer = address_of(peer);
    client->caller = span_of("");
    client->wake_ns = client->stall_ns = NEVER;
    ev_io_init(&client->io, on_io, fd, 0);
    TAILQ_INSERT_TAIL(&clients, client, entry);
    count++;
    protocol->open(client);
    if (transport_open(&client->transport, fd, settings.tls))
        watch(client);
    else
        destroy(client);
}

static bool has_room(void)
{
    return !is_full() || !TAILQ_EMPTY(&expendable);
}

static void accept_some(int most)
{
    update_clock();
    for (int i = 0; i < most && has_room(); i++) {
        union socket_address peer = {0};
        const int fd = accept4(acceptor.fd, &peer.any, &(socklen_t){sizeof(peer)},
                               SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd < 0) {
            accept_failed = errno != EAGAIN && errno != ECONNABORTED; /* until the next sweep */
            return;
        }
        /* Silent clients must not keep out those that have something to ask. */
        while (is_full() && !TAILQ_EMPTY(&expendable))
            destroy(TAILQ_FIRST(&expendable));
        create(fd, &peer);
        if (is_full())
            return; /* so that this one is heard before it can be the next to go */
    }
}

static void on_acceptable(struct ev_loop *loop UNUSED, ev_io *watcher UNUSED, int events UNUSED)
{
    accept_some(ACCEPTS_PER_PASS);
}

static void on_before_poll(struct ev_loop *loop, ev_prepare *watcher UNUSED, int events UNUSED)
{
    /* A worker that closes asks whether all is done only after a poll, which must not sleep. */
    const bool may_be_done = !accepting && !TAILQ_EMPTY(&ready);

    update_clock();
    for (const int64_t until_ns = now_ns + PASS_NS; !TAILQ_EMPTY(&ready) && now_ns < until_ns;) {
        take_turn(TAILQ_FIRST(&ready));
        keep_to_budget();
        update_clock();
    }
    if (may_be_done || !TAILQ_EMPTY(&ready))
        ev_idle_start(loop, &stay_awake);
    else
        ev_idle_stop(loop, &stay_awake);
    if (accepting && !accept_failed && has_room())
        ev_io_start(loop, &acceptor);
    else
        ev_io_stop(loop, &acceptor);
    if (count == 0 && !accept_failed)
        ev_timer_stop(loop, &sweeper);
    else if (!ev_is_active(&sweeper))
        ev_timer_again(loop, &sweeper);
}

static void on_stay_awake(struct ev_loop *loop UNUSED, ev_idle *watcher UNUSED, int events UNUSED)
{
}

/* One that is not being read cannot come to the end of its input. */
static bool hangs_up_unheard(const struct client *client)
{
    return client->input.size > 0 && !client->hung_up &&
           poll(&(struct pollfd){client->transport.fd, POLLRDHUP}, 1, 0) > 0;
}

static void on_sweep(struct ev_loop *loop UNUSED, ev_timer *watcher UNUSED, int events UNUSED)
{
    struct client *client;

    update_clock();
    accept_failed = false;
    TAILQ_FOREACH (client, &clients, entry) {
        const bool hangs_up = hangs_up_unheard(client);

        client->hung_up |= hangs_up;
        if (hangs_up || now_ns >= MIN(client->wake_ns, client->stall_ns))
            client_wake(client);
    }
}

static size_t claim_descriptors(void)
{
    const rlim_t wanted =
        (rlim_t)(1 + protocol->files) * BRIEF_CLIENTS_MAX + LASTING_CLIENTS_MAX + SPARE_DESCRIPTORS;
    struct rlimit files = {0};

    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < wanted) {
        struct rlimit raised = {MIN(files.rlim_max, wanted), files.rlim_max};

        if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
            files = raised;
    }
    return MIN(files.rlim_cur, wanted) - MIN(files.rlim_cur / 2, (rlim_t)SPARE_DESCRIPTORS);
}

void clients_open(struct ev_loop *loop, int listener, const struct protocol *spoken)
{
    main_loop = loop;
    protocol = spoken;
    descriptors_max = claim_descriptors();
    accepting = true;
    ev_io_init(&acceptor, on_acceptable, listener, EV_READ);
    ev_idle_init(&stay_awake, on_stay_awake);
    ev_timer_init(&sweeper, on_sweep, 0, clock_seconds(SWEEP_NS));
    ev_prepare_init(&before_poll, on_before_poll);
    ev_prepare_start(loop, &before_poll);
}

void clients_stop_accepting(void)
{
    if (accepting)
        accept_some(SOMAXCONN);
    accepting = false;
}

void clients_close(void)
{
    while (!TAILQ_EMPTY(&clients)) {
        (void)write_output(TAILQ_FIRST(&clients));
        destroy(TAILQ_FIRST(&clients));
    }
    ev_io_stop(main_loop, &acceptor);
    ev_idle_stop(main_loop, &stay_awake);
    ev_timer_stop(main_loop, &sweeper);
    ev_prepare_stop(main_loop, &before_poll);
}
