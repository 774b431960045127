/* worker_child.c: ask a template for a worker, and hear what the worker says. Runs in the
 * supervisor. A worker runs users' code, so all that it says is doubted. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "channel/child.h"
#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/generation.h"
#include "supervisor/children/scratch.h"
#include "supervisor/children/seats.h"
#include "supervisor/children/snapshot.h"
#include "supervisor/children/spares.h"
#include "supervisor/children/stuck.h"
#include "supervisor/children/warm.h"
#include "supervisor/reload/unserved.h"

#define RECYCLE_REASON_MAX ((size_t)200)

/* A new worker is our child already, or still that of its template's child. */
static bool is_new_descendant(pid_t pid)
{
    struct proc_stat stat;
    struct proc_stat parent;

    if (pid <= 1 || child_with_pid(pid) != NULL || !proc_stat(pid, &stat))
        return false;
    if (stat.parent == getpid())
        return true;
    if (proc_stat(stat.parent, &parent) &&
        (parent.parent == getpid() || child_with_pid(parent.parent) != NULL))
        return true;
    return proc_stat(pid, &stat) && stat.parent == getpid(); /* adopted between the looks */
}

static void take_pid(struct child *worker, const struct forked *forked)
{
    if (worker->pid != 0)
        return;
    if (forked == NULL || !is_new_descendant(forked->pid)) {
        child_event(worker, ON_BROKE);
        return;
    }
    worker->generation->forked_ns = clock_now_ns();
    child_set_pid(worker, forked->pid);
    child_event(worker, ON_FORKED);
}

/* Only the first to load may: after that, the code has run in a worker. */
static bool may_preload(const struct generation *generation)
{
    return generation->config != NULL && !generation->config->has_preload &&
           !generation->preloaded && generation->load_ns == 0;
}

static void take_preloading(struct child *worker)
{
    if (worker->life.state == CHILD_BOOTING && may_preload(worker->generation) &&
        generation_can_fork(worker->generation))
        generation_adopt_template(worker);
    else
        child_event(worker, ON_BROKE);
}

static void take_loaded(struct child *worker, const struct loaded *loaded)
{
    struct generation *generation = worker->generation;

    if (loaded == NULL || worker->loaded)
        return;
    worker->loaded = true;
    worker->loaded_bytes = loaded->private_bytes;
    if (generation->load_ns == 0)
        generation->load_ns = MAX(clock_now_ns() - worker->created_ns, 1);
    spares_note_load(worker, loaded);
    if (worker->spare)
        child_event(worker, ON_LOADED);
}

static void take_ready(struct child *worker, struct span methods)
{
    struct generation *generation = worker->generation;

    if (worker->spare || worker->ready_ns != 0)
        return;
    generation->boot_bytes = worker->boot_bytes = warm_total_bytes(worker, proc_anonymous_bytes);
    worker->loaded_bytes += (uint64_t)warm_bytes(worker, proc_private_bytes);
    snapshot_check_program(generation->snapshot, generation->pool->name);
    child_event(worker, ON_READY);
    if (worker->life.state == CHILD_SERVING && generation->ready_ns == 0) {
        generation->ready_ns = worker->ready_ns;
        buf_append(&generation->methods, methods.data, methods.size);
    }
}

static void take_recycle(struct child *worker, struct span why)
{
    if (worker->recycling || worker->life.state != CHILD_SERVING)
        return;
    worker->recycling = true;
    log_routine("%s is being recycled: %.*s", child_name(worker).text,
                (int)MIN(why.size, RECYCLE_REASON_MAX), why.size > 0 ? why.data : "");
    if (worker->has_state)
        child_dismiss(worker);
}

static void on_message(void *owner, struct link_message *message)
{
    struct child *child = owner;

    if (child->role == ROLE_TEMPLATE)
        generation_hear_template(child, message);
    else if (child_take_failure(child, message))
        return;
    else if (message->type == FROM_WORKER_FORKED)
        take_pid(child, LINK_HEAD_AS(message, struct forked));
    else if (message->type == FROM_WORKER_LOADED)
        take_loaded(child, LINK_HEAD_AS(message, struct loaded));
    else if (message->type == FROM_WORKER_PRELOADING)
        take_preloading(child);
    else if (message->type == FROM_WORKER_READY)
        take_ready(child, message->body);
    else if (message->type == FROM_WORKER_RECYCLE)
        take_recycle(child, message->body);
    else if (message->type == FROM_WORKER_HAS_STATE)
        seats_note_state(child);
    else if (message->type == FROM_WORKER_CALLS_OWN_POOL)
        child->calls_own_pool = true;
    else if (message->type == FROM_WORKER_PROGRAM_ENDED)
        exit_after_program(child);
    else if (message->type == FROM_WORKER_STUCK)
        stuck_take_report(child, message);
    else if (message->type == FROM_SPARE_STALE)
        spares_note_stale(child, message->body);
    else if (message->type == FROM_SERVICE_APPLIED)
        child->settings_sent_ns = 0;
    else if (message->type == FROM_SERVICE_DRAINED)
        child->has_callers = false;
    else if (message->type == FROM_SERVICE_TROUBLE && child->generation->pool->service)
        text_copy(child->trouble, sizeof(child->trouble), message->body);
    else if (message->type == FROM_SERVICE_JOBS && child->generation->pool->service)
        unserved_take_report(child->generation->pool, message->body);
}

/* With jitter, so that workers that start together are not all recycled together. */
static uint64_t request_limit(const struct config_pool *pool)
{
    return (uint64_t)pool->max_requests + arc4random_uniform(pool->max_requests_jitter + 1);
}

static bool send_request(struct child *worker, int link_fd)
{
    const struct generation *generation = worker->generation;
    int bell[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, bell) < 0)
        return false;
    worker->bell_fd = bell[0];
    worker->scratch = generation->config->private_tmp ? scratch_take() : NULL;

    struct spawn_request request;
    memset(&request, 0, sizeof(request));
    request.index = worker->index;
    request.spare = worker->spare;
    request.may_preload = may_preload(generation);
    request.max_requests = request_limit(generation->config);
    struct link_message message = {
        .type = TO_TEMPLATE_SPAWN,
        .head = LINK_HEAD(request),
        .body = span_of(worker->scratch != NULL ? worker->scratch : ""),
        .fds = {link_fd, worker->memory_fd, bell[1]},
        .fd_count = 3,
    };
    bool sent = link_send(generation->template->link, &message);
    fd_close(&bell[1]);
    return sent;
}

bool generation_spawn_worker(struct generation *generation, uint32_t index)
{
    int link_fd = -1;
    struct child *worker =
        child_create(ROLE_WORKER, generation, &generation->limits, on_message, &link_fd);

    if (worker == NULL)
        return false;
    worker->index = index;
    worker->spare = worker->began_as_spare = index == NO_SEAT;
    if (!send_request(worker, link_fd)) {
        scratch_discard(&worker->scratch);
        child_destroy(&worker);
    }
    fd_close(&link_fd);
    return worker != NULL;
}
