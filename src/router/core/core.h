/* core.h: the top layer of the router's core, through which the loop, the doors and the built-in
 * methods drive it. Each file calls only policy/, state/, and those that are listed before it. */
#ifndef MW_ROUTER_CORE_CORE_H
#define MW_ROUTER_CORE_CORE_H

#include "router/core/policy/policy.h"

/* admit.c. Each of these gives the call exactly one answer, now or later. `method` is what
 * methods_find gave. */
void admit_call(const struct call *call, struct method *method);
void admit_ask(const struct call *call, struct ask ask);
void admit_result(const struct call *call, struct span result);
void admit_refusal(const struct call *call, enum mw_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* routes.c */
struct routing {
    const struct pool_spec *pools;
    size_t pool_count;
    const struct method_spec *methods;
    size_t method_count;
    const char *schemas;
};

void routes_replace(struct core *core, const struct routing *routing);
void routes_set_health(struct core *core, const struct pool_health *health);
struct pool *routes_pool_named(struct core *core, const char *name);
void routes_init_pool(struct pool *pool);

/* Frees the pools and methods that are neither routed nor in use. */
void routes_sweep(struct core *core);

/* records.c: acts on all that the worker has published. */
void records_read(struct worker *worker);

/* The same, but it leaves the rest if that takes long. */
void records_read_some(struct worker *worker);

/* Splits `size` bytes off the front of a record's body. False if there are fewer. */
bool records_take(struct span *rest, size_t size, struct span *part);
bool records_take_head(struct span *rest, void *head, size_t size);

/* workers.c */
void workers_add(struct core *core, const struct worker_spec *spec);
void workers_ready(struct worker *worker, struct channel *channel);
void workers_destroy(struct worker *worker);

/* Call when its bell is readable. False once the bell is no longer worth watching. */
bool workers_hear(struct worker *worker);

/* loss.c */
void loss_aborted(struct worker *worker, const struct worker_exit *exit_info);
void loss_gone(struct worker *worker, const struct worker_exit *exit_info);

/* kill.c: as cancel_request; but one that runs alone on its worker is answered once the supervisor
 * has aborted that. Not while a worker's records are being read. */
bool kill_request(struct connection *connection, int64_t msgid, struct span envelope);

/* stop.c. Its steps: refuse new work for users' pools, and then for sites; give up on what they
 * have started; refuse new work for the services; answer everything. */
void stop_refuse_work(struct core *core, const struct stop_terms *terms);
void stop_refuse_sites(struct core *core);
void stop_abandon_work(struct core *core);
void stop_refuse_services(struct core *core);
void stop_finish(struct core *core);

/* Only while it stops. */
struct awaited stop_awaited(struct core *core);

/* Whether the supervisor has yet to hear that nothing is awaited. */
bool stop_has_fallen_quiet(const struct core *core);
void stop_report_quiet(struct core *core);

/* core.c. Request ids count up from `first_request`. */
void core_init(struct core *core, const struct core_ops *ops, uint64_t first_request);

/* Only once every connection has been cancelled and every worker has gone. */
void core_release(struct core *core);

/* Reads the workers' records, fires the deadlines that are due, dispatches and wakes workers. */
void core_turn(struct core *core);

/* Arms the bells. False if another turn is needed at once. */
bool core_sleep(struct core *core);
int64_t core_next_deadline_ns(const struct core *core);

/* The router itself stood still for so long, and so, most likely, did the workers. */
void core_allow_for_freeze(struct core *core, int64_t frozen_ns);

void core_take_reply(struct core *core, const struct ask_reply *reply, struct span body);

/* A message can cost far more than its size, so whoever reads a batch of them asks this after each,
 * with the core's `effort` from before the first, and leaves the rest for the next turn. */
static inline bool core_wants_a_break(const struct core *core, uint64_t effort_before)
{
    return core->effort - effort_before > 5 * MILLISECOND;
}

#endif
