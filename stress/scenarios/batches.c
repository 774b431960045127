/* batches.c: batches of calls and jobs together, some of whose members are poison. Nothing is
 * signalled, so little else can explain a member's failure. */
#include "../mix.h"
#include "../scenario.h"
#include "../traffic.h"

enum {
    FAULT_GAP = 400 /* requests */
};

static void configure(json_t *server UNUSED, json_t *pool)
{
    json_object_set_new(pool, "max_requests", json_integer(5000));
}

static void choose(struct request_spec *spec, const struct connection *conn)
{
    if (!mix_batch_fault(spec, FAULT_GAP))
        mix_batch(spec);
    if (conn->kind == &connection_jobs) {
        spec->deadline_ns = 0;
        spec->reader = READER_NONE;
    }
}

const struct scenario scenario_batches = {
    .name = "batches",
    .summary = "batches of calls and jobs, with poison, cancels and wrong lengths",
    .submits_jobs = true,
    .configure = configure,
    .choose = choose,
    .tick = traffic_cancel_any,
};
