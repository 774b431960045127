/* capacity.c: load a pool of the user's with one method. It starts and signals nothing. */
#include <errno.h>
#include <poll.h>

#include "../figures.h"
#include "../scenario.h"
#include "../traffic.h"
#include "base/fd.h"

#define CONNECT_PATIENCE (5 * SECOND)

static struct method method;

static void choose(struct order *order, const struct lane *lane UNUSED)
{
    *order = (struct order){&method, .deadline_ns = run.options.timeout_ns};
}

/* 0 if something listens there, or else an errno. */
static int knock(const struct endpoint_address *address)
{
    int fd = socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int cause = 0;
    socklen_t size = sizeof(cause);

    if (fd < 0 || connect(fd, (const struct sockaddr *)&address->storage, address->size) < 0)
        cause = errno;
    if (cause == EINPROGRESS && !fd_wait(fd, POLLOUT, clock_now_ns() + CONNECT_PATIENCE))
        cause = ETIMEDOUT;
    if (cause == EINPROGRESS && getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &size) < 0)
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
        cause = knock(&addresses.items[i]);
        if (cause == 0)
            return addresses.items[i];
    }
    run_abort(STATUS_NO_SERVER, "no server at %s: %s", run.options.connect, strerror(cause));
}

static void drive(void)
{
    method.name = run.options.method;
    traffic_aim(&(struct target){run.options.endpoint, find_server()});
    traffic_open();
    run.started_ns = run.now_ns;
    run_traffic();
    traffic_close();
}

const struct scenario scenario_capacity = {
    .name = "capacity",
    .summary = "a pool of your own",
    .choose = choose,
    .drive = drive,
};
