/* capacity.c: load a pool of the user's with one method. It starts and signals nothing. */
#include <errno.h>

#include "../scenario.h"
#include "../stats.h"
#include "../traffic.h"
#include "../violations.h"
#include "base/alloc.h"

#define CONNECT_TIMEOUT (5 * SECOND)

static struct method method;
static struct target server;

static void choose(struct request_spec *spec, const struct connection *conn UNUSED)
{
    *spec = (struct request_spec){&method, .deadline_ns = run.options.timeout_ns};
}

/* Connects, handshake and all, and hangs up. The copy says how that went. */
static struct transport try_connect(void)
{
    const int64_t deadline_ns = clock_now_ns() + CONNECT_TIMEOUT;
    struct transport *transport = xcheck(transport_open(&server.settings, &server.address));

    while (!transport->ended && !transport->connected) {
        transport->kind->check_connect(transport);
        if (!transport->ended && !transport->connected &&
            poll(transport->watch, TRANSPORT_FDS, clock_poll_ms(deadline_ns)) == 0)
            transport_end_errno(transport, ETIMEDOUT);
    }

    const struct transport outcome = *transport;
    transport_close(&transport);
    return outcome;
}

/* The first of the endpoint's addresses at which a server answers. */
static void find_server(void)
{
    const struct endpoint_addresses addresses = traffic_aim(&server, &run.options.endpoint);
    struct transport outcome = {0};

    for (size_t i = 0; i < addresses.count && !outcome.connected; i++) {
        server.address = addresses.items[i];
        outcome = try_connect();
    }
    if (!outcome.connected)
        run_abort(STATUS_NO_SERVER, "no server at %s: %s", run.options.connect, outcome.why);
}

/* Listeners outlive a router, so a connection is refused only once the server itself has gone. */
static void tick(void)
{
    static uint64_t losses_seen;

    if (traffic_losses() == losses_seen)
        return;
    losses_seen = traffic_losses();

    const int cause = try_connect().error;
    if (cause == ECONNREFUSED || cause == ENOENT)
        violations_add(VIOLATION_SERVER, NULL, "the server has gone: %s", strerror(cause));
}

static void drive(void)
{
    method.name = run.options.method;
    find_server();
    traffic_set_target(&server);
    traffic_open();
    run.started_ns = run.now_ns;
    run_traffic();
    traffic_close();
}

const struct scenario scenario_capacity = {
    .name = "capacity",
    .summary = "a pool of your own",
    .choose = choose,
    .tick = tick,
    .drive = drive,
};
