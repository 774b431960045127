/* run.h: the one run of this process: its loop, its clock, its random numbers, and what it has done
 * to the server, which is all that may excuse a failure. */
#ifndef MW_STRESS_RUN_H
#define MW_STRESS_RUN_H

#include <mwpool/client.h>

#include "base/clock.h"
#include "options.h"
#include "witness.h"

#define FAULT_TIMEOUT (FAULT_TIMEOUT_MS * MILLISECOND)
#define VERDICT_GRACE (250 * MILLISECOND)
#define ROUND_TRIP SECOND /* for the way to the router and back, on a busy machine */
#define RETRIES 1

struct rng {
    uint64_t state;
};

struct run {
    struct options options;
    struct ev_loop *loop;
    struct witness *witness; /* NULL with --connect */
    int64_t started_ns;
    int64_t now_ns;
    bool sending;
    bool interrupted;

    /* Two, so that the Nth request is the same however the timing falls. */
    struct rng request_rng, event_rng;

    /* The pool's limits. A scenario's `configure` may change them. */
    uint32_t queue_limit;
    int64_t queue_timeout_ns, shutdown_timeout_ns, send_timeout_ns;
    int64_t memory_in_play; /* bytes that the load itself may make the router hold */

    /* When a router that we killed or stopped was last alive; NEVER while it still is. */
    int64_t outage_ns;
    int64_t stop_ns;   /* when the server was told to stop; NEVER if it has not been */
    bool stop_hurried; /* it was told twice */
    bool stop_killed;  /* the supervisor was killed */
    int64_t lost_ns;   /* in all, while this process was held up: the server is not to blame */
};

extern struct run run;

/* From 0 to `sides` - 1. */
uint32_t rng_below(struct rng *rng, uint32_t sides);

/* Sets run.now_ns, and notices if the loop has been held up. */
void run_read_clock(void);

/* Between half of `mean_ns` and one and a half times it, from now. */
int64_t run_soon(int64_t mean_ns);

void run_init(void);
void run_finish(void);

/* Sends what is due, and handles what has come; sleeps for 10 ms at most. */
void run_turn(void);

/* Turns until `done` holds, which is the result, or until the deadline. */
bool run_until(bool (*done)(void), int64_t deadline_ns);

/* From 0 to 1. */
double run_progress(void);

/* Whether enough has been sent, or there is a violation, or the user has interrupted. */
bool run_is_over(void);

/* Sends until the run is over, then waits for every answer. */
void run_traffic(void);

/* Starts the server, runs the traffic, and stops the server. */
void run_default(void);

/* A libmwpool client on the run's loop. `options` may be NULL. */
struct mw_client *run_open_client(const struct endpoint *endpoint,
                                  const struct mw_client_options *options);

/* For what keeps the run from being made at all: says so, ends the server, and exits. */
PRINTF_LIKE(2, 3) _Noreturn void run_abort(enum exit_status status, const char *format, ...);

#endif
