/* mix.c: choose requests at random. */
#include "mix.h"

#include "run.h"

const struct method method_work = {"stress.work"};
const struct method method_defer = {"stress.defer"};
const struct method method_nest = {"stress.nest"};
const struct method method_relay = {"stress.relay"};
const struct method method_fork = {"stress.fork"};
const struct method method_again = {"stress.again", .idempotent = true};
const struct method method_defer_again = {"stress.defer_again", .idempotent = true};
const struct method method_batch = {"stress.batch", .batches = true};
const struct method method_batch_again = {"stress.batch_again", .idempotent = true,
                                          .batches = true};
static const struct method method_batch_defer = {"stress.batch_defer", .batches = true};
static const struct method method_batch_defer_again = {"stress.batch_defer_again",
                                                       .idempotent = true, .batches = true};

const struct method mix_faults[] = {
    {"fault.block", FAULT_HANGS},
    {"fault.crash", FAULT_DIES},
    {"fault.deadlock", FAULT_HANGS},
    {"fault.leak", FAULT_MILD},
    {"fault.spin", FAULT_HANGS},
    {"fault.exit", FAULT_DIES},
    {"fault.mask", FAULT_HANGS},
    {"fault.scribble", FAULT_MILD},
    {"fault.stop", FAULT_HANGS},
    {"fault.forget", FAULT_HANGS},
    {"fault.hang_on_close", FAULT_MILD},
    {"fault.orphan", FAULT_HANGS},
    {NULL},
};

uint32_t mix_below(uint32_t sides)
{
    return rng_below(&run.request_rng, sides);
}

/* The large ones wrap the rings, or travel in memory of their own. */
static void add_padding_and_deadline(struct request_spec *spec)
{
    spec->padding = mix_below(500) == 0 ? mix_below(96 * KIB) : mix_below(64);
    if (mix_below(200) == 0)
        spec->deadline_ns = (1 + mix_below(3)) * MILLISECOND;
}

void mix_ordinary(struct request_spec *spec)
{
    const bool is_deferred = mix_below(10) == 0, is_idempotent = mix_below(3) == 0;

    if (is_deferred)
        spec->method = is_idempotent ? &method_defer_again : &method_defer;
    else
        spec->method = is_idempotent ? &method_again : &method_work;
    if (mix_below(is_deferred ? 10 : 500) == 0)
        spec->argument = mix_below(3000);
    add_padding_and_deadline(spec);
}

bool mix_fault(struct request_spec *spec, uint32_t gap)
{
    static uint32_t turn;

    if (mix_below(gap) != 0)
        return false;
    spec->method = &mix_faults[turn++ % (COUNT_OF(mix_faults) - 1)];
    spec->argument = MIB; /* for fault.leak */
    return true;
}

void mix_nested(struct request_spec *spec)
{
    spec->method = mix_below(2) == 0 ? &method_nest : &method_relay;
    spec->argument = 2 + mix_below((1U << WITNESS_HOPS) - 2);
    spec->plan.last_hop_is_batch = mix_below(4) == 0;
    add_padding_and_deadline(spec);
}

void mix_batch(struct request_spec *spec)
{
    static const struct method *const methods[] = {&method_batch, &method_batch_again,
                                                   &method_batch_defer, &method_batch_defer_again};
    const uint32_t odd_one = mix_below(50);

    spec->method = methods[mix_below(COUNT_OF(methods))];
    spec->plan.ending = odd_one == 0 ? END_FAILS : odd_one == 1 ? END_OTHERWISE : END_WELL;
    if (mix_below(20) == 0)
        spec->reader = READER_PROMPT;
    if (mix_below(100) == 0)
        spec->argument = mix_below(3000);
    add_padding_and_deadline(spec);
}

bool mix_batch_fault(struct request_spec *spec, uint32_t gap)
{
    static const enum ending endings[] = {END_CRASHES, END_MISCOUNTS, END_HANGS};
    static uint32_t turn;

    if (mix_below(gap) != 0)
        return false;
    mix_batch(spec);
    spec->plan.ending = (uint8_t)endings[turn++ % COUNT_OF(endings)];
    return true;
}
