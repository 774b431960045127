/* run.c: turn the loop, and decide when the run is over. */
#include "run.h"

#include <ev.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "acks.h"
#include "base/text.h"
#include "sampler.h"
#include "scenario.h"
#include "server.h"
#include "stats.h"
#include "traffic.h"
#include "violations.h"

#define TICK (10 * MILLISECOND)
#define STALL (50 * MILLISECOND)
#define REDRAW_EVERY (100 * MILLISECOND)
#define BAR "####################"
#define ERASE_LINE "\r\033[K"

struct run run;

static ev_timer ticker;
static ev_signal stop_signals[3];
static int64_t ticked_ns, lost_by_tick_ns, redraw_ns = NEVER;

/* SplitMix64. */
uint32_t rng_below(struct rng *rng, uint32_t sides)
{
    uint64_t bits = rng->state += UINT64_C(0x9e3779b97f4a7c15);

    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return (uint32_t)(((bits >> 32) * sides) >> 32);
}

void run_read_clock(void)
{
    run.now_ns = clock_now_ns();
    run.lost_ns = lost_by_tick_ns + MAX(run.now_ns - ticked_ns - STALL, 0);
}

int64_t run_soon(int64_t mean_ns)
{
    return run.now_ns + mean_ns / 1000 * (500 + rng_below(&run.event_rng, 1000));
}

double run_progress(void)
{
    const struct options *options = &run.options;
    double by_time = 0, by_count = 0;

    if (options->duration_ns > 0)
        by_time = (double)(run.now_ns - run.started_ns) / (double)options->duration_ns;
    if (options->requests > 0)
        by_count = (double)stats.sent / options->requests;
    return MIN(MAX(by_time, by_count), 1.0);
}

bool run_is_over(void)
{
    return run.interrupted || violations_count() > 0 || run_progress() >= 1;
}

static void draw_progress(void)
{
    const int width = (int)strlen(BAR);

    fprintf(stderr, ERASE_LINE "%s [%-*.*s] %3d%%  %" PRIu64 " requests, %" PRIu64 " faults",
            run.options.scenario->name, width, (int)(run_progress() * width), BAR,
            (int)(run_progress() * 100), stats.sent, stats.faults);
    redraw_ns = run.now_ns + REDRAW_EVERY;
}

static void erase_progress(void)
{
    if (redraw_ns != NEVER)
        fputs(ERASE_LINE, stderr);
}

static void on_tick(struct ev_loop *loop UNUSED, ev_timer *timer UNUSED, int events UNUSED)
{
    run_read_clock();
    ticked_ns = run.now_ns;
    lost_by_tick_ns = run.lost_ns;
    if (run.witness != NULL) {
        server_tick();
        sampler_tick();
    }
    traffic_tick();
    acks_tick();
    if (run.sending && !run_is_over() && run.options.scenario->tick != NULL)
        run.options.scenario->tick();
    if (run.now_ns >= redraw_ns)
        draw_progress();
}

static void on_stop_signal(struct ev_loop *loop UNUSED, ev_signal *watcher UNUSED,
                           int events UNUSED)
{
    if (run.interrupted)
        run_abort(STATUS_FAILED, "interrupted twice, so there is no verdict");
    run.interrupted = true;
}

void run_init(void)
{
    static const int numbers[COUNT_OF(stop_signals)] = {SIGINT, SIGTERM, SIGHUP};
    const char *terminal = getenv("TERM");

    run.loop = ev_loop_new(EVFLAG_NOENV);
    if (run.loop == NULL)
        run_abort(STATUS_USAGE, "cannot make an event loop");
    run.started_ns = run.now_ns = ticked_ns = clock_now_ns();
    run.request_rng.state = run.options.seed;
    run.event_rng.state = ~(uint64_t)run.options.seed;
    run.queue_limit = 2 * IN_FLIGHT_MAX;
    run.queue_timeout_ns = 3 * run.options.timeout_ns;
    run.shutdown_timeout_ns = run.options.timeout_ns;
    run.send_timeout_ns = 60 * SECOND;
    run.stop_ns = NEVER;
    ev_timer_init(&ticker, on_tick, clock_seconds(TICK), clock_seconds(TICK));
    ev_set_priority(&ticker, EV_MINPRI); /* read what has come before calling it overdue */
    ev_timer_start(run.loop, &ticker);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        ev_signal_init(&stop_signals[i], on_stop_signal, numbers[i]);
        ev_signal_start(run.loop, &stop_signals[i]);
    }
    if (isatty(STDERR_FILENO) && terminal != NULL && strcmp(terminal, "dumb") != 0)
        redraw_ns = 0;
}

void run_turn(void)
{
    run_read_clock();
    ev_run(run.loop, traffic_pump() ? EVRUN_NOWAIT : EVRUN_ONCE);
}

bool run_until(bool (*done)(void), int64_t deadline_ns)
{
    while (!done() && run.now_ns < deadline_ns)
        run_turn();
    return done();
}

void run_traffic(void)
{
    run.sending = true;
    run_until(run_is_over, NEVER);
    run.sending = false;
    stats.unsent = traffic_unsent();
    traffic_resume_reading();
    run_until(requests_are_settled, NEVER); /* each request has a deadline of its own */
    if (run.options.scenario->is_settled != NULL)
        run_until(run.options.scenario->is_settled, NEVER);
}

void run_default(void)
{
    server_start();
    if (server_await_ready()) {
        traffic_open();
        run.started_ns = run.now_ns; /* the boot is not part of the duration */
        run_traffic();
        sampler_check_growth();
        traffic_close();
    }
    server_stop(SIGTERM);
    server_await_exit();
}

struct mw_client *run_open_client(const struct endpoint *endpoint,
                                  const struct mw_client_options *options)
{
    struct mw_client *client = mw_client_open(endpoint_format(endpoint).text, options);

    if (client == NULL || mw_client_attach(client, run.loop) != MW_OK)
        run_abort(STATUS_USAGE, "cannot make a client: %s", mw_client_error());
    return client;
}

void run_finish(void)
{
    erase_progress();
    sampler_finish();
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        ev_signal_stop(run.loop, &stop_signals[i]);
}

void run_abort(enum exit_status status, const char *format, ...)
{
    struct buf plain = {0}, safe = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&plain, format, args);
    va_end(args);
    text_escape_lines(&safe, buf_span(&plain));
    erase_progress();
    fprintf(stderr, "mwpool-stress: %s\n", buf_text(&safe));
    server_discard();
    _exit((int)status);
}
