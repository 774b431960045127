/* mix.c: choose requests by the dice. */
#include "mix.h"

#include "run.h"

const struct method method_work = {"stress.work"};
const struct method method_defer = {"stress.defer"};
const struct method method_nest = {"stress.nest"};
const struct method method_relay = {"stress.relay"};
const struct method method_fork = {"stress.fork"};
static const struct method method_again = {"stress.again", .idempotent = true};
static const struct method method_defer_again = {"stress.defer_again", .idempotent = true};

const struct method mix_faults[] = {
    {"fault.block", NATURE_HANGS},
    {"fault.crash", NATURE_DIES},
    {"fault.deadlock", NATURE_HANGS},
    {"fault.leak", NATURE_MILD},
    {"fault.spin", NATURE_HANGS},
    {"fault.exit", NATURE_DIES},
    {"fault.mask", NATURE_HANGS},
    {"fault.scribble", NATURE_MILD},
    {"fault.stop", NATURE_HANGS},
    {"fault.forget", NATURE_HANGS},
    {"fault.hang_on_close", NATURE_MILD},
    {"fault.orphan", NATURE_HANGS},
    {NULL},
};

static uint32_t roll(uint32_t sides)
{
    return dice_roll(&run.request_dice, sides);
}

/* The large ones wrap the rings, or travel in memory of their own. */
static void add_trimmings(struct order *order)
{
    order->padding = roll(500) == 0 ? roll(96 * KIB) : roll(64);
    if (roll(200) == 0)
        order->deadline_ns = (1 + roll(3)) * MILLISECOND;
}

void mix_ordinary(struct order *order)
{
    const bool is_deferred = roll(10) == 0, is_idempotent = roll(3) == 0;

    if (is_deferred)
        order->method = is_idempotent ? &method_defer_again : &method_defer;
    else
        order->method = is_idempotent ? &method_again : &method_work;
    if (roll(is_deferred ? 10 : 500) == 0)
        order->argument = roll(3000);
    add_trimmings(order);
}

bool mix_fault(struct order *order, uint32_t gap)
{
    static uint32_t turn;

    if (roll(gap) != 0)
        return false;
    order->method = &mix_faults[turn++ % (COUNT_OF(mix_faults) - 1)];
    order->argument = MIB; /* for fault.leak */
    return true;
}

void mix_nested(struct order *order)
{
    order->method = roll(2) == 0 ? &method_nest : &method_relay;
    order->argument = 2 + roll((1U << WITNESS_HOPS) - 2);
    add_trimmings(order);
}
