/* overload.c: a short queue, and clients that flood it, stop reading, and come and go. */
#include "../figures.h"
#include "../mix.h"
#include "../scenario.h"
#include "../traffic.h"

#define SPELL (300 * MILLISECOND)

enum {
    FLOOD_WINDOW = 3000,
    /* Enough to pause a stream, but under the backlog at which ZeroMQ requests are discarded. */
    DEAF_WINDOW = 150,
    DEAF_PADDING = 64 * 1024,
};

/* One lane's spell of bad behaviour. */
struct spell {
    struct lane *lane;
    uint32_t usual_window;
    int64_t due_ns;
};

static struct spell flood, deafness;

static void configure(json_t *server UNUSED, json_t *pool UNUSED)
{
    run.queue_limit = run.options.concurrency + FLOOD_WINDOW / 4;
    run.memory_in_play = 64 * MIB;
}

static void choose(struct order *order, const struct lane *lane)
{
    if (lane->deaf)
        *order = (struct order){&method_work, .padding = DEAF_PADDING};
    else if (lane == flood.lane)
        *order = (struct order){&method_work, dice_roll(&run.request_dice, 200)};
    else
        mix_ordinary(order);
}

/* libmwpool always reads, and closes politely. */
static struct lane *any_free_lane(void)
{
    struct lane *lane = traffic_any_lane();

    return lane->connected && !lane->ending && lane->transport != &transport_library &&
                   lane != flood.lane && lane != deafness.lane
               ? lane
               : NULL;
}

static void note(const char *name)
{
    figures_add_fault(name);
    figures_add_mark(name);
}

/* Begins the spell on some lane, or ends it. */
static void turn_spell(struct spell *spell, uint32_t window, bool deaf)
{
    struct lane *lane = spell->lane != NULL ? spell->lane : any_free_lane();

    if (run.now_ns < spell->due_ns || lane == NULL)
        return;
    if (spell->lane == NULL) {
        *spell = (struct spell){lane, lane->window};
        lane->window = window;
        lane->deaf = deaf;
        note(deaf ? "slow reader" : "flood");
    } else {
        spell->lane = NULL;
        lane->window = spell->usual_window;
        lane->deaf = false;
        if (deaf)
            lane->reading_ns = run.now_ns;
    }
    spell->due_ns = run_soon(SPELL);
    traffic_wake(lane);
}

static void churn(void)
{
    struct lane *lane = any_free_lane();
    const uint32_t way = dice_roll(&run.event_dice, 3);

    if (lane == NULL)
        return;
    if (way == 0 && lane->transport == &transport_stream) {
        lane->ending = true;
        traffic_wake(lane);
        figures_add_fault("half-close");
        return;
    }
    if (way == 1 && lane->transport == &transport_stream) {
        buf_append(&lane->output, "\x94\x00", 2); /* the start of a request */
        lane->transport->flush(lane);
    }
    traffic_hang_up(lane);
    figures_add_fault("hang-up");
}

static void tick(void)
{
    turn_spell(&flood, FLOOD_WINDOW, false);
    turn_spell(&deafness, DEAF_WINDOW, true);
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
