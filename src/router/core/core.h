/* core.h: how the router's loop and its transports drive the policy in this folder. */
#ifndef MW_ROUTER_CORE_CORE_H
#define MW_ROUTER_CORE_CORE_H

#include "router/core/types.h"

/* core.c. Request ids count up from `first_request`. */
void core_init(struct core *core, uint64_t first_request);

/* Only once every client has been closed and every worker has gone. */
void core_release(struct core *core);

/* Reads the workers' records, fires the deadlines that are due, dispatches and wakes workers. */
void core_turn(struct core *core);

/* Arms the bells. False if another turn is needed at once. */
bool core_sleep(struct core *core);
int64_t core_next_deadline_ns(const struct core *core);

/* The router itself stood still for so long, and so, most likely, did the workers. */
void core_excuse_freeze(struct core *core, int64_t frozen_ns);

/* The three steps of a stop: refuse new work, give up on started work, answer everything. */
void core_stop(struct core *core);
void core_abandon(struct core *core);
void core_finish(struct core *core);

/* A message can cost far more than its size, so whoever reads a batch of them asks this after each,
 * with the core's `effort` from before the first, and leaves the rest for the next turn. */
static inline bool core_wants_a_break(const struct core *core, uint64_t effort_before)
{
    return core->effort - effort_before > 5 * MILLISECOND;
}

/* admit.c: takes a call, which will get exactly one answer. */
void admit_call(const struct call *call);

/* Answers a message that was not fit to be a call. */
void admit_refusal(const struct call *call, enum mw_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* client.c */
void client_init(struct client *client, struct core *core, const struct client_ops *ops,
                 const struct access *access, const char *origin);

/* Cancels its calls and ends its subscriptions. Its notifications still run, so its memory must
 * last until `request_count` is 0. */
void client_close(struct client *client);
void client_set_unsent(struct client *client, size_t bytes);

/* events.c: call when some of a client's output has gone, to tell it what it missed. */
void events_catch_up(struct client *client);

/* Tells each of the client's subscribers what it has missed, even if that is nothing. */
void events_probe(struct client *client);
void events_fire(struct core *core, struct span tag, struct span data);

/* routes.c */
void routes_replace(struct core *core, const struct pool_spec *pools, size_t pool_count,
                    const struct method_spec *methods, size_t method_count);
void routes_set_health(struct core *core, const struct pool_health *health);

/* worker.c */
struct worker *worker_find(struct core *core, uint64_t id);
void worker_add(struct core *core, const struct worker_spec *spec);
void worker_ready(struct worker *worker, struct channel *channel);
void worker_drain(struct worker *worker);

/* Call when its bell is readable. False once the bell is no longer worth watching. */
bool worker_hear(struct worker *worker);

/* loss.c */
void loss_condemned(struct worker *worker, const struct worker_fate *fate);
void loss_gone(struct worker *worker, const struct worker_fate *fate);

/* admin.c */
void admin_take_reply(struct core *core, const struct ask_reply *reply, struct span body);

#endif
