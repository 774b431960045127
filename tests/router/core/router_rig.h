/* router_rig.h: the router's core on a fake clock, with real channels whose other ends the test
 * plays by hand, and a record of every answer and report. */
#ifndef MW_TESTS_ROUTER_RIG_H
#define MW_TESTS_ROUTER_RIG_H

#include "router/doors/service.h"

enum {
    RIG_CLIENTS = 4,
    RIG_CALLS_MAX = 4096,
    RIG_WORKERS_MAX = 16,
    RIG_BATCH_MAX = 8,
};

struct rig_call {
    int client; /* or, for a relayed call, its connection's number */
    const char *method;
    int64_t sent_ns;
    int64_t answered_ns;
    int answers;
    int items;
    uint64_t taken; /* of its own items, as last acknowledged */
    enum mw_code code;
    bool started;
    bool relayed;
    bool hung_up; /* so that it may get no answer */
};

struct rig_worker {
    uint64_t id; /* 0 for a free place */
    struct channel *channel;
    bool overdue;
    struct overdue suspicion;
    uint64_t killed; /* the attempt for which it is to be killed, or 0 */
    bool retiring;
    bool drained;
    bool cut_short;
    struct blame blame;
};

struct rig {
    struct core core;
    struct service_door services;
    struct connection clients[RIG_CLIENTS];
    struct rig_call calls[RIG_CALLS_MAX]; /* by msgid, which is also each call's one argument */
    int call_count;
    struct rig_worker workers[RIG_WORKERS_MAX];
    uint64_t last_worker;
    struct pool_spec pools[2];
    struct method_spec methods[8];
    size_t method_count;
    struct rig_worker *service; /* whose control ring rig_settle reads */
    uint64_t event_copies;      /* that have crossed it */
    uint64_t events;
    uint64_t missed;
    uint32_t pressure;
    struct awaited awaited;
    bool quiet;
};

/* An offer that a worker has started. */
struct rig_start {
    uint64_t attempt; /* 0 if there was none */
    int call;
    const struct method_spec *method;
    size_t member_count;
    int members[RIG_BATCH_MAX]; /* each one's call; or the number that a job is named by */
};

/* Pools "a" and "b", with a timeout of 1 s and a queue_timeout of 2 s, and no methods yet. */
struct rig *rig_create(void);

/* Asserts that every call was answered once and that nothing is left on the books. */
void rig_destroy(struct rig *rig);

struct method_spec *rig_method(struct rig *rig, const char *name, uint32_t pool);
void rig_route(struct rig *rig, uint32_t workers_per_pool);
struct rig_worker *rig_spawn(struct rig *rig, uint32_t pool);
void rig_abort(struct rig *rig, struct rig_worker *worker, enum exit_kind kind, uint64_t attempt);
void rig_reap(struct rig *rig, struct rig_worker *worker, enum exit_kind kind);

int rig_send(struct rig *rig, int client, const char *method, int64_t timeout_ns);
int rig_send_stream(struct rig *rig, int client, const char *method, bool acks);
void rig_acknowledge(struct rig *rig, int call, int count);
void rig_send_builtin(struct rig *rig, int client, const char *method, struct span params);
void rig_cancel(struct rig *rig, int call);
bool rig_kill(struct rig *rig, int call);

/* Gives pool "b" a listener with this `allow`, which may be NULL, and starts its service. */
void rig_listen(struct rig *rig, const char *allow, bool has_own_jobs);

/* The same, for a listener that serves the site of pool "a". */
void rig_listen_for_site(struct rig *rig);

/* What the service does. With no `params`, the call has its number as its one argument. */
struct rig_relay {
    uint32_t connection;
    const char *caller;
    const char *method;
    struct span params;
    bool composed;
    bool stream;
};

int rig_relay(struct rig *rig, struct rig_relay relay);
void rig_relay_item(struct rig *rig, int call, size_t size);
void rig_credit(struct rig *rig, uint32_t connection, int64_t bytes);
void rig_hang_up(struct rig *rig, uint32_t connection);
void rig_replace_service(struct rig *rig);

/* Runs turns until the core would sleep. */
void rig_settle(struct rig *rig);

/* Moves the clock on, through each deadline on the way. */
void rig_advance(struct rig *rig, int64_t span_ns);

struct rig_start rig_start_next(struct rig *rig, struct rig_worker *worker);
void rig_publish(struct rig_worker *worker, enum record_type type, uint64_t id, struct span head,
                 struct span rest);
void rig_finish(struct rig_worker *worker, uint64_t attempt, int64_t held_ns);
void rig_yield(struct rig_worker *worker, uint64_t attempt, size_t size);
void rig_call_from(struct rig_worker *worker, uint64_t call, uint64_t parent, const char *method);

/* The job's word has the number of its call. A worker is reserved for RIG_HOLD_NS. */
#define RIG_HOLD_NS (100 * MILLISECOND)
void rig_reserve_from(struct rig_worker *worker, uint64_t call, const char *method, bool paced);
void rig_start_job_from(struct rig_worker *worker, uint64_t call, const char *job,
                        const char *method, uint64_t reservation);

/* The type of the next control record, or 0; for an error, its code too. */
uint32_t rig_next_control(struct rig_worker *worker, uint64_t *id, enum mw_code *code);

/* For cmocka: a test whose state is a rig. */
#define RIGGED(test) cmocka_unit_test_setup_teardown(test, rig_set_up, rig_tear_down)
int rig_set_up(void **state);
int rig_tear_down(void **state);

void rig_assert_answer(const struct rig *rig, int call, enum mw_code code, bool started);

/* The worker starts its next offer, which there must be; or serves it, and gives its call. */
struct rig_start rig_start(struct rig *rig, struct rig_worker *worker);
int rig_serve_one(struct rig *rig, struct rig_worker *worker, int64_t held_ns);

#endif
