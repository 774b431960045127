/* overload.c: a short queue, and clients that flood it, stop reading, and come and go. */
#include "../mix.h"
#include "../scenario.h"
#include "../stats.h"
#include "../traffic.h"

#define EPISODE (300 * MILLISECOND)

enum {
    FLOOD_WINDOW = 3000,
    /* Enough to pause a stream. */
    SLOW_READER_WINDOW = 150,
    SLOW_READER_PADDING = 64 * 1024,
};

/* One connection's episode of bad behaviour. */
struct episode {
    struct connection *conn;
    uint32_t usual_window;
    int64_t due_ns;
};

static struct episode flood, slow_reader;

static void configure(json_t *server UNUSED, json_t *pool UNUSED)
{
    run.queue_limit = run.options.concurrency + FLOOD_WINDOW / 4;
    run.memory_in_play = 64 * MIB;
}

static void choose(struct request_spec *spec, const struct connection *conn)
{
    if (conn->paused)
        *spec = (struct request_spec){&method_work, .padding = SLOW_READER_PADDING};
    else if (conn == flood.conn)
        *spec = (struct request_spec){&method_work, rng_below(&run.request_rng, 200)};
    else
        mix_ordinary(spec);
}

/* libmwpool always reads, and closes politely. */
static struct connection *any_free_connection(void)
{
    struct connection *conn = traffic_any_connection();

    return conn->connected && !conn->half_closing && conn->kind != &connection_library &&
                   conn != flood.conn && conn != slow_reader.conn
               ? conn
               : NULL;
}

/* Begins the episode on some connection, or ends it. */
static void toggle_episode(struct episode *episode, uint32_t window, bool paused)
{
    struct connection *conn = episode->conn != NULL ? episode->conn : any_free_connection();

    if (run.now_ns < episode->due_ns || conn == NULL)
        return;
    if (episode->conn == NULL) {
        *episode = (struct episode){conn, conn->window};
        conn->window = window;
        conn->paused = paused;
        stats_add_marked_fault(paused ? "slow reader" : "flood");
    } else {
        episode->conn = NULL;
        conn->window = episode->usual_window;
        conn->paused = false;
        if (paused)
            conn->reading_ns = run.now_ns;
    }
    episode->due_ns = run_soon(EPISODE);
    traffic_wake(conn);
}

static void churn(void)
{
    struct connection *conn = any_free_connection();
    const uint32_t way = rng_below(&run.event_rng, 3);

    if (conn == NULL)
        return;
    if (way == 0 && conn->kind == &connection_stream) {
        conn->half_closing = true;
        traffic_wake(conn);
        stats_add_fault("half-close");
        return;
    }
    if (way == 1 && conn->kind == &connection_stream) {
        buf_append(&conn->transport->out, "\x94\x00", 2); /* the start of a request */
        conn->kind->flush(conn);
    }
    traffic_hang_up(conn);
    stats_add_fault("hang-up");
}

static void tick(void)
{
    toggle_episode(&flood, FLOOD_WINDOW, false);
    toggle_episode(&slow_reader, SLOW_READER_WINDOW, true);
    for (uint32_t i = 0; i <= run.options.connections / 100; i++)
        churn();
    traffic_cancel_any();
}

const struct scenario scenario_overload = {
    .name = "overload",
    .summary = "floods, slow readers and connection churn",
    .configure = configure,
    .choose = choose,
    .tick = tick,
};
