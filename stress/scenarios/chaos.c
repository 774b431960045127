/* chaos.c: calls, streams and batches among every fault, while processes are killed and stopped. */
#include <signal.h>

#include "../faults.h"
#include "../mix.h"
#include "../scenario.h"
#include "../stats.h"
#include "../traffic.h"

#define WORKER_GAP (200 * MILLISECOND)
#define TEMPLATE_GAP (15 * SECOND)

/* In requests. */
enum {
    FAULT_GAP = 900,
    STREAM_FAULT_GAP = 3000,
    BATCH_FAULT_GAP = 3000,
    LINGERING_GAP = 5000,
};

struct scheduled_fault {
    bool (*inject)(int signal_number);
    int signal_number;
    double progress;
};

/* The router is left alone in the second half, so that its growth can be seen. */
static const struct scheduled_fault schedule[] = {
    {faults_signal_router, SIGKILL, 0.1},
    {faults_signal_router, SIGSTOP, 0.25},
    {faults_signal_template, SIGKILL, 0.6},
    {faults_signal_template, SIGSTOP, 0.8},
};

static void configure(json_t *server UNUSED, json_t *pool)
{
    /* Two of the faults take this long to show. */
    json_object_set_new(pool, "close_timeout",
                        json_real(clock_seconds(MAX(run.options.timeout_ns / 6, MILLISECOND))));
    json_object_set_new(pool, "max_memory", json_string("64M"));
    run.send_timeout_ns = run.options.timeout_ns * 2 / 3;
}

static void choose(struct request_spec *spec, const struct connection *conn)
{
    const uint32_t kind = mix_below(20);

    if (mix_fault(spec, FAULT_GAP) || mix_stream_fault(spec, STREAM_FAULT_GAP, false) ||
        mix_batch_fault(spec, BATCH_FAULT_GAP) || mix_lingering_stream(spec, conn, LINGERING_GAP))
        return;
    if (kind == 0)
        mix_stream(spec);
    else if (kind < 4)
        mix_batch(spec);
    else
        mix_ordinary(spec);
}

/* Each signal waits until the pool has served since the last, or it would be a crash loop. */
static void signal_router_or_template(void)
{
    static size_t next;
    static int64_t injected_ns, template_due_ns = NEVER;
    bool has_injected = false;

    if (stats.last_served_ns <= injected_ns || run.outage_ns == NEVER)
        return;
    if (next < COUNT_OF(schedule) && run_progress() >= schedule[next].progress) {
        has_injected = schedule[next].inject(schedule[next].signal_number);
        next += has_injected;
    } else if (run.now_ns >= template_due_ns) {
        has_injected = faults_signal_template(faults_any_signal(3));
    }
    if (has_injected) {
        injected_ns = run.now_ns;
        template_due_ns = run_soon(TEMPLATE_GAP);
    }
}

static void tick(void)
{
    static int64_t worker_due_ns;
    static unsigned turn;

    traffic_cancel_any();
    if (run.now_ns >= worker_due_ns && faults_signal_worker(turn % 8 == 1 ? SIGSTOP : SIGKILL)) {
        worker_due_ns = run_soon(WORKER_GAP);
        turn++;
    }
    signal_router_or_template();
}

const struct scenario scenario_chaos = {
    .name = "chaos",
    .summary = "every fault, and signals to workers, templates and the router",
    .configure = configure,
    .choose = choose,
    .tick = tick,
};
