/* capacity.c: load a pool of the user's with one method. It starts and signals nothing. */
#include <errno.h>
#include <poll.h>

#include "../scenario.h"
#include "../stats.h"
#include "../traffic.h"
#include "../violations.h"
#include "base/fd.h"

#define CONNECT_TIMEOUT (5 * SECOND)

static struct method method;
static struct endpoint_address server_address;

static void choose(struct request_spec *spec, const struct connection *conn UNUSED)
{
    *spec = (struct request_spec){&method, .deadline_ns = run.options.timeout_ns};
}

/* 0 if something listens there, or else an errno. */
static int try_connect(const struct endpoint_address *address)
{
    int fd = transport_stream_connect(address);
    int cause = ETIMEDOUT;
    socklen_t size = sizeof(cause);

    if (fd < 0 || (fd_wait(fd, POLLOUT, clock_now_ns() + CONNECT_TIMEOUT) &&
                   getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &size) < 0))
        cause = errno;
    fd_close(&fd);
    return cause;
}

/* The first of the endpoint's addresses at which something listens. */
static struct endpoint_address find_server(void)
{
    struct endpoint_addresses addresses;
    struct endpoint_text why;
    int cause = 0;

    if (!endpoint_resolve(&run.options.endpoint, &addresses, &why))
        run_abort(STATUS_NO_SERVER, "%s", why.text);
    for (size_t i = 0; i < addresses.count; i++) {
        cause = try_connect(&addresses.items[i]);
        if (cause == 0)
            return addresses.items[i];
    }
    run_abort(STATUS_NO_SERVER, "no server at %s: %s", run.options.connect, strerror(cause));
}

/* A bare ZeroMQ socket is silent about a handshake that fails; libmwpool says why. */
static void check_handshake(void)
{
    const bool has_keys = run.options.key_path != NULL;
    const struct mw_client_options options = {
        .size = sizeof(options),
        .timeout_ms = CONNECT_TIMEOUT / MILLISECOND,
        .fail_fast = true,
        .curve_server_key = has_keys ? run.options.keys.server : NULL,
        .curve_secret_key = has_keys ? run.options.keys.secret : NULL,
    };
    struct mw_client *client = mw_client_open(run.options.connect, &options);

    if (client == NULL)
        run_abort(STATUS_USAGE, "cannot make a client: %s", mw_client_error());

    struct mw_answer *answer = mw_client_call(client, "pool.methods", NULL, 0, NULL);
    if (mw_answer_code(answer) == MW_DISCONNECTED)
        run_abort(STATUS_NO_SERVER, "no server: %s", mw_answer_message(answer));
    mw_answer_free(answer);
    mw_client_close(client);
}

/* Listeners outlive a router, so a connection is refused only once the server itself has gone. */
static void tick(void)
{
    static uint64_t losses_seen;

    if (traffic_losses() == losses_seen)
        return;
    losses_seen = traffic_losses();

    const int cause = try_connect(&server_address);
    if (cause == ECONNREFUSED || cause == ENOENT)
        violations_add(VIOLATION_SERVER, NULL, "the server has gone: %s", strerror(cause));
}

static void drive(void)
{
    method.name = run.options.method;
    server_address = find_server();
    if (endpoint_is_zmq(&run.options.endpoint))
        check_handshake();
    traffic_set_target(&(struct target){run.options.endpoint, server_address});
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
