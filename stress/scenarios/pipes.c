/* pipes.c: large streams through handlers of one pool, which come to wait for each other. No kill
 * or cancel unties them, so the server must find each deadlock before a timeout does. */
#include "../mix.h"
#include "../scenario.h"

enum {
    FLOOD_GAP = 20 /* streams */
};

static void configure(json_t *server UNUSED, json_t *pool UNUSED)
{
    run.memory_in_play = 64 * MIB;
}

static void choose(struct request_spec *spec, const struct connection *conn UNUSED)
{
    if (mix_below(3) == 0)
        mix_nested(spec);
    else
        mix_nested_stream(spec, FLOOD_GAP);
}

const struct scenario scenario_pipes = {
    .name = "pipes",
    .summary = "large streams through handlers that wait for each other",
    .configure = configure,
    .choose = choose,
};
