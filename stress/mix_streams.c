/* mix_streams.c: choose streams at random: their sources, their items and their readers. */
#include "connection.h"
#include "mix.h"
#include "run.h"

enum {
    LONG_STREAM_ITEMS = 30,
    /* Past the reader's window and the worker's credit, and for a few past a connection's 4M. */
    FLOOD_BYTES = 2 * 1024 * 1024,
};

static const struct method stages[STAGE_COUNT] = {
    [STAGE_SOURCE] = {"stress.stream", .streams = true},
    [STAGE_SOURCE_IN_TURNS] = {"stress.stream_turns", .streams = true},
    [STAGE_SOURCE_DEFERRED] = {"stress.stream_defer", .streams = true},
    [STAGE_SOURCE_THREAD] = {"stress.stream_thread", .streams = true},
    [STAGE_PIPE] = {"stress.pipe", .streams = true},
    [STAGE_PIPE_DEFERRED] = {"stress.pipe_defer", .streams = true},
    [STAGE_COLLECTOR] = {"stress.collect", .streams = true},
};

static const struct method idempotent_sources[STAGE_COUNT] = {
    [STAGE_SOURCE] = {"stress.stream_again", .idempotent = true, .streams = true},
    [STAGE_SOURCE_DEFERRED] = {"stress.stream_defer_again", .idempotent = true, .streams = true},
};

/* A thread's fault would be blamed on whoever holds the loop, so it is given none. */
static void choose_route(struct request_spec *spec, unsigned pipes, bool may_be_thread)
{
    uint8_t *route = spec->plan.stages;

    for (unsigned i = 0; i < pipes; i++)
        route[i] = (uint8_t)(STAGE_PIPE + mix_below(STAGE_COUNT - STAGE_PIPE));
    route[pipes] = (uint8_t)(STAGE_SOURCE + mix_below(STAGE_SOURCE_THREAD - STAGE_SOURCE));
    if (may_be_thread && mix_below(10) == 0)
        route[pipes] = STAGE_SOURCE_THREAD;
    spec->method = &stages[route[0]];
    if (idempotent_sources[route[0]].name != NULL && mix_below(2) == 0)
        spec->method = &idempotent_sources[route[0]];
}

/* Many small items or a few large ones, of at least these bytes in all. */
static void choose_flood(struct request_spec *spec, uint32_t bytes)
{
    spec->padding = (PADDING_MAX >> mix_below(10)) - mix_below(64);
    spec->plan.items = 3 * (bytes / spec->padding + 1);
}

static void choose_items(struct request_spec *spec, uint32_t flood_gap)
{
    spec->padding = mix_below(100) == 0 ? mix_below(96 * KIB) : mix_below(64);
    spec->plan.items = mix_below(20) == 0 && spec->padding < 64 ? mix_below(500) : mix_below(8);
    if (mix_below(flood_gap) == 0)
        choose_flood(spec, FLOOD_BYTES / 4 + mix_below(2 * FLOOD_BYTES));
}

static void choose_reader(struct request_spec *spec)
{
    static const enum reader readers[] = {READER_NONE,   READER_PLAIN,  READER_PLAIN,
                                          READER_PROMPT, READER_PROMPT, READER_SLOW};

    spec->reader = readers[mix_below(COUNT_OF(readers))];
}

/* Some are endless, so that only the cancel or the deadline can stop their source. */
static void choose_end(struct request_spec *spec, bool may_be_endless)
{
    const uint32_t end = mix_below(100);

    if (end < 10)
        spec->plan.ending = END_OTHERWISE;
    else if (end < 15)
        spec->plan.ending = END_FAILS;
    else if (end < 20 && spec->reader != READER_NONE)
        spec->cancel_after = 1 + mix_below(spec->plan.items + 1);
    else if (end == 20)
        spec->deadline_ns = (1 + mix_below(5)) * MILLISECOND;
    else
        return;
    if (end >= 15 && spec->reader >= READER_PROMPT && may_be_endless && mix_below(20) == 0) {
        spec->plan.items = UINT32_MAX;
        spec->padding = MAX(spec->padding, KIB);
    }
}

void mix_stream(struct request_spec *spec)
{
    choose_route(spec, 0, true);
    choose_items(spec, 300);
    choose_reader(spec);
    choose_end(spec, true);
}

void mix_nested_stream(struct request_spec *spec, uint32_t flood_gap)
{
    choose_route(spec, 1 + mix_below(WITNESS_HOPS - 1), true);
    choose_items(spec, flood_gap);
    choose_reader(spec);
    choose_end(spec, memchr(spec->plan.stages, STAGE_COLLECTOR, WITNESS_HOPS) == NULL);
}

void mix_long_stream(struct request_spec *spec)
{
    const int64_t pause_ns = run.options.timeout_ns * 3 / 2 / LONG_STREAM_ITEMS;

    spec->method = &stages[STAGE_SOURCE_DEFERRED];
    spec->argument = (uint32_t)MIN(pause_ns / MICROSECOND, UINT32_MAX);
    spec->plan = (struct plan){LONG_STREAM_ITEMS, .stages = {STAGE_SOURCE_DEFERRED}};
    spec->reader = mix_below(2) == 0 ? READER_PLAIN : READER_PROMPT;
}

bool mix_stream_fault(struct request_spec *spec, uint32_t gap, bool nested)
{
    static uint32_t turn;

    if (mix_below(gap) != 0)
        return false;
    choose_route(spec, nested ? 1 + mix_below(WITNESS_HOPS - 1) : 0, false);
    choose_items(spec, 5);
    choose_reader(spec);
    spec->plan.ending = turn++ % 2 == 0 ? END_CRASHES : END_HANGS;
    return true;
}

bool mix_lingering_stream(struct request_spec *spec, const struct connection *conn, uint32_t gap)
{
    if (mix_below(gap) != 0 || run_progress() >= 0.5)
        return false;
    if (mix_below(4) == 0) {
        mix_long_stream(spec);
        return true;
    }
    choose_route(spec, 0, true);
    choose_flood(spec, FLOOD_BYTES);
    /* libmwpool gives the answer only after the items, so a reader that stalls never hears it. */
    spec->reader = conn->kind == &connection_library ? READER_SLOW : READER_STALLED;
    if (spec->reader == READER_STALLED)
        spec->plan.items = UINT32_MAX;
    return true;
}
