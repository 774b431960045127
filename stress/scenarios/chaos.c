/* chaos.c: ordinary requests among every fault, while processes are killed and stopped. */
#include <signal.h>

#include "../figures.h"
#include "../havoc.h"
#include "../mix.h"
#include "../scenario.h"
#include "../traffic.h"

#define WORKER_GAP (200 * MILLISECOND)
#define TEMPLATE_GAP (15 * SECOND)

enum {
    FAULT_GAP = 900 /* requests */
};

struct blow {
    bool (*strike)(int signal_number);
    int signal_number;
    double progress;
};

/* The router is left alone in the second half, so that its growth can be seen. */
static const struct blow blows[] = {
    {havoc_router, SIGKILL, 0.1},
    {havoc_router, SIGSTOP, 0.25},
    {havoc_template, SIGKILL, 0.6},
    {havoc_template, SIGSTOP, 0.8},
};

static void configure(json_t *server UNUSED, json_t *pool)
{
    /* Two of the faults take this long to show. */
    json_object_set_new(pool, "close_timeout",
                        json_real(clock_seconds(MAX(run.options.timeout_ns / 6, MILLISECOND))));
    json_object_set_new(pool, "max_memory", json_string("64M"));
}

static void choose(struct order *order, const struct lane *lane UNUSED)
{
    if (!mix_fault(order, FAULT_GAP))
        mix_ordinary(order);
}

static int any_signal(uint32_t kills_for_each_stop)
{
    return dice_roll(&run.event_dice, kills_for_each_stop + 1) == 0 ? SIGSTOP : SIGKILL;
}

/* Each blow waits until the pool has served since the last, or it would be a crash loop. */
static void strike_the_great(void)
{
    static size_t next;
    static int64_t struck_ns, template_due_ns = NEVER;
    bool has_struck = false;

    if (figures.last_served_ns <= struck_ns || run.outage_ns == NEVER)
        return;
    if (next < COUNT_OF(blows) && run_progress() >= blows[next].progress) {
        has_struck = blows[next].strike(blows[next].signal_number);
        next += has_struck;
    } else if (run.now_ns >= template_due_ns) {
        has_struck = havoc_template(any_signal(3));
    }
    if (has_struck) {
        struck_ns = run.now_ns;
        template_due_ns = run_soon(TEMPLATE_GAP);
    }
}

static void tick(void)
{
    static int64_t worker_due_ns;
    static unsigned turn;

    traffic_cancel_any();
    if (run.now_ns >= worker_due_ns && havoc_worker(turn % 8 == 1 ? SIGSTOP : SIGKILL)) {
        worker_due_ns = run_soon(WORKER_GAP);
        turn++;
    }
    strike_the_great();
}

const struct scenario scenario_chaos = {
    .name = "chaos",
    .summary = "every fault, and signals to workers, templates and the router",
    .configure = configure,
    .choose = choose,
    .tick = tick,
};
