/* template.c: load a pool's code once, then fork workers on order. A template has no event loop,
 * since its workers would share the epoll set. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/title.h"
#include "channel/evidence.h"
#include "worker/audit.h"
#include "worker/brief.h"
#include "worker/modules.h"
#include "worker/process.h"
#include "worker/resources.h"
#include "worker/runtime.h"
#include "worker/upkeep.h"
#include "worker/worker.h"

#define BRIEF_PATIENCE_NS (60 * SECOND)
#define REPORT_PATIENCE_NS SECOND

enum {
    LOG_PATIENCE_MS = 100,
    EXIT_USAGE = 2,
};

/* Never closed: a worker does not inherit the mapping, and its address may be another's there. */
static struct channel *own_channel;

static struct birth birth = {.link_fd = -1, .memory_fd = -1, .bell_fd = -1};
static bool closing;

static void take_birth(struct link_message *message)
{
    const struct fork_order *order = LINK_HEAD_AS(message, struct fork_order);

    if (order == NULL || message->fd_count != 3) {
        log_error("the order to fork a worker came incomplete; is the descriptor limit too low?");
        return;
    }
    birth = (struct birth){*order, message->fds[0], message->fds[1], message->fds[2],
                           xmemdup(message->body.data, message->body.size)};
    message->fds[0] = message->fds[1] = message->fds[2] = -1;
}

static void take_brief(struct link_message *message)
{
    if (!brief_adopt(message->body))
        return;
    brief.listener_fd = message->fd_count > 0 ? message->fds[0] : -1;
    message->fds[0] = -1;
}

static void on_link_message(void *owner UNUSED, struct link_message *message)
{
    if (message == NULL || message->type == TO_CHILD_CLOSE)
        closing = true;
    else if (message->type == TO_TEMPLATE_BRIEF)
        take_brief(message);
    else if (message->type == TO_TEMPLATE_FORK)
        take_birth(message);
}

static bool await_message(int64_t deadline_ns)
{
    page_rest(runtime.page);
    runtime_release();

    bool came = link_wait(runtime.link, deadline_ns);
    page_stamp(runtime.page, 0, clock_now_ns());
    runtime_acquire();
    return came;
}

static bool set_up(void)
{
    own_channel = channel_open(CHILD_MEMORY_FD, -1, SIDE_WATCHER);
    if (own_channel == NULL && errno == EPROTO) {
        mw_boot_error("the worker runtime is from another version of mwpool than the running "
                      "server; restart the server");
        return false;
    }
    if (own_channel == NULL || !process_prepare() || !evidence_arm(own_channel, CHILD_MEMORY_FD)) {
        mw_boot_error("cannot set up the template: %s", strerror(errno));
        return false;
    }
    (void)close(CHILD_MEMORY_FD);
    runtime.page = channel_page(own_channel);
    if (runtime.host.arm_stacks != NULL)
        runtime.host.arm_stacks(EVIDENCE_NOTES_SIGNAL, evidence_notes_fd());
    await_message(clock_now_ns() + BRIEF_PATIENCE_NS);
    if (brief.pool == NULL) {
        mw_boot_error("the supervisor sent no settings");
        return false;
    }
    log_identify("template", brief.pool);
    title_set("template %s (generation %" PRIu64 ")", brief.pool, brief.generation);
    return true;
}

/* Sockets that a shared resource opens are declared. No thread can be: none survives a fork. */
static bool preload(void)
{
    struct buf found = {0};

    audit_begin();
    bool ok = modules_load();
    if (ok)
        audit_report(&found, AUDIT_SOCKETS);
    ok = ok && resources_open_shared();
    if (ok)
        audit_report(&found, AUDIT_THREADS);
    if (ok && found.size > 0) {
        static const char advice[] = "workers would share such sockets and lose such threads, so "
                                     "open them in a resource, or set preload: false";

        if (brief.strict_fork)
            mw_boot_error("strict_fork: open before the fork: %s; %s", buf_text(&found), advice);
        else
            log_warning("open before the fork: %s; %s", buf_text(&found), advice);
    }
    buf_release(&found);
    return !boot_has_failed();
}

static bool load(void)
{
    if (brief.preload && !preload())
        return false;
    runtime_step("preparing to fork");
    if (runtime.host.preloaded != NULL)
        runtime.host.preloaded();
    upkeep_purge();
    runtime_step("%s", "");
    return runtime_tell(FROM_TEMPLATE_LOADED, (struct span){0});
}

static void ignore_message(void *owner UNUSED, struct link_message *message UNUSED)
{
}

/* Says on the new worker's link, and closes it, how the fork that gave `pid` went. */
static void report_fork(pid_t pid)
{
    char *why = xasprintf("cannot fork a worker: %s", strerror(errno));
    struct forked forked = {pid};
    struct link *link = link_create(birth.link_fd, ignore_message, NULL);
    struct link_message message =
        pid > 0 ? (struct link_message){.type = FROM_WORKER_FORKED, .head = LINK_HEAD(forked)}
                : (struct link_message){.type = FROM_CHILD_FAILED, .body = span_of(why)};

    birth.link_fd = -1;
    if (link_send(link, &message))
        link_flush(link, clock_now_ns() + REPORT_PATIENCE_NS);
    link_destroy(&link);
    free(why);
}

/* Forks twice, so that the worker falls to the supervisor. Returns 0 in the template, and in the
 * worker the pid of the process between them. */
static pid_t fork_worker(void)
{
    runtime_step("forking a worker");

    pid_t middle = process_fork();
    if (middle == 0) {
        middle = getpid();
        link_destroy(&runtime.link);
        runtime.link_fd = -1;

        pid_t worker = process_fork();
        if (worker == 0)
            return middle;
        report_fork(worker);
        _exit(EXIT_SUCCESS);
    }
    if (middle < 0)
        report_fork(middle);
    birth_release(&birth);
    /* The page is stamped, so the watchdog bounds this wait. */
    runtime_release();
    while (middle > 0 && waitpid(middle, NULL, 0) < 0 && errno == EINTR) {
    }
    runtime_acquire();
    runtime_step("%s", "");
    return 0;
}

static bool has_supervisor(void)
{
    for (int fd = CHILD_LINK_FD; fd < CHILD_FD_END; fd++) {
        if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0)
            return false;
    }
    return getenv(SUPERVISOR_VARIABLE) != NULL;
}

int mw_host_main(const struct mw_host *host, int argc, char **argv)
{
    if (!has_supervisor()) {
        (void)fputs("This program is started by `mwpool serve`, and is of no use alone.\n", stderr);
        return EXIT_USAGE;
    }
    if (host != NULL)
        runtime.host = *host;
    runtime_claim_main_thread();
    if (argv != NULL)
        title_init(argc, argv);
    log_open_relay(CHILD_LOG_FD, LOG_PATIENCE_MS);
    runtime.link_fd = CHILD_LINK_FD;
    runtime.link = link_create(CHILD_LINK_FD, on_link_message, NULL);

    bool loaded = set_up() && load();
    if (!loaded && !closing)
        boot_report_failure();
    while (loaded && !closing) {
        await_message(NEVER);

        pid_t middle = birth.link_fd >= 0 ? fork_worker() : 0;
        if (middle != 0)
            return worker_main(&birth, middle);
    }
    resources_close();
    runtime_step("exiting");
    return loaded ? EXIT_SUCCESS : EXIT_FAILURE;
}
