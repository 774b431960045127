/* runtime.h: what all parts of a template or a worker share, and the checks on who is calling.
 *
 * One lock guards the channel, the requests, the calls, the subscriptions and the two boxes.
 * Users' code and the host's hooks never run under it. */
#ifndef MW_WORKER_RUNTIME_H
#define MW_WORKER_RUNTIME_H

#include <mwpool/host.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/link.h"
#include "channel/channel.h"
#include "channel/records.h"

enum stage {
    STAGE_TEMPLATE,
    STAGE_BOOTING, /* a worker, whose channel the router does not yet read */
    STAGE_SERVING,
    STAGE_CLOSING, /* the loop still turns, but starts nothing */
    STAGE_CLOSED,  /* the loop has stopped, and resources close */
};

struct runtime {
    struct mw_host host;
    _Atomic(enum stage) stage;
    bool stray; /* forked by users' code: nothing below is this process's own */
    pthread_mutex_t lock;
    struct link *link;
    int link_fd;
    void (*hear)(struct link_message *message); /* as a template or as a worker */
    struct status_page *page;                   /* never NULL */
    struct channel *channel;                    /* a worker's */
    struct ev_loop *loop;
    int nudge_fd; /* an eventfd that wakes the main thread, in the loop or in a blocking wait */
    bool router_gone;
    bool retiring;
    bool active; /* it has sent or received something since upkeep last looked */
};

extern struct runtime runtime;

static inline void runtime_lock(void)
{
    pthread_mutex_lock(&runtime.lock);
}

static inline void runtime_unlock(void)
{
    pthread_mutex_unlock(&runtime.lock);
}

void runtime_claim_main_thread(void);
bool runtime_on_main_thread(void);

/* Takes over `fd`, as the link to the supervisor. */
void runtime_open_link(int fd);

/* Forgets the status page, which a fork does not inherit. */
void runtime_drop_page(void);

/* Around every sleep. */
void runtime_release(void);
void runtime_acquire(void);

/* Safe from any thread, and in a signal handler. */
void runtime_nudge(void);
void runtime_clear_nudge(void);

/* Under the lock. A thread other than the main one drops it, and sleeps until it is told that
 * something has come or gone, or until `deadline_ns`. */
void runtime_await_news(int64_t deadline_ns);
void runtime_tell_threads(void);

/* Names the step of booting or closing that begins now, which restarts its deadline. */
void runtime_step(const char *format, ...) PRINTF_LIKE(1, 2);

/* Sets a variable of the environment, or with NULL removes it. False after mw_boot_error. */
bool runtime_set_variable(const char *name, const char *value);
bool runtime_set_number(const char *name, long number);

/* The host's part of an exit. */
void runtime_finish_host(void);

/* Ends the process unless the channel is sound. */
void runtime_check_channel(enum channel_result result);

/* Call after users' code returns: a child that it forked goes no further. */
void runtime_leave_if_stray(void);

/* Both set mw_last_error and return `code`. A refusal is the caller's bug, and is logged. */
enum mw_code explain(enum mw_code code, const char *format, ...) PRINTF_LIKE(2, 3);
enum mw_code refuse(enum mw_code code, const char *format, ...) PRINTF_LIKE(2, 3);

enum caller_rule {
    ANY_THREAD,
    MAIN_THREAD,
    MAY_BLOCK, /* the main thread, once the router is there to end the wait */

    /* As those two; but on a site the framework chooses a view's thread, so there any will do. */
    VIEW_THREAD,
    VIEW_MAY_BLOCK,
};

/* Whether the public `function` may be used here and now. If not, it has been refused, and
 * returns MW_DENIED. */
bool runtime_admits(const char *function, enum caller_rule rule);

/* Milliseconds from a user as nanoseconds, between 0 and a year. */
int64_t user_ms_to_ns(int64_t span_ms);

/* Whether `text` is 1 to `limit` bytes of UTF-8. */
bool name_is_valid(const char *text, size_t limit);

/* Whether mw_boot_error has been called. */
bool boot_has_failed(void);

/* Puts a line of context before the recorded reason, if any, so that the boot has failed. */
void boot_blame(const char *format, ...) PRINTF_LIKE(1, 2);

/* Sends the reason to the supervisor. */
void boot_report_failure(void);

/* Sends a message to the supervisor, and waits a bounded time for it to leave. False after
 * mw_boot_error. */
bool runtime_tell(uint32_t type, struct span head, struct span body);

#endif
