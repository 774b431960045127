/* fork.c: handlers that fork, in workers that are themselves forked again and again. */
#include <signal.h>

#include "../faults.h"
#include "../mix.h"
#include "../scenario.h"

#define KILL_GAP (300 * MILLISECOND)

static void configure(json_t *server UNUSED, json_t *pool)
{
    json_object_set_new(pool, "max_requests", json_integer(300));
    json_object_set_new(pool, "strict_fork", json_true());
}

static void choose(struct request_spec *spec, const struct connection *conn UNUSED)
{
    if (rng_below(&run.request_rng, 20) != 0) {
        mix_ordinary(spec);
        return;
    }
    spec->method = &method_fork;
    spec->argument = rng_below(&run.request_rng, FORK_DETACH + 1);
}

static void tick(void)
{
    static int64_t due_ns;

    if (run.now_ns >= due_ns && faults_signal_worker(SIGKILL))
        due_ns = run_soon(KILL_GAP);
}

const struct scenario scenario_fork = {
    .name = "fork",
    .summary = "handlers whose children misbehave, and constant recycling",
    .configure = configure,
    .choose = choose,
    .tick = tick,
};
