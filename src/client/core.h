/* core.h: the asynchronous heart of a client, and the one place where a thread may block on it.
 * A core belongs to the process that made it. Every function but core_create, core_enter and
 * core_is_inherited needs its lock, which is let go only around a poll and around a callback. */
#ifndef MW_CLIENT_CORE_H
#define MW_CLIENT_CORE_H

#include <ev.h>
#include <pthread.h>

#include "client/readers.h"
#include "client/subscriptions.h"

struct core {
    struct mw_client *client;
    unsigned fork_count;
    struct core *next_abandoned;

    pthread_mutex_t lock;
    unsigned users; /* threads between core_enter and core_leave */
    bool closed;
    bool dispatching;

    struct connection connection;
    struct calls calls;
    struct subscriptions subscriptions;
    struct readers readers;
    int64_t read_ns; /* when each was last tried */
    int64_t write_ns;

    /* Of the blocked threads, one polls for all and the others sleep. */
    LIST_HEAD(, waiter) waiters;
    struct waiter *poller;
    int wake_fd;

    /* The user's loop watches one epoll set, which holds the connection and this timer. */
    int timer_fd;
    int64_t timer_ns;
    struct ev_loop *loop;
    ev_io watcher;
};

typedef bool core_condition(struct core *core, void *argument);

/* NULL, with errno set, on failure. */
struct core *core_create(struct mw_client *client, const struct client_settings *settings);
void core_destroy(struct core *core);

/* Whether this process got it by forking. If so its lock and its contents are in no known state. */
bool core_is_inherited(const struct core *core);

void core_enter(struct core *core);

/* Tells other threads and the loop what has changed, and unlocks. True if the core is closed and
 * this was its last user. */
bool core_leave(struct core *core);

/* Sends the calls just queued, unless a loop will soon send them along with others. */
void core_send_soon(struct core *core, int64_t now_ns);
void core_send_now(struct core *core, int64_t now_ns);

/* Does I/O until the condition holds or the deadline passes. Runs no callback. */
bool core_wait(struct core *core, core_condition *condition, void *argument, int64_t deadline_ns);

/* The same, for a condition that a call's end fulfils, so that the call's deadline bounds it. */
void core_await(struct core *core, core_condition *condition, void *argument);

/* readers_take, and then the I/O that tells the server so. */
struct mw_answer *core_take_item(struct core *core, struct reader *reader);

/* Does the I/O that needs no waiting, then runs callbacks. False if one of them forked and this
 * is the child, which must not touch the core again. */
bool core_step(struct core *core);

/* When core_step has work even though nothing polled is ready. */
int64_t core_step_due_ns(const struct core *core);

/* The epoll set, made on first use; -1, with errno set, on failure. */
int core_loop_fd(struct core *core);

#endif
