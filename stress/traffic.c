/* traffic.c: decide when each connection sends: as answers make room, or on a fixed schedule. */
#include "traffic.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <zmq.h>

#include "base/alloc.h"
#include "build_config.h"
#include "mix.h"
#include "scenario.h"
#include "setup.h"
#include "stats.h"

#define ANSWER_MAX (1024 * MIB)

enum {
    ZEROMQ_AMONG_FIRST = 1024, /* connections; each costs libzmq four descriptors and much memory */
    ZEROMQ_SOCKETS_MAX = 3 * IN_FLIGHT_MAX, /* a dealer, and both ends of its monitor */
};

static struct connection *connections;
static uint32_t connection_count, connected_count;
static TAILQ_HEAD(, connection) awake = TAILQ_HEAD_INITIALIZER(awake);
static uint32_t awake_count;
static uint64_t losses;
static struct target targets[LISTENER_COUNT];
static ev_io pacer;

void traffic_wake(struct connection *conn)
{
    if (conn->awake)
        return;
    conn->awake = true;
    TAILQ_INSERT_TAIL(&awake, conn, link);
    awake_count++;
}

static void connection_connect(struct connection *conn)
{
    if (conn->kind->open(conn)) {
        conn->connected = true;
        conn->proven_ns = clock_now_ns();
        conn->heard_ns = NEVER;
        stats.connections = MAX(stats.connections, connected_count + 1);
        connected_count++;
        traffic_wake(conn);
    } else {
        losses++;
    }
}

static void connection_disconnect(struct connection *conn)
{
    if (!conn->connected)
        return;
    conn->kind->close(conn);
    conn->connected = conn->paused = conn->half_closing = false;
    connected_count--;
}

void traffic_lose(struct connection *conn)
{
    requests_cut_off(conn);
    connection_disconnect(conn);
    losses++;
}

uint64_t traffic_losses(void)
{
    return losses;
}

void traffic_hang_up(struct connection *conn)
{
    requests_abandon(conn);
    connection_disconnect(conn);
}

struct endpoint_addresses traffic_aim(struct target *target, const struct endpoint *endpoint)
{
    static void *context;
    const struct client_keys *keys = &run.options.keys;
    const struct mw_client_options options = {
        .size = sizeof(options),
        .max_message = ANSWER_MAX,
        .curve_server_key = run.options.key_path != NULL ? keys->server : NULL,
        .curve_secret_key = run.options.key_path != NULL ? keys->secret : NULL,
    };
    struct endpoint_addresses addresses;
    struct endpoint_text why;

    if (context == NULL && ((context = zmq_ctx_new()) == NULL ||
                            zmq_ctx_set(context, ZMQ_MAX_SOCKETS, ZEROMQ_SOCKETS_MAX) < 0))
        run_abort(STATUS_USAGE, "cannot set up ZeroMQ: %s", zmq_strerror(errno));
    if (!endpoint_resolve(endpoint, &addresses, &why))
        run_abort(STATUS_NO_SERVER, "%s", why.text);
    *target = (struct target){{.zeromq_context = context}, addresses.items[0]};
    if (client_read_settings(&target->settings, endpoint_format(endpoint).text, &options) != MW_OK)
        run_abort(STATUS_USAGE, "cannot make a client: %s", mw_client_error());
    return addresses;
}

void traffic_set_target(const struct target *target)
{
    targets[0] = *target;
}

static const struct target *target_for(uint32_t index)
{
    static const enum listener turns[] = {LISTENER_UNIX, LISTENER_ZMQ_IPC, LISTENER_TCP,
                                          LISTENER_UNIX, LISTENER_ZMQ_TCP, LISTENER_TCP};

    if (run.witness == NULL)
        return &targets[0];
    if (index >= ZEROMQ_AMONG_FIRST)
        return &targets[index % 2 ? LISTENER_UNIX : LISTENER_TCP];
    return &targets[turns[index % COUNT_OF(turns)]];
}

static void make_connections(void)
{
    const struct options *options = &run.options;

    for (int i = 0; run.witness != NULL && i < LISTENER_COUNT; i++)
        traffic_aim(&targets[i], &setup.endpoints[i]);
    connection_count = options->connections;
    connections = xcalloc(connection_count, sizeof(*connections));
    for (uint32_t i = 0; i < connection_count; i++) {
        struct connection *conn = &connections[i];

        TAILQ_INIT(&conn->open);
        conn->window = (options->concurrency + i) / connection_count;
        conn->target = target_for(i);
        conn->kind = endpoint_is_zmq(&conn->target->settings.endpoint) ? &connection_zeromq
                                                                       : &connection_stream;
        if (run.witness != NULL && i == 3)
            conn->kind = &connection_library;
#ifdef HAVE_SQLITE
        if (i == 6 && options->scenario->submits_jobs)
            conn->kind = &connection_jobs;
#endif
        if (options->scenario->aim != NULL)
            options->scenario->aim(conn, i);
    }
}

static void on_pacer(struct ev_loop *loop UNUSED, ev_io *watcher, int events UNUSED)
{
    uint64_t expiries;

    if (read(watcher->fd, &expiries, sizeof(expiries)) < 0 && errno != EAGAIN)
        run_abort(STATUS_USAGE, "cannot read a timer: %s", strerror(errno));
}

/* libev's timers are up to a millisecond late, which would be counted as the server's latency. */
static void set_pacer(int64_t due_ns)
{
    const struct itimerspec when = {.it_value = {due_ns / SECOND, due_ns % SECOND}};

    if (!ev_is_active(&pacer)) {
        const int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

        if (fd < 0)
            run_abort(STATUS_USAGE, "cannot make a timer: %s", strerror(errno));
        ev_io_init(&pacer, on_pacer, fd, EV_READ);
        ev_io_start(run.loop, &pacer);
    }
    if (timerfd_settime(pacer.fd, TFD_TIMER_ABSTIME, &when, NULL) < 0)
        run_abort(STATUS_USAGE, "cannot set a timer: %s", strerror(errno));
}

void traffic_open(void)
{
    if (connections == NULL)
        make_connections();
    for (uint32_t i = 0; i < connection_count; i++)
        connection_connect(&connections[i]);
    run_read_clock();
}

void traffic_close(void)
{
    for (uint32_t i = 0; i < connection_count; i++)
        traffic_lose(&connections[i]);
}

static bool may_send(const struct connection *conn)
{
    return conn->connected && !conn->half_closing && conn->open_count < conn->window &&
           run.sending && (run.options.requests == 0 || stats.sent < run.options.requests);
}

static void send_one(struct connection *conn, int64_t intended_ns)
{
    struct request_spec spec = {0};

    if (run.options.scenario->choose != NULL)
        run.options.scenario->choose(&spec, conn);
    else
        mix_ordinary(&spec);
    conn->kind->send(conn, requests_add(conn, &spec, intended_ns));
}

static int64_t next_due_ns(void)
{
    return run.started_ns + (int64_t)((double)stats.sent / run.options.rate * (double)SECOND);
}

/* A request that finds no room keeps its intended time, so a stall is never left unmeasured. */
static void send_due(void)
{
    static uint32_t turn;

    for (uint32_t refusals = 0; next_due_ns() <= run.now_ns;) {
        struct connection *conn = &connections[turn++ % connection_count];

        if (may_send(conn)) {
            send_one(conn, next_due_ns());
            traffic_wake(conn);
            refusals = 0;
        } else if (++refusals == connection_count) {
            return;
        }
    }
    set_pacer(next_due_ns());
}

uint64_t traffic_unsent(void)
{
    const double due = clock_seconds(run.now_ns - run.started_ns) * run.options.rate;

    return due > (double)stats.sent && run.options.requests == 0 ? (uint64_t)due - stats.sent : 0;
}

bool traffic_pump(void)
{
    if (run.options.rate > 0 && run.sending)
        send_due();
    for (uint32_t left = awake_count; left > 0; left--) {
        struct connection *conn = TAILQ_FIRST(&awake);

        TAILQ_REMOVE(&awake, conn, link);
        conn->awake = false;
        awake_count--;
        run_read_clock();
        while (run.options.rate == 0 && may_send(conn))
            send_one(conn, run.now_ns);
        if (conn->connected)
            conn->kind->flush(conn);
    }
    return awake_count > 0;
}

void traffic_tick(void)
{
    for (uint32_t i = 0; i < connection_count; i++) {
        requests_expire(&connections[i]);
        if (!connections[i].connected && run.sending && run.stop_ns == NEVER)
            connection_connect(&connections[i]);
    }
}

void traffic_resume_reading(void)
{
    for (uint32_t i = 0; i < connection_count; i++) {
        if (connections[i].paused)
            connections[i].reading_ns = run.now_ns;
        connections[i].paused = false;
        traffic_wake(&connections[i]);
    }
}

struct connection *traffic_any_connection(void)
{
    return &connections[rng_below(&run.event_rng, connection_count)];
}

void traffic_cancel_any(void)
{
    struct connection *conn = traffic_any_connection();
    struct request *request, *newest = NULL;

    TAILQ_FOREACH (request, &conn->open, link) {
        if (request->spec.method->fault == FAULT_NONE && request->spec.reader != READER_STALLED)
            newest = request;
    }
    if (newest != NULL && !conn->half_closing && conn->kind->cancel != NULL)
        requests_cancel(newest);
}
