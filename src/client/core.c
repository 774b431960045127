/* core.c: drive a client's connection, from a loop's steps or from blocked threads. Runs in
 * libmwpool. Owns the lock and the descriptors that wake those. */
#include "client/core.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "wire/scan.h"

#define AT_ONCE INT64_C(1) /* long ago; 0 would disarm the timer */
#define UNKNOWN INT64_C(-1)
/* A call that follows a write this closely is part of a burst, and waits for the loop's step. */
#define BURST_NS (100 * MICROSECOND)
/* After this long without a read, look whether the server has gone before trusting it with a
 * call: one that was never sent can still be sent to its successor. */
#define STALE_NS MILLISECOND
#define UNREGISTERED_POLL_NS (10 * MILLISECOND)

enum {
    CATCH_UP_READS = 256
};

struct waiter {
    LIST_ENTRY(waiter) link;
    core_condition *condition;
    void *argument;
    pthread_cond_t wake;
    /* What it waits for while it is the poller. */
    struct watch watch;
    int64_t due_ns;
    bool woken;
};

static atomic_uint fork_count;
static int fork_watch_error;

static void count_fork(void)
{
    atomic_fetch_add(&fork_count, 1);
}

static void watch_forks(void)
{
    fork_watch_error = pthread_atfork(NULL, NULL, count_fork);
}

bool core_is_inherited(const struct core *core)
{
    return core->fork_count != atomic_load_explicit(&fork_count, memory_order_relaxed);
}

struct core *core_create(struct mw_client *client, const struct client_settings *settings)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    (void)pthread_once(&once, watch_forks);
    errno = fork_watch_error;

    struct core *core = fork_watch_error == 0 ? malloc(sizeof *core) : NULL;
    if (core == NULL)
        return NULL;
    *core = (struct core){
        .client = client,
        .fork_count = atomic_load(&fork_count),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
        .timer_fd = -1,
        .timer_ns = NEVER,
    };
    if (core->wake_fd < 0) {
        free(core);
        return NULL;
    }
    connection_init(&core->connection, settings);
    calls_init(&core->calls, &core->connection);
    subscriptions_init(&core->subscriptions, &core->calls);
    readers_init(&core->readers, &core->calls);
    return core;
}

void core_destroy(struct core *core)
{
    fd_close(&core->connection.epoll_fd);
    fd_close(&core->timer_fd);
    fd_close(&core->wake_fd);
    (void)pthread_mutex_destroy(&core->lock);
    free(core);
}

static struct timespec timespec_of(int64_t time_ns)
{
    return (struct timespec){time_ns / SECOND, time_ns % SECOND};
}

static bool has_queued(const struct core *core)
{
    return calls_first(&core->calls, CALL_QUEUED) != NULL;
}

static int64_t io_due_ns(const struct core *core)
{
    const struct transport *transport = connection_transport(&core->connection);

    if (transport != NULL && (transport->busy || (has_queued(core) && transport->out.size == 0)))
        return AT_ONCE;

    int64_t connect_ns = connection_due_ns(&core->connection, has_queued(core));
    int64_t timers_ns = MIN(core->calls.expiry_ns, core->subscriptions.retry_ns);
    return CLAMP(connect_ns, AT_ONCE, timers_ns);
}

static bool callback_is_due(const struct core *core)
{
    return calls_first(&core->calls, CALL_ENDED) != NULL ||
           !TAILQ_EMPTY(&core->subscriptions.due) || !TAILQ_EMPTY(&core->readers.due);
}

int64_t core_step_due_ns(const struct core *core)
{
    return callback_is_due(core) ? AT_ONCE : io_due_ns(core);
}

static bool poller_is_outdated(struct core *core, const struct waiter *poller)
{
    struct watch watch = connection_watch(&core->connection);

    return watch.serial != poller->watch.serial ||
           watch.fds[0].events != poller->watch.fds[0].events || io_due_ns(core) < poller->due_ns;
}

static void alert_waiters(struct core *core)
{
    struct waiter *poller = core->poller;
    struct waiter *waiter;
    bool needs_poller = poller == NULL;

    LIST_FOREACH (waiter, &core->waiters, link) {
        bool satisfied = waiter->condition(core, waiter->argument);

        if (waiter != poller && (satisfied || needs_poller)) {
            (void)pthread_cond_signal(&waiter->wake);
            needs_poller = false;
        } else if (waiter == poller && !poller->woken &&
                   (satisfied || poller_is_outdated(core, poller))) {
            poller->woken = eventfd_write(core->wake_fd, 1) == 0;
        }
    }
}

/* The timer is only ever brought forward, so a busy client hardly touches it. */
static void alert_loop(struct core *core)
{
    int64_t due_ns = core_step_due_ns(core);

    if (!connection_register(&core->connection))
        due_ns = MIN(due_ns, clock_now_ns() + UNREGISTERED_POLL_NS);
    if (core->timer_ns != UNKNOWN && due_ns >= core->timer_ns)
        return;

    struct itimerspec timer = {.it_value = timespec_of(due_ns == NEVER ? 0 : due_ns)};
    if (timerfd_settime(core->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL) == 0)
        core->timer_ns = due_ns;
}

static void alert_others(struct core *core)
{
    alert_waiters(core);
    if (core->timer_fd >= 0 && !core->dispatching)
        alert_loop(core);
}

static void lock(struct core *core)
{
    (void)pthread_mutex_lock(&core->lock); /* a default mutex reports no errors */
}

static void unlock(struct core *core)
{
    alert_others(core);
    (void)pthread_mutex_unlock(&core->lock);
}

void core_enter(struct core *core)
{
    lock(core);
    core->users++;
}

bool core_leave(struct core *core)
{
    bool last = --core->users == 0 && core->closed;

    unlock(core);
    return last;
}

/* An error with no msgid is about the connection itself, which the server then closes. */
static void end_with_error(struct transport *transport, const struct message *message)
{
    struct mw_answer *answer = answer_create(message->error, message->result);

    transport_end(transport, 0, mw_answer_message(answer));
    mw_answer_free(answer);
}

static void on_message(void *owner, struct span bytes)
{
    struct core *core = owner;
    struct transport *transport = core->connection.transport;
    struct message message;

    if (message_parse(bytes, &message) != NULL || message.kind == MESSAGE_REQUEST) {
        transport_end_unreadable(transport, SCAN_MALFORMED);
    } else if (message.kind == MESSAGE_NOTIFICATION) {
        if (!readers_receive(&core->readers, &message))
            subscriptions_receive(&core->subscriptions, &message);
    } else if (message.msgid == NO_MSGID) {
        end_with_error(transport, &message);
    } else {
        core->connection.back_off_ns = 0;
        calls_answer(&core->calls, &message);
    }
}

static void drop_if_ended(struct core *core, int64_t now_ns)
{
    struct transport *transport = connection_transport(&core->connection);

    if (transport == NULL || !transport->ended)
        return;
    connection_drop(&core->connection, now_ns);
    calls_disconnect(&core->calls);
    subscriptions_disconnect(&core->subscriptions, now_ns);
}

static void receive(struct core *core, int64_t now_ns)
{
    struct transport *transport = connection_transport(&core->connection);
    /* No call should time out while its answer lies unread, as after a long pause of ours. */
    int reads = now_ns >= core->calls.expiry_ns ? CATCH_UP_READS : 1;

    core->read_ns = now_ns;
    if (transport == NULL)
        return;
    do
        transport->kind->read(transport, on_message, core);
    while (--reads > 0 && transport->busy && !transport->ended);
    drop_if_ended(core, now_ns);
}

static void send_queued(struct core *core, int64_t now_ns)
{
    if (connection_transport(&core->connection) == NULL &&
        !connection_advance(&core->connection, has_queued(core), now_ns))
        calls_fail_fast(&core->calls);
    if (connection_transport(&core->connection) == NULL)
        return;
    if (has_queued(core))
        core->write_ns = now_ns;
    calls_write(&core->calls, now_ns);
    drop_if_ended(core, now_ns);
}

static void pump(struct core *core, int64_t now_ns)
{
    receive(core, now_ns);
    if (now_ns >= core->calls.expiry_ns)
        calls_expire(&core->calls, now_ns);
    if (now_ns >= core->subscriptions.retry_ns)
        subscriptions_retry(&core->subscriptions, now_ns);
    send_queued(core, now_ns);
}

void core_send_now(struct core *core, int64_t now_ns)
{
    if (core->connection.settings->fail_fast)
        core->connection.retry_ns = 0;
    if (now_ns - core->read_ns > STALE_NS)
        pump(core, now_ns);
    else
        send_queued(core, now_ns);
}

void core_send_soon(struct core *core, int64_t now_ns)
{
    if (!core->dispatching && (core->timer_fd < 0 || now_ns - core->write_ns > BURST_NS))
        core_send_now(core, now_ns);
}

static void poll_for_all(struct core *core, struct waiter *waiter, int64_t deadline_ns)
{
    int64_t due_ns = io_due_ns(core);

    waiter->watch = connection_watch(&core->connection);
    waiter->due_ns = MIN(due_ns, deadline_ns);
    waiter->woken = false;
    core->poller = waiter;

    struct pollfd fds[] = {
        waiter->watch.fds[0], waiter->watch.fds[1], {.fd = core->wake_fd, .events = POLLIN}};
    int timeout_ms = clock_poll_ms(waiter->due_ns);
    eventfd_t count;

    unlock(core);
    (void)poll(fds, COUNT_OF(fds), timeout_ms); /* however it ends, pump looks for itself */
    lock(core);
    core->poller = NULL;
    if (waiter->woken)
        (void)eventfd_read(core->wake_fd, &count);
    pump(core, clock_now_ns());
}

static void sleep_until_alerted(struct core *core, struct waiter *waiter, int64_t deadline_ns)
{
    struct timespec deadline = timespec_of(deadline_ns);

    alert_others(core);
    (void)pthread_cond_clockwait(&waiter->wake, &core->lock, CLOCK_MONOTONIC, &deadline);
}

bool core_wait(struct core *core, core_condition *condition, void *argument, int64_t deadline_ns)
{
    struct waiter waiter = {
        .condition = condition, .argument = argument, .wake = PTHREAD_COND_INITIALIZER};

    if (condition(core, argument))
        return true;
    LIST_INSERT_HEAD(&core->waiters, &waiter, link);
    do {
        if (core->poller == NULL)
            poll_for_all(core, &waiter, deadline_ns);
        else
            sleep_until_alerted(core, &waiter, deadline_ns);
    } while (!condition(core, argument) && clock_now_ns() < deadline_ns);
    LIST_REMOVE(&waiter, link);
    (void)pthread_cond_destroy(&waiter.wake);
    return condition(core, argument);
}

void core_await(struct core *core, core_condition *condition, void *argument)
{
    while (!condition(core, argument))
        (void)core_wait(core, condition, argument, clock_now_ns() + 60 * SECOND);
}

struct mw_answer *core_take_item(struct core *core, struct reader *reader)
{
    const struct transport *transport = connection_transport(&core->connection);
    const uint64_t position = transport != NULL ? transport_position(transport) : 0;
    const int64_t now_ns = clock_now_ns();
    struct mw_answer *next = readers_take(reader, now_ns);

    /* An ack cannot wait for the next step, which a slow reader may be long in taking. This also
     * reads the socket now and then, as the server's send_timeout demands. */
    if (transport != NULL && transport_position(transport) > position)
        core_send_now(core, now_ns);
    return next;
}

static void run_stream_callback(struct core *core, struct reader *reader)
{
    mw_answer_callback *callback = reader->callback;
    void *context = reader->context;
    struct mw_answer *next = core_take_item(core, reader);

    unlock(core);
    callback(context, next);
    mw_answer_free(next);
}

/* Runs one callback, unlocked. Events go first, as a call's progress comes before its answer. */
static void run_callback(struct core *core)
{
    struct delivery *delivery = TAILQ_FIRST(&core->subscriptions.due);

    if (delivery != NULL) {
        mw_event_callback *callback = delivery->subscription->callback;
        void *context = delivery->subscription->context;
        struct mw_event *event = subscriptions_take(delivery);

        unlock(core);
        callback(context, event);
        mw_event_free(event);
    } else if (calls_first(&core->calls, CALL_ENDED) == NULL) {
        run_stream_callback(core, TAILQ_FIRST(&core->readers.due));
    } else {
        struct call *call = calls_first(&core->calls, CALL_ENDED);
        mw_answer_callback *callback = call->callback;
        void *context = call->context;
        struct mw_answer *answer = calls_finish(&core->calls, call);

        unlock(core);
        callback(context, answer);
        mw_answer_free(answer);
    }
}

bool core_step(struct core *core)
{
    int64_t now_ns = clock_now_ns();

    if (now_ns >= core->timer_ns)
        core->timer_ns = UNKNOWN; /* it has fired, and setting it anew silences it */
    pump(core, now_ns);
    if (core->dispatching || !callback_is_due(core))
        return true;

    /* Callbacks can make more callbacks due; those must not keep the loop from turning. */
    size_t budget = core->calls.count + core->subscriptions.held_count + core->readers.held_count;
    core->dispatching = true;
    for (size_t i = 0; callback_is_due(core) && (i < budget || core->closed); i++) {
        run_callback(core);
        if (core_is_inherited(core))
            return false;
        lock(core);
    }
    core->dispatching = false;
    if (has_queued(core))
        core_send_now(core, clock_now_ns());
    return true;
}

int core_loop_fd(struct core *core)
{
    struct epoll_event event = {.events = EPOLLIN};
    int *epoll_fd = &core->connection.epoll_fd;

    if (*epoll_fd >= 0)
        return *epoll_fd;
    *epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (*epoll_fd >= 0)
        core->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (core->timer_fd < 0 || epoll_ctl(*epoll_fd, EPOLL_CTL_ADD, core->timer_fd, &event) < 0) {
        fd_close(&core->timer_fd);
        fd_close(epoll_fd);
    }
    return *epoll_fd;
}
