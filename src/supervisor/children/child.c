/* child.c: carry out the life cycle of one child. Runs in the supervisor. Owns the child's link,
 * its memory and its deadline. */
#include "supervisor/children/child.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "channel/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/heir.h"
#include "supervisor/children/router_child.h"
#include "supervisor/children/seats.h"
#include "supervisor/children/sweep.h"
#include "supervisor/watchdog/watchdog.h"

#define FAILURE_TEXT_MAX (32 * KIB)

static void on_deadline(void *child)
{
    child_event(child, ON_DEADLINE);
}

static bool open_link(struct child *child, link_handler *handler, int *far_fd)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return false;
    child->link = link_create(pair[0], handler, child);
    if (child->link == NULL) {
        fd_close(&pair[1]);
        return false;
    }
    link_attach(child->link, supervisor.loop);
    *far_fd = pair[1];
    return true;
}

struct child *child_create(enum role role, struct generation *generation,
                           const struct child_limits *limits, link_handler *handler, int *link_fd)
{
    static uint64_t last_id;
    struct child *child = xmalloc(sizeof(*child));
    int64_t now_ns = clock_now_ns();

    *child = (struct child){
        .generation = generation,
        .role = role,
        .id = ++last_id,
        .created_ns = now_ns,
        .life =
            lifecycle_begin(role == ROLE_WORKER ? CHILD_REQUESTED : CHILD_BOOTING, limits, now_ns),
        .limits = *limits,
        .memory_fd = channel_make_memory(),
        .bell_fd = -1,
    };
    child->exit_info.worker = child->id;
    alarm_init(&child->deadline, supervisor.loop, on_deadline, child);
    watchdog_add(child);
    TAILQ_INSERT_TAIL(&supervisor.children, child, entry);
    if (role == ROLE_WORKER)
        TAILQ_INSERT_TAIL(&generation->workers, child, sibling);

    if (child->memory_fd >= 0)
        child->channel = channel_open(child->memory_fd, -1, SIDE_WATCHER);
    if (child->channel == NULL || !open_link(child, handler, link_fd)) {
        child_destroy(&child);
        return NULL;
    }
    alarm_set(&child->deadline, child->life.deadline_ns);
    return child;
}

void child_destroy(struct child **childp)
{
    struct child *child = *childp;
    int saved_errno = errno;

    if (child == NULL)
        return;
    *childp = NULL;
    TAILQ_REMOVE(&supervisor.children, child, entry);
    if (child->role == ROLE_WORKER)
        TAILQ_REMOVE(&child->generation->workers, child, sibling);
    if (child->pid != 0)
        heir_remove_session(child->pid);
    alarm_set(&child->deadline, NEVER);
    watchdog_clear(child);
    link_destroy(&child->link);
    channel_close(&child->channel);
    fd_close(&child->memory_fd);
    fd_close(&child->bell_fd);
    buf_release(&child->failure);
    free(child->scratch);
    free(child);
    errno = saved_errno;
}

void child_set_pid(struct child *child, pid_t pid)
{
    struct proc_stat stat;

    child->pid = pid;
    heir_add_session(pid);
    child->start_ticks = proc_stat(pid, &stat) ? stat.start_ticks : UINT64_MAX;
}

static void ask_to_close(struct child *child)
{
    uint32_t to_close = child->was_trial ? TO_TRIAL_CLOSE : TO_CHILD_CLOSE;
    uint32_t type = child->role == ROLE_ROUTER ? (uint32_t)TO_ROUTER_EXIT : to_close;

    /* If it cannot be told, its deadline deals with it. */
    if (child->link != NULL)
        link_send(child->link, &(struct link_message){.type = type});
}

static void drain(const struct child *worker)
{
    const struct worker_ref ref = {worker->id};

    router_send(TO_ROUTER_DRAIN, LINK_HEAD(ref), (struct span){0});
    if (seats_await_end_of(worker))
        router_send(TO_ROUTER_END_STREAMS, LINK_HEAD(ref), (struct span){0});
}

static void act(struct child *child, enum child_action action)
{
    switch (action) {
    case DO_NOTHING:
        break;
    case DO_ANNOUNCE:
        router_introduce(child);
        break;
    case DO_ADMIT:
        child->ready_ns = child->life.entered_ns;
        child->seen.looked_ns = child->seen.used_ns = child->ready_ns;
        break;
    case DO_DRAIN:
        drain(child);
        break;
    case DO_CLOSE:
        ask_to_close(child);
        break;
    case DO_SUSPECT:
        watchdog_deadline_passed(child);
        break;
    case DO_CAPTURE:
        exit_capture(child);
        break;
    case DO_KILL:
        sweep_kill(child->pid);
        break;
    case DO_ABANDON:
        log_warning("%s has not died of SIGKILL; it is probably stuck in the kernel, and nothing "
                    "waits for it",
                    child_name(child).text);
        break;
    case DO_FINISH:
        link_destroy(&child->link);
        exit_finish(child);
        break;
    }
}

void child_event(struct child *child, enum child_event event)
{
    enum child_state before = child->life.state;
    enum child_action action = lifecycle_step(&child->life, event, &child->limits, clock_now_ns());
    enum child_state after = child->life.state;

    if (after != before) {
        log_debug("%s: %s -> %s", child_name(child).text, lifecycle_state_name(before),
                  lifecycle_state_name(after));
        child->asked_to_exit |= event == ON_CLOSE;
        /* A request that is overdue stays so while its worker drains. */
        if (after != CHILD_DRAINING)
            watchdog_clear(child);
    }
    alarm_set(&child->deadline, child->life.deadline_ns);
    act(child, action);
}

void child_dismiss(struct child *child)
{
    child_event(child, child->routed ? ON_DRAIN : ON_CLOSE);
}

void child_kill(struct child *child)
{
    if (!child_is_present(child))
        return;
    child->asked_to_exit = true;
    child_event(child, ON_KILL);
}

bool child_take_failure(struct child *child, const struct link_message *message)
{
    if (message == NULL) {
        link_destroy(&child->link);
    } else if (child->role == ROLE_ROUTER || message->type != FROM_CHILD_FAILED) {
        return false;
    } else if (child->failure.size == 0) {
        buf_append(&child->failure, message->body.data, MIN(message->body.size, FAILURE_TEXT_MAX));
    }
    child_event(child, ON_BROKE);
    return true;
}

struct child *child_with_id(uint64_t id)
{
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->id == id)
            return child;
    }
    return NULL;
}

struct child *child_with_pid(pid_t pid)
{
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (pid > 0 && child->pid == pid && child->life.state != CHILD_GONE)
            return child;
    }
    return NULL;
}

bool child_is_present(const struct child *child)
{
    return child->life.state != CHILD_GONE && child->life.state != CHILD_ABANDONED;
}

struct status_page *child_page(const struct child *child)
{
    return channel_page(child->channel);
}

const char *child_role_name(const struct child *child)
{
    static const char *const names[] = {
        [ROLE_ROUTER] = "router",
        [ROLE_TEMPLATE] = "template",
        [ROLE_WORKER] = "worker",
    };

    return names[child->role];
}

struct child_name child_name(const struct child *child)
{
    struct child_name name;
    const char *role = child_role_name(child);

    if (child->generation == NULL)
        snprintf(name.text, sizeof(name.text), "%s %d", role, child->pid);
    else if (child->pid == 0)
        snprintf(name.text, sizeof(name.text), "a new %s of pool %s", role,
                 child->generation->pool->name);
    else
        snprintf(name.text, sizeof(name.text), "%s %d of pool %s", role, child->pid,
                 child->generation->pool->name);
    return name;
}
