/* nested.c: chains of calls and of streams within one pool, whose workers come and go. */
#include <signal.h>

#include "../faults.h"
#include "../mix.h"
#include "../scenario.h"
#include "../traffic.h"

#define KILL_GAP (100 * MILLISECOND)

enum {
    FAULT_GAP = 1500,
    STREAM_FAULT_GAP = 3000,
};

static void configure(json_t *server UNUSED, json_t *pool)
{
    json_object_set_new(pool, "max_requests", json_integer(5000));
}

static void choose(struct request_spec *spec, const struct connection *conn UNUSED)
{
    const uint32_t kind = mix_below(20);

    if (mix_fault(spec, FAULT_GAP) || mix_stream_fault(spec, STREAM_FAULT_GAP, true))
        return;
    if (kind < 4)
        mix_nested(spec);
    else if (kind == 4)
        mix_nested_stream(spec, 300);
    else if (kind == 5)
        mix_batch(spec);
    else
        mix_ordinary(spec);
}

/* No STOP: a caller that waits on a stopped worker would rightly time out, with all that it holds.
 */
static void tick(void)
{
    static int64_t due_ns;

    traffic_cancel_any();
    if (run.now_ns >= due_ns && faults_signal_worker(SIGKILL))
        due_ns = run_soon(KILL_GAP);
}

const struct scenario scenario_nested = {
    .name = "nested",
    .summary = "handlers that call each other, with cancels, deadlocks and deaths",
    .configure = configure,
    .choose = choose,
    .tick = tick,
};
