/* stop.c: `mwpool stop` tells the server to drain, and waits until it has gone. */
#include <poll.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "cli/remote.h"
#include "cli/status.h"
#include "cli/view.h"
#include "wire/endpoint.h"

#define FIRST_LOOK_NS (2 * SECOND)
#define LOOK_GAP_NS (60 * SECOND)

enum {
    PROBE_PAUSE_MS = 20,
    PROBE_TIMEOUT_MS = 1000,
};

/* The process that made a listening socket file, as our PID namespace numbers it; 0 if unknown. */
static pid_t listener_pid(const char *text)
{
    struct endpoint endpoint;
    struct endpoint_text why;
    struct endpoint_addresses addresses;
    struct ucred peer = {0};
    socklen_t size = sizeof(peer);

    if (!endpoint_parse(text, NULL, &endpoint, &why) || endpoint.kind != ENDPOINT_UNIX ||
        !endpoint_resolve(&endpoint, &addresses, &why))
        return 0;

    const struct endpoint_address *address = &addresses.items[0];
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address->storage, address->size) != 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        peer.pid = 0;
    fd_close(&fd);
    return peer.pid;
}

/* A pidfd for the supervisor, or -1. The pid that the server reports may belong to another
 * machine or namespace, and the socket's maker may be systemd, so the two must agree. */
static int open_supervisor(const struct remote *remote)
{
    pid_t pid = listener_pid(remote->endpoint);

    if (pid <= 0)
        return -1;

    struct mw_answer *answer = mw_client_call(remote->client, "pool.status", NULL, 0, NULL);
    bool agreed = member_uint(answer_result_span(answer), "pid") == (uint64_t)pid;
    mw_answer_free(answer);
    return agreed ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
}

static bool wait_until_unreachable(const struct remote *remote, int64_t deadline_ns)
{
    const struct mw_client_call_options options = {sizeof(options), PROBE_TIMEOUT_MS};
    bool gone = false;

    while (!gone && clock_now_ns() < deadline_ns) {
        (void)poll(NULL, 0, PROBE_PAUSE_MS);

        struct mw_answer *answer =
            mw_client_call(remote->client, "pool.methods", NULL, 0, &options);
        gone = remote_is_unreachable(answer);
        mw_answer_free(answer);
    }
    return gone;
}

static bool wait_until_gone(const struct remote *remote, int supervisor, int64_t deadline_ns)
{
    return supervisor >= 0 ? fd_wait(supervisor, POLLIN, deadline_ns)
                           : wait_until_unreachable(remote, deadline_ns);
}

/* Says what the server waits for, and returns how long that may take; 0 if nothing is known. */
static int64_t tell_awaited(const struct remote *remote)
{
    const struct mw_client_call_options options = {sizeof(options), PROBE_TIMEOUT_MS};
    struct mw_answer *answer = mw_client_call(remote->client, "pool.status", NULL, 0, &options);
    struct awaited awaited;
    struct buf line = {0};

    if (status_awaited(answer_result_span(answer), &awaited)) {
        awaited_describe(&line, &awaited, 0);
        (void)fprintf(stderr, "mwpool: the server is %s\n", buf_text(&line));
    }
    buf_release(&line);
    mw_answer_free(answer);
    return awaited.due_ns;
}

/* With no limit of the user's, the time that the server's work may take does not count. */
static enum exit_status wait_for_stop(const struct remote *remote, int supervisor, bool has_limit)
{
    const int64_t began_ns = clock_now_ns();
    int64_t deadline_ns = began_ns + remote->timeout_ns;
    int64_t look_ns = began_ns + FIRST_LOOK_NS;

    while (!wait_until_gone(remote, supervisor, MIN(look_ns, deadline_ns))) {
        if (clock_now_ns() >= deadline_ns)
            return cli_fail(STATUS_FAILED, "the server is still stopping after %s",
                            text_duration(deadline_ns - began_ns).text);

        const int64_t left_ns = tell_awaited(remote);
        if (left_ns > 0 && !has_limit)
            deadline_ns = clock_now_ns() + left_ns + remote->timeout_ns;
        look_ns = clock_now_ns() + LOOK_GAP_NS;
    }
    return STATUS_DONE;
}

static enum exit_status stop_and_wait(const struct remote *remote, bool has_limit)
{
    int supervisor = open_supervisor(remote);
    struct buf result = {0};
    struct buf out = {0};
    enum exit_status status = remote_call(remote, "pool.stop", NO_PARAMS, &result);

    if (status == STATUS_DONE)
        status = wait_for_stop(remote, supervisor, has_limit);
    if (status == STATUS_DONE && remote->json) {
        view_result(&out, buf_span(&result));
        status = view_print(&out);
    }
    buf_release(&result);
    fd_close(&supervisor);
    return status;
}

static enum exit_status stop(const struct invocation *invocation)
{
    struct remote remote;
    enum exit_status status = remote_open(&remote, invocation, WORKERS_TIMEOUT);

    if (status == STATUS_DONE)
        status = stop_and_wait(&remote, cli_has(invocation, "timeout"));
    remote_close(&remote);
    return status;
}

const struct command command_stop = {
    .name = "stop",
    .summary = "stop the server, and wait until it has gone",
    .details = "Work that has started gets its own timeout, or the server's shutdown_timeout.\n"
               "This says what is awaited, and without --timeout waits for as long as that takes.",
    .shared_options = cli_client_options,
    .run = stop,
    .effect = EFFECT_MANAGES,
};
