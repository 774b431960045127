/* shutdown.c: start a server and stop it, over and over, at any moment of its life. */
#include <signal.h>

#include "../figures.h"
#include "../mix.h"
#include "../scenario.h"
#include "../server.h"
#include "../traffic.h"

static uint32_t roll(uint32_t sides)
{
    return dice_roll(&run.event_dice, sides);
}

static bool never(void)
{
    return false;
}

static void pass_time(uint32_t most_us)
{
    run_until(never, clock_now_ns() + roll(most_us) * MICROSECOND);
}

static void configure(json_t *server UNUSED, json_t *pool UNUSED)
{
    run.shutdown_timeout_ns = run.options.timeout_ns / 3;
}

static void choose(struct order *order, const struct lane *lane UNUSED)
{
    const uint32_t kind = dice_roll(&run.request_dice, 100);

    if (kind == 0)
        mix_nested(order);
    else if (kind == 1)
        *order = (struct order){&method_defer, dice_roll(&run.request_dice, 20000)};
    else
        mix_ordinary(order);
}

static void stop_somehow(void)
{
    const uint32_t way = roll(10);
    const char *name = way == 0 ? "KILL supervisor" : way == 1 ? "stop twice" : "stop";

    if (way == 2 && run.sending) {
        name = "stop during a reload";
        server_signal(SIGHUP);
        pass_time(10000);
    }
    figures_add_fault(name);
    figures_add_mark(name);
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
        if (figures.starts > 1 && roll(4) == 0) {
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
