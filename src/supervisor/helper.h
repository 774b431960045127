/* helper.h: short-lived forks of the supervisor, for work that may block or crash. Each has a
 * deadline and a socket, through which it sends a bounded amount of output. */
#ifndef MW_SUPERVISOR_HELPER_H
#define MW_SUPERVISOR_HELPER_H

#include <stdint.h>
#include <sys/types.h>

#include "base/buf.h"

struct ev_loop;
struct helper;
struct helpers;

struct helper_task {
    void *owner;
    int keep_fd; /* the one descriptor that the helper inherits beside its socket, or -1 */
    int64_t limit_ns;
    size_t output_max;

    /* Runs in the helper, which exits when it returns. */
    void (*work)(void *owner, int socket);

    /* These run in the supervisor, with all the output so far. `heard` may be NULL. `ended` comes
     * once, last, whether the helper finished, died or was killed at its deadline. */
    void (*heard)(void *owner, struct span output);
    void (*ended)(void *owner, struct span output);
};

/* At most `limit` helpers exist at once, counting those that are yet to be reaped. */
struct helpers *helpers_create(struct ev_loop *loop, size_t limit);

void helpers_set_limit(struct helpers *helpers, size_t limit);

/* Kills the helpers without a call of `ended`, and waits a moment to reap them. */
void helpers_destroy(struct helpers **helpersp);

/* NULL with errno, which is EBUSY at the limit. */
struct helper *helper_start(struct helpers *helpers, const struct helper_task *task);

/* Wakes a helper from helper_await_nudge, and gives it `limit_ns` from now. */
void helper_nudge(struct helper *helper, int64_t limit_ns);

/* Without the loop: serves the helpers until none is at work. Those left at the deadline end. */
void helpers_finish(struct helpers *helpers, int64_t deadline_ns);

/* Whether `pid` is a helper of any set, or its child: no orphan, and as a tracer, no debugger. */
bool helper_is(pid_t pid);

/* The reaper tells of each child that it does not know. True if it was a helper. */
bool helper_reaped(pid_t pid);

/* In a helper. It blocks, which the supervisor's deadline bounds. */
bool helper_await_nudge(int socket);

/* Forks a child that dies with its parent. Returns as fork does. */
pid_t helper_fork(void);

/* Sleeps for a moment between two looks at something; false once the deadline has passed. */
bool helper_pause(int64_t deadline_ns);

#endif
