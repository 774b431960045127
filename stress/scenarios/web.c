/* web.c: HTTP requests to three sites, while views crash and hang, the code is reloaded, and
 * workers, gateways and the router are killed and stopped. */
#include <signal.h>

#include "../faults.h"
#include "../mix.h"
#include "../scenario.h"
#include "../server.h"
#include "../sites.h"
#include "../stats.h"
#include "../traffic.h"
#include "build_config.h"

#define WORKER_GAP (400 * MILLISECOND)
#define HANG_UP_GAP (50 * MILLISECOND)
#define UPSET_GAP (2 * SECOND)

enum {
    FAULT_GAP = 400, /* requests */
    FIRST_UPSETS = 5,
};

static const struct method echo = {"web.echo"}, pause_first = {"web.pause"};
static const struct method stream = {"web.stream", .streams = true};

/* The pool's own timeout ends those that hang. In ASGI `await` leaves the loop free. */
static const struct fault {
    struct method method;
    enum ending ending;
} faults[] = {
    {{"web.crash", FAULT_DIES}, END_CRASHES},
    {{"web.hang", FAULT_DIES}, END_HANGS},
    {{"web.stream_crash", FAULT_DIES, .streams = true}, END_CRASHES},
    {{"web.stream_hang", FAULT_DIES, .streams = true}, END_HANGS},
    {{"web.await", FAULT_DIES}, END_HANGS},
};

static uint32_t newest_edition = 1; /* that has served */
static int64_t served_ns[SITE_COUNT];

static void aim(struct connection *conn, uint32_t index)
{
#ifdef HAVE_LLHTTP
    conn->kind = &connection_http;
#endif
    conn->target = &sites[index % SITE_COUNT].target;
}

/* Each site has each fault in turn, and none during a hang, so that it has time to serve. */
static bool choose_fault(struct request_spec *spec, struct site *site)
{
    static size_t turns[SITE_COUNT] = {0, 2, 3};
    static int64_t calm_ns[SITE_COUNT];
    const size_t index = (size_t)(site - sites);
    const struct fault *fault = &faults[turns[index] % COUNT_OF(faults)];

    if (mix_below(FAULT_GAP) != 0 || run.now_ns < calm_ns[index])
        return false;
    turns[index]++;
    calm_ns[index] = run.now_ns + (fault->ending == END_HANGS ? run.options.timeout_ns : 0);
    site->fault_ns = run.now_ns;
    spec->method = &fault->method;
    spec->plan.ending = fault->ending;
    return true;
}

/* Large bodies go to a file, and large replies pass what the gateway keeps in memory. */
static void choose_sizes(struct request_spec *spec)
{
    const uint32_t kind = mix_below(200);

    spec->padding = 1 + mix_below(kind < 2 ? PADDING_MAX : 2000);
    spec->argument = kind == 0 ? 2 + mix_below(8) : kind < 100;
    spec->plan.items = kind == 1 || spec->method->streams ? 1 + mix_below(kind == 0 ? 2 : 16) : 1;
    spec->is_chunked = spec->argument > 0 && mix_below(4) == 0;
    if (mix_below(kind < 2 ? 3 : 200) == 0)
        spec->reader = READER_SLOW;
}

static void choose(struct request_spec *spec, const struct connection *conn)
{
    const uint32_t kind = mix_below(100);

    if (!choose_fault(spec, site_of(conn)))
        spec->method = kind < 10 ? &stream : kind < 12 ? &pause_first : &echo;
    choose_sizes(spec);
    spec->is_last = mix_below(200) == 0;
}

static void inspect(const struct request *request, const struct witness_worker *worker)
{
    served_ns[site_of(request->conn) - sites] = request->sent_ns;
    if (worker->edition <= newest_edition)
        return;
    newest_edition = worker->edition;
    stats_add_marked_fault("reload");
}

static bool reload(void)
{
    setup_write_settings();
    server_signal(SIGHUP);
    return true;
}

static bool kill_gateway(void)
{
    return sites_kill_gateway(&sites[rng_below(&run.event_rng, SITE_COUNT)]);
}

/* The router is left alone later on, so that its growth can be seen. */
static bool upset(unsigned turn)
{
    if (turn == 0 || turn == 1)
        return sites_signal_router(turn == 0 ? SIGKILL : SIGSTOP);
    if (turn % 3 == 2)
        return reload();
    return turn % 3 == 0 ? kill_gateway() : faults_signal_template(faults_any_signal(3));
}

/* Each waits until every site has served since the last, or it would be a crash loop. */
static void upset_when_due(void)
{
    static unsigned turn;
    static int64_t upset_ns, due_ns = NEVER;
    const bool is_early = turn < FIRST_UPSETS && run_progress() >= 0.1 * (turn + 1);

    for (uint32_t i = 0; i < MIN((uint32_t)SITE_COUNT, run.options.connections); i++)
        if (served_ns[i] <= upset_ns || sites[i].outage_ns == NEVER)
            return;
    if (!(is_early || run.now_ns >= due_ns) || !upset(turn))
        return;
    upset_ns = run.now_ns;
    due_ns = ++turn < FIRST_UPSETS ? NEVER : run_soon(UPSET_GAP);
}

static void tick(void)
{
    static int64_t worker_due_ns, hang_up_due_ns;
    static unsigned turn;

    if (run.now_ns >= worker_due_ns && faults_signal_worker(turn % 8 == 1 ? SIGSTOP : SIGKILL)) {
        worker_due_ns = run_soon(WORKER_GAP);
        turn++;
    }
    if (run.now_ns >= hang_up_due_ns) {
        struct connection *conn = traffic_any_connection();

        /* One that has waited long is left to show whether its reply comes in time. */
        if (conn->open_count > 0 && run.now_ns - TAILQ_FIRST(&conn->open)->sent_ns < HANG_UP_GAP)
            traffic_hang_up(conn);
        hang_up_due_ns = run_soon(HANG_UP_GAP);
    }
    upset_when_due();
}

static void drive(void)
{
#if !defined(HAVE_LLHTTP) || !defined(HAVE_PYTHON)
    run_abort(STATUS_USAGE, "this build serves no site: that needs the gateway and Python workers");
#endif
    run_default();
}

const struct scenario scenario_web = {
    .name = "web",
    .summary = "HTTP requests to WSGI and ASGI sites, under faults, signals and reloads",
    .connections = 48,
    .concurrency = 60,
    .configure = sites_configure,
    .aim = aim,
    .choose = choose,
    .tick = tick,
    .inspect = inspect,
    .drive = drive,
};
