/* template.c: fork workers on request, after loading the pool's code if it is preloaded. A template
 * has no event loop, since its workers would share the epoll set. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/allocator.h"
#include "base/log.h"
#include "base/title.h"
#include "channel/evidence.h"
#include "worker/modules.h"
#include "worker/pool_settings.h"
#include "worker/preload.h"
#include "worker/process.h"
#include "worker/resources.h"
#include "worker/runtime.h"
#include "worker/worker.h"

#define SETTINGS_LIMIT_NS (60 * SECOND)
#define REPORT_LIMIT_NS SECOND

enum {
    LOG_LIMIT_MS = 100,
    EXIT_USAGE = 2,
};

/* Never closed: a worker does not inherit the mapping, and its address may be another's there. */
static struct channel *own_channel;

static struct spawn spawn = {.link_fd = -1, .memory_fd = -1, .bell_fd = -1};
static bool closing;

static void take_spawn(struct link_message *message)
{
    const struct spawn_request *request = LINK_HEAD_AS(message, struct spawn_request);

    if (request == NULL || message->fd_count != 3) {
        log_error(
            "the request to spawn a worker came incomplete; is the descriptor limit too low?");
        return;
    }
    spawn = (struct spawn){*request, message->fds[0], message->fds[1], message->fds[2],
                           xmemdup(message->body.data, message->body.size)};
    message->fds[0] = message->fds[1] = message->fds[2] = -1;
}

static void take_settings(struct link_message *message)
{
    if (!pool_settings_adopt(message->body))
        return;
    pool_settings.fd = message->fd_count > 0 ? message->fds[0] : -1;
    message->fds[0] = -1;
}

static void hear(struct link_message *message)
{
    if (message == NULL || message->type == TO_CHILD_CLOSE)
        closing = true;
    else if (message->type == TO_TEMPLATE_SETTINGS)
        take_settings(message);
    else if (message->type == TO_TEMPLATE_SPAWN)
        take_spawn(message);
}

static void take_name(void)
{
    log_identify("template", pool_settings.pool);
    title_set("template %s (generation %" PRIu64 ")", pool_settings.pool, pool_settings.generation);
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
    await_message(clock_now_ns() + SETTINGS_LIMIT_NS);
    if (pool_settings.pool == NULL) {
        mw_boot_error("the supervisor sent no settings");
        return false;
    }
    take_name();
    /* To a service, a limit on the size of files is a full disk like any other. */
    if (pool_settings.service)
        (void)signal(SIGXFSZ, SIG_IGN);
    return true;
}

static bool declare_loaded(void)
{
    runtime_step("preparing to fork");
    if (runtime.host.preloaded != NULL)
        runtime.host.preloaded();
    allocator_purge();
    runtime_step("%s", "");
    return runtime_tell(FROM_TEMPLATE_LOADED, (struct span){0}, (struct span){0});
}

static bool load(void)
{
    runtime_step("copying the source");
    if (runtime.host.prepare != NULL && !runtime.host.prepare(pool_settings.fd))
        return false;
    if (pool_settings.preload && !(preload_begin() && modules_load(true) && preload_finish()))
        return false;
    return declare_loaded();
}

/* In a worker that has loaded the code and left its post. */
static bool take_over(void)
{
    runtime.hear = hear;
    pool_settings.preload = true;
    take_name();
    title_set_short("mwpool-template");
    return process_become_template() && runtime_set_variable(WORKER_VARIABLE, NULL) &&
           runtime_set_number(TEMPLATE_VARIABLE, getpid()) && preload_finish() && declare_loaded();
}

static void ignore_message(void *owner UNUSED, struct link_message *message UNUSED)
{
}

/* Says on the new worker's link, and closes it, how the fork that gave `pid` went. */
static void report_fork(pid_t pid)
{
    char *why = xasprintf("cannot fork a worker: %s", strerror(errno));
    struct forked forked = {pid};
    struct link *link = link_create(spawn.link_fd, ignore_message, NULL);
    struct link_message message =
        pid > 0 ? (struct link_message){.type = FROM_WORKER_FORKED, .head = LINK_HEAD(forked)}
                : (struct link_message){.type = FROM_CHILD_FAILED, .body = span_of(why)};

    spawn.link_fd = -1;
    if (link_send(link, &message))
        link_flush(link, clock_now_ns() + REPORT_LIMIT_NS);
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
    spawn_release(&spawn);
    if (middle > 0)
        process_await(middle);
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
    log_open_relay(CHILD_LOG_FD, LOG_LIMIT_MS);
    alloc_report_to(CHILD_LOG_FD); /* an executor's standard error is its owner's */
    runtime.hear = hear;
    runtime_open_link(CHILD_LINK_FD);

    bool loaded = set_up() && load();
    while (loaded && !closing) {
        await_message(NEVER);

        pid_t middle = spawn.link_fd >= 0 ? fork_worker() : 0;
        if (middle == 0)
            continue;

        int status = worker_main(&spawn, middle);
        if (status != WORKER_BECOMES_TEMPLATE)
            return status;
        loaded = take_over();
    }
    if (!loaded && !closing)
        boot_report_failure();
    resources_close();
    runtime_finish_host();
    runtime_step("exiting");
    return loaded ? EXIT_SUCCESS : EXIT_FAILURE;
}
