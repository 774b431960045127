/* shutdown.c: start a server and stop it, over and over, at any moment of its life. */
#include <signal.h>

#include "../mix.h"
#include "../scenario.h"
#include "../server.h"
#include "../stats.h"
#include "../traffic.h"

static uint32_t random_below(uint32_t sides)
{
    return rng_below(&run.event_rng, sides);
}

static bool never(void)
{
    return false;
}

static void pass_time(uint32_t most_us)
{
    run_until(never, clock_now_ns() + random_below(most_us) * MICROSECOND);
}

static void configure(json_t *server UNUSED, json_t *pool UNUSED)
{
    run.shutdown_timeout_ns = run.options.timeout_ns / 3;
}

static void choose(struct request_spec *spec, const struct connection *conn UNUSED)
{
    const uint32_t kind = rng_below(&run.request_rng, 100);

    if (kind == 0)
        mix_nested(spec);
    else if (kind == 1)
        *spec = (struct request_spec){&method_defer, rng_below(&run.request_rng, 20000)};
    else if (kind == 2)
        mix_nested_stream(spec, 300);
    else if (kind < 8)
        mix_stream(spec);
    else if (kind < 20)
        mix_batch(spec);
    else
        mix_ordinary(spec);
}

static void stop_somehow(void)
{
    const uint32_t way = random_below(10);
    const char *name = way == 0 ? "KILL supervisor" : way == 1 ? "stop twice" : "stop";

    if (way == 2 && run.sending) {
        name = "stop during a reload";
        server_signal(SIGHUP);
        pass_time(10000);
    }
    stats_add_marked_fault(name);
    server_stop(way == 0 ? SIGKILL : way % 2 ? SIGTERM : SIGINT);
    if (way == 1) {
        pass_time(5000);
        server_stop(SIGINT);
    }
}

static void drive(void)
{
    do {
        server_start();
        if (stats.starts > 1 && random_below(4) == 0) {
            pass_time(30000); /* it is still booting */
        } else if (server_await_ready()) {
            traffic_open();
            run.sending = true;
            pass_time(40000);
        }
        stop_somehow();
        server_await_exit();
    } while (!run_is_over());
}

const struct scenario scenario_shutdown = {
    .name = "shutdown",
    .summary = "starts and stops, signalled at random moments",
    .configure = configure,
    .choose = choose,
    .drive = drive,
};
