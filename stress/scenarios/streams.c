/* streams.c: nothing but streams, to readers that are slow, stall, cancel, stop reading or leave.
 */
#include <signal.h>

#include "../faults.h"
#include "../mix.h"
#include "../scenario.h"
#include "../stats.h"
#include "../traffic.h"

#define EVENT_GAP (100 * MILLISECOND)

/* In requests. */
enum {
    FAULT_GAP = 300,
    LINGERING_GAP = 2000,
};

static void configure(json_t *server UNUSED, json_t *pool)
{
    json_object_set_new(pool, "max_requests", json_integer(2000));
    run.send_timeout_ns = run.options.timeout_ns * 2 / 3;
    run.memory_in_play = 64 * MIB;
}

static void choose(struct request_spec *spec, const struct connection *conn)
{
    if (mix_stream_fault(spec, FAULT_GAP, false) || mix_lingering_stream(spec, conn, LINGERING_GAP))
        return;
    if (mix_below(10) > 0) {
        mix_stream(spec);
    } else {
        mix_ordinary(spec);
        spec->reader = READER_PROMPT; /* any method may be read as a stream */
    }
}

/* libmwpool always reads, and closes politely. A run with one connection keeps it. */
static void mistreat(struct connection *conn, unsigned turn)
{
    if (!conn->connected || conn->kind == &connection_library || run.options.connections == 1)
        return;
    if (turn % 2 == 0) {
        traffic_hang_up(conn);
        stats_add_fault("hang-up");
    } else {
        conn->paused = true;
        traffic_wake(conn);
        stats_add_fault("paused connection");
    }
}

static void tick(void)
{
    static int64_t due_ns;
    static unsigned turn;

    traffic_cancel_any();
    if (run.now_ns < due_ns)
        return;
    due_ns = run_soon(EVENT_GAP);
    traffic_resume_reading();
    if (turn++ % 3 == 2)
        (void)faults_signal_worker(SIGKILL);
    else
        mistreat(traffic_any_connection(), turn);
}

const struct scenario scenario_streams = {
    .name = "streams",
    .summary = "streams whose sources die, and whose readers lag, stall or leave",
    .configure = configure,
    .choose = choose,
    .tick = tick,
};
